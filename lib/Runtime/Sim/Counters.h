// Counts what the sampled blocks of a launch ask of the hardware.

#ifndef KB_RUNTIME_SIM_COUNTERS_H
#define KB_RUNTIME_SIM_COUNTERS_H

#include "State.h"

namespace kb::sim {

class Counter {
public:
  /// One lane's access at its current site. The lanes of a warp run one after
  /// another here, so the n-th accesses of each make up the n-th request.
  void addAccess(const Thread &thread, bool shared, uint64_t address,
                 uint64_t bytes);
  /// Consecutive bytes that the copy engine or wgmma moves.
  void addGlobalRun(uint64_t address, uint64_t bytes);
  void addSharedRun(uint64_t bytes);
  /// In units of one warp's mma.sync.
  void addTensorTiles(uint64_t tiles);
  /// For a block that has ended.
  void addInstructions(const Block &block);

  /// The counts so far, times `scale`.
  KernelCounts total(double scale) const;

  /// The address of each lane; 0 where it takes no part.
  using WarpRequest = std::array<uint64_t, kWarpSize>;

private:
  /// The accesses of one warp at one site. Only the first requests are kept,
  /// and they stand for the rest.
  struct Stream {
    uint64_t bytes = 0;
    uint64_t seen = 0, kept = 0;
    std::array<uint64_t, kWarpSize> seenByLane = {};
    std::vector<WarpRequest> requests;
  };

  /// By block, warp, site, and whether the memory is shared.
  std::map<std::tuple<uint32_t, uint32_t, uint32_t, bool>, Stream> streams;
  KernelCounts counts;
};

} // namespace kb::sim

#endif // KB_RUNTIME_SIM_COUNTERS_H
