// What a config means for a contraction: its tiles, its shared memory and its
// grid. A block takes a tile of the result through a pipeline of steps of k.

#ifndef KB_LIB_SCHEDULES_CONTRACTION_TILING_H
#define KB_LIB_SCHEDULES_CONTRACTION_TILING_H

#include "Gemm.h"

#include "kb/Tile/Pipeline.h"
#include "kb/Tile/TileStore.h"

namespace kb::contraction {

/// Who issues the copies.
enum class Loader : uint8_t {
  All,       ///< The threads that multiply.
  Warp,      ///< A warp of its own.
  Multicast, ///< Likewise, and two blocks of a cluster each fetch half of B.
  /// A warp group of its own, for two sets of warps that take tiles in turn.
  /// One set's epilogue then runs while the other multiplies.
  PingPong,
  PingPongMulticast,
};

inline bool isMulticast(Loader loader) {
  return loader == Loader::Multicast || loader == Loader::PingPongMulticast;
}

/// The places of the knobs in a config.
enum KnobId : uint8_t {
  TileM,
  TileN,
  TileK,
  WarpsM,
  WarpsN,
  WarpsK,
  Stages,
  SplitK,
  Resident,
  CopyA,
  CopyB,
  StoreC,
  Loads,
  NumKnobs
};

/// The pipeline has a tile of A and one of B. A pair of codes has a third, of
/// A's twin.
constexpr size_t kTwinTile = 2;
inline Side sideOfTile(size_t tile) { return tile == B ? B : A; }

/// How many of `count` partial statistics one node of their tree merges.
int64_t fanInFor(int64_t count);

struct Tiling {
  Tiling(const Gemm &gemm, const Config &config, const Target &target);

  /// Why the config is illegal, or null. If it is, the rest may be unset.
  const char *illegal = nullptr;

  int64_t tileM, tileN, tileK, warpsM, warpsN, warpsK, split;
  Loader loader;
  bool wgmma = false;
  WarpRoles roles;
  PipelineLayout pipeline;
  /// With a split of k, its bytes hold the partial sums.
  StoreLayout staging;

  /// A warp has this many fragments of 16 x 8 accumulators.
  int64_t fragmentsM = 0, fragmentsN = 0;
  int64_t tilesM = 0, tilesN = 0, tiles = 0;
  /// Steps of k: in all, for one block, and in flight at once.
  int64_t steps = 0, stepsPerBlock = 0, ahead = 0;
  /// Where sums are promoted: the terms that go into one set of fresh sums.
  int64_t run = 0;
  /// Whether the first loads are straight code, and the most steps of wgmma
  /// that are.
  bool unrollsPriming = false;
  int64_t unrolledSteps = 0;
  /// Tiles are numbered down this many rows before moving right, so that the
  /// blocks that run together share their factors in the L2.
  int64_t bandRows = 1;
  /// Whether a block takes several tiles.
  bool loops = false;
  /// The parts of a split that form a cluster, and share its tile's fragments.
  int64_t owners = 1;
  /// Whether partial sums take the pipeline's room, once all have left it.
  bool sumsOverPipeline = false;

  /// With statistics: the sets of tiles that share theirs, the kept positions
  /// of a thread, and the rows and pitch of the shared tile that combines
  /// those.
  int64_t groups = 1, totalsPerThread = 0, totalsSharers = 0, totalsPitch = 0;
  /// Whether their terms are taken from the vectors of a staged store, and so
  /// share its loads.
  bool sumsStaged = false;
  /// Whether the eight lanes that share columns merge their moments after each
  /// tile, and keep an eighth of the totals each.
  bool sharesTotals = false;

  /// The batches of a staged store whose large reads wait in registers from the
  /// tile's start.
  int64_t earlyBatches = 0;
  /// It counts the bytes of partial sums that a cluster sends.
  BarrierRange inbox;
  int64_t sharedBytes = 0, registers = 0;
  /// How many blocks a multiprocessor could hold.
  int64_t fit = 0;
  Grid grid;

  int64_t tile(Side side) const { return side == A ? tileM : tileN; }
  /// Those of one tile of the pipeline.
  int64_t copied(const Gemm &gemm, Side side) const {
    return side == A ? tileM / gemm.tensors(A) : tileN;
  }
  bool multicasts() const { return isMulticast(loader); }
  /// How many blocks' producers fill a stage.
  int64_t fillers() const { return multicasts() ? 2 : 1; }
  /// How many sets of consumers a block has, each with a tile of its own.
  int64_t teams() const {
    return loader == Loader::PingPong || loader == Loader::PingPongMulticast
               ? 2
               : 1;
  }
  /// Whether a step multiplies one row of fragments at a time, so that they
  /// share one set of fresh sums, and of A's registers.
  bool takesRowsInTurn(const Gemm &gemm) const {
    return wgmma || (gemm.decodes() && gemm.pieceRun > 0);
  }
  int64_t numBatches() const {
    return staging.numBatches(fragmentsM, fragmentsN);
  }
  bool splits() const { return split * warpsK > 1; }
  bool refills() const { return ahead < pipeline.stages; }
  int64_t fragmentsInTile() const { return tileM / 16 * (tileN / 8); }
  /// At most.
  int64_t fragmentsOfOwner() const {
    return ceilDiv(fragmentsInTile(), owners);
  }
  /// Of one tile. A block that is in none counts as one.
  int64_t clusters() const { return split / owners; }
  /// How many sums of each fragment go through scratch memory.
  int64_t sendersToScratch() const {
    return clusters() == 1 ? 0 : clusters() * (owners > 1 ? 1 : warpsK);
  }
  /// The fragments whose sums a warp reads from there in one trip. They take
  /// the registers of its accumulators.
  int64_t fetchedAtOnce() const {
    int64_t own = fragmentsM * fragmentsN;
    return std::clamp<int64_t>(
        std::min(own / sendersToScratch(), ceilDiv(own, owners * warpsK)), 1,
        4);
  }

private:
  using Copies = std::array<Copy, 2>;

  const char *divide(const Gemm &gemm, int64_t resident, const Target &target);
  int64_t accumulatorRegisters(const Gemm &gemm) const;
  const char *divideStep(const Gemm &gemm);
  const char *checkShortSums(const Gemm &gemm) const;
  const char *groupTiles(const Gemm &gemm);
  const char *checkInstructions(const Gemm &gemm, Copies copies,
                                const Target &target) const;
  const char *layOutOperands(const Gemm &gemm, Copies copies);
  const char *layOutResult(const Gemm &gemm);
  void stageStatistics(const Gemm &gemm);
  void shareTotals(const Gemm &gemm);
  void planSharedMemory(const Gemm &gemm);
  const char *fitOnChip(const Gemm &gemm, const Target &target);
};

/// Emits the block's program for the contraction of `out.parts`.
void emitContraction(KernelEmitter &out, const Gemm &gemm,
                     const Tiling &tiling);

} // namespace kb::contraction

#endif // KB_LIB_SCHEDULES_CONTRACTION_TILING_H
