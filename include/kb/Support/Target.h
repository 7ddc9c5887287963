// The GPU that code is compiled for.

#ifndef KB_SUPPORT_TARGET_H
#define KB_SUPPORT_TARGET_H

#include "kb/Support/Tensor.h"

namespace kb {

struct Target {
  static constexpr int64_t kRegistersPerSm = 65536;

  /// "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100" or "sm_120".
  std::string arch;
  /// Ten times the compute capability: 90 for an H100.
  int capability = 0;
  int numSms = 0;
  int maxThreadsPerSm = 0;
  int64_t sharedBytesPerBlock = 0;
  int64_t sharedBytesPerSm = 0;
  /// Nominal rates. They rank configs, and are never reported.
  double bytesPerUs = 0;
  double clocksPerUs = 0;
  /// Whether kernels become host code for the simulator instead of PTX.
  bool simulated = false;

  /// The best-known GPU of an architecture. A device then sets its own counts.
  static Expected<Target> forArch(StringRef arch);
  /// The target that a GPU of this compute capability runs.
  static Expected<Target> forCapability(int capability);

  bool hasClusters() const { return capability == 90; }
  /// Every GPU with clusters has room for one of this size.
  static constexpr int64_t kLargestCluster = 8;
  /// Whether launches are dependents where no measurement has spoken against
  /// it. `KB_DEPENDENT_LAUNCH=0` says no.
  bool allowsDependents() const;
  bool hasVectorAtomics() const { return capability >= 90; }
  /// `wgmma`, tensor copies and bulk copies.
  bool hasWarpGroups() const { return capability == 90; }

  /// The multiprocessors that clusters of so many blocks can fill.
  int64_t smsForClustersOf(int64_t blocks) const;
  /// How many blocks one multiprocessor holds at once; 0 if one does not fit.
  int blocksPerSm(int64_t threads, int64_t sharedBytes,
                  int64_t registersPerThread) const;
};

/// In TMA's im2col mode over a tensor of this rank, a corner lies within half
/// so many pixels of the image's, and a tap less than so many from its window.
constexpr int64_t windowReachOf(size_t rank) {
  return int64_t(1) << 16 / (rank - 2);
}
constexpr int64_t kLargestWindowStep = 8;

} // namespace kb

#endif // KB_SUPPORT_TARGET_H
