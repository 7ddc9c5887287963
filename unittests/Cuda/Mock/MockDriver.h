// What tests can see and set in the mock CUDA driver.

#ifndef KB_UNITTESTS_CUDA_MOCK_MOCKDRIVER_H
#define KB_UNITTESTS_CUDA_MOCK_MOCKDRIVER_H

#include <cstdint>
#include <map>
#include <string>
#include <vector>

/// A kernel that ran, alone or in a graph.
struct MockLaunch {
  std::string name;
  unsigned blocks = 0, threads = 0, sharedBytes = 0, clusterBlocks = 1;
  bool overlaps = false;
  std::vector<uint64_t> params;

  bool operator==(const MockLaunch &) const = default;
};

struct MockState {
  /// The calls that matter, in words.
  std::vector<std::string> log;
  /// Allocations, modules, streams, events, graphs and context references.
  int liveObjects = 0;
  int contextDepth = 0;
  /// The first 8 bytes of this many parameters are kept from each launch.
  size_t numParams = 0;
  std::vector<uint64_t> params;
  std::vector<MockLaunch> launches;
  void *launchStream = nullptr;
  std::map<void *, int> launchesByStream;
  /// The parameter of the next launch that is an error word to be set, or -1.
  int failingParam = -1;
  /// Makes allocations fail.
  bool isFull = false;
  /// Makes waits fail as after a stray access.
  bool faulted = false;
  /// What the functions of these names return, in place of their work.
  std::map<std::string, int> failures;
  /// Whether the caller's stream is being captured. A call that is not allowed
  /// then spoils the capture, unless the thread's mode is relaxed.
  bool capturing = false;
  bool captureSpoilt = false;
  bool relaxed = false;
  uint64_t captureId = 1;
  /// If set, other streams are not being captured.
  void *capturedStream = nullptr;
  /// How often the caller has waited for all work by freeing memory.
  int frees = 0;
  /// Part of each stream's number, so raising it makes all streams new ones.
  uint64_t streamGeneration = 0;
  int capability = 90;
  /// Each launch takes a millisecond.
  float clockMs = 0;
};

MockState &mockState();

#endif // KB_UNITTESTS_CUDA_MOCK_MOCKDRIVER_H
