#include "kb/Support/Target.h"

#include "kb/Support/Words.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <cstdlib>

using namespace kb;

static ArrayRef<Target> knownTargets() {
  constexpr int64_t kKiB = 1024;
  static const std::vector<Target> targets = {
      {"sm_80", 80, 108, 2048, 163 * kKiB, 164 * kKiB, 1.75e6, 1410},
      {"sm_86", 86, 82, 1536, 99 * kKiB, 100 * kKiB, 0.85e6, 1700},
      {"sm_89", 89, 128, 1536, 99 * kKiB, 100 * kKiB, 0.92e6, 2520},
      {"sm_90a", 90, 132, 2048, 227 * kKiB, 228 * kKiB, 2.98e6, 1750},
      {"sm_100", 100, 148, 2048, 227 * kKiB, 228 * kKiB, 7.0e6, 1850},
      {"sm_120", 120, 170, 1536, 99 * kKiB, 100 * kKiB, 1.6e6, 2400},
  };
  return targets;
}

Expected<Target> Target::forArch(StringRef arch) {
  SmallVector<StringRef> known;
  for (const Target &target : knownTargets()) {
    if (arch.rtrim('a') == StringRef(target.arch).rtrim('a'))
      return target;
    known.push_back(StringRef(target.arch).rtrim('a'));
  }
  return invalid("unknown architecture '{0}', must be sm_80, sm_86, sm_89, "
                 "sm_90a, sm_100 or sm_120{1}",
                 arch, hint(arch, known));
}

Expected<Target> Target::forCapability(int capability) {
  const Target *best = nullptr;
  for (const Target &target : knownTargets())
    // Code for sm_90a runs on that one architecture alone.
    if (target.capability == capability ||
        (target.capability < capability && !target.hasWarpGroups()))
      best = &target;
  if (!best)
    return unsupported("the GPU has compute capability {0}.{1}, and kb needs "
                       "at least 8.0",
                       capability / 10, capability % 10);
  return *best;
}

// A cluster lies in one of the GPU's sections, which have some left over. These
// shares are an H100's.
int64_t Target::smsForClustersOf(int64_t blocks) const {
  constexpr std::array kShares = {1.0, 1.0, 0.89, 0.91, 0.8, 0.73, 0.75, 0.91};
  double share = kShares[std::min(blocks, kLargestCluster) - 1];
  return std::max<int64_t>(static_cast<int64_t>(numSms * share), 1);
}

int Target::blocksPerSm(int64_t threads, int64_t sharedBytes,
                        int64_t registersPerThread) const {
  if (sharedBytes > sharedBytesPerBlock)
    return 0;
  int64_t warps = llvm::divideCeilSigned(threads, 32);
  // Each of four partitions hands out a lane's registers by eights.
  constexpr int64_t kOfLane = kRegistersPerSm / 4 / 32;
  int64_t registers =
      llvm::divideCeilSigned(std::max<int64_t>(registersPerThread, 1), 8) * 8;
  int64_t blockLimit = maxThreadsPerSm == 2048 ? 32 : 16;
  // The driver keeps 1 KiB of shared memory for each block.
  return static_cast<int>(std::min({blockLimit, maxThreadsPerSm / 32 / warps,
                                    kOfLane / registers * 4 / warps,
                                    sharedBytesPerSm / (sharedBytes + 1024)}));
}

bool Target::allowsDependents() const {
  return capability >= 90 && !simulated &&
         StringRef(std::getenv("KB_DEPENDENT_LAUNCH")) != "0";
}
