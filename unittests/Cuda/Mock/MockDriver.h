// What tests can see and set in the mock CUDA driver.

#ifndef KB_UNITTESTS_CUDA_MOCK_MOCKDRIVER_H
#define KB_UNITTESTS_CUDA_MOCK_MOCKDRIVER_H

#include <cstdint>
#include <string>
#include <vector>

struct MockState {
  /// The calls that matter, in words.
  std::vector<std::string> log;
  /// Allocations, modules, streams, events, graphs and context references.
  int liveObjects = 0;
  int contextDepth = 0;
  /// The first 8 bytes of this many parameters are kept from each launch.
  size_t numParams = 0;
  std::vector<uint64_t> params;
  void *launchStream = nullptr;
  /// Makes waits fail as after a stray access.
  bool faulted = false;
  bool capturing = false;
  /// Each launch takes a millisecond.
  float clockMs = 0;
};

MockState &mockState();

#endif // KB_UNITTESTS_CUDA_MOCK_MOCKDRIVER_H
