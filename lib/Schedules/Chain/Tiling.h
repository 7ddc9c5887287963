// The chain schedule, and what a config means for it.
//
// A block takes `tile_m` rows, 16 to a warp, and keeps their stationary
// operands in shared memory. The streamed operands pass by in steps of
// `tile_n`. A step takes the first products, evaluates the maps on their
// accumulators, and adds the second products, whose left operands never leave
// the registers.

#ifndef KB_LIB_SCHEDULES_CHAIN_TILING_H
#define KB_LIB_SCHEDULES_CHAIN_TILING_H

#include "ChainShape.h"

#include "kb/Tile/Pipeline.h"
#include "kb/Tile/TileStore.h"

namespace kb::chain {

enum class Multiply : uint8_t {
  Warps,      ///< By mma.sync, and the warps copy for themselves.
  WarpGroups, ///< By wgmma, from the TMA copies of a producer.
  Overlapped, ///< Likewise, and a step's maps run during the second products of
              ///< the step before.
};

/// The order in which blocks take the tiles of one problem.
enum class Order : uint8_t {
  Rows,
  /// The last and the first, then the next from each end, two to a block. Under
  /// a causal mask each pair then has the same work.
  Paired,
};

/// The places of the knobs in a config.
enum KnobId : uint8_t {
  TileM,
  TileN,
  Stages,
  Multiplies,
  TakesTurns,
  Resident,
  Ordering,
  Split,
  Stores,
};

struct Tiling {
  Tiling(const ChainShape &shape, const Config &config, const Target &target);

  /// Why the config is illegal, or null. If it is, the rest may be unset.
  const char *illegal = nullptr;

  int64_t tileM, tileN, split;
  Multiply multiply;
  /// Whether the warp groups start their products in turn.
  bool takesTurns;
  /// The tiles that a block takes together: 2 if they are paired.
  int64_t tilesPerUnit;
  int64_t tilesM = 0, tiles = 0, units = 0, steps = 0;
  /// Whether a block takes several units.
  bool loops = false;
  /// Whether what the maps read is loaded while the first products run.
  bool readsEarly = false;

  WarpRoles roles;
  PipelineLayout stationary;
  /// With wgmma each streamed operand has its own, since they are released at
  /// different times. Otherwise one has them all.
  SmallVector<PipelineLayout, 2> streams;
  /// For each second product. They share their room.
  SmallVector<StoreLayout, 2> stagings;
  int64_t sharedBytes = 0, registers = 0;
  Grid grid;

  bool usesWgmma() const { return multiply != Multiply::Warps; }

private:
  const char *divide(const ChainShape &shape, int64_t resident,
                     const Target &target);
  const char *layOutOperands(const ChainShape &shape, int64_t stages);
  const char *layOutResults(const ChainShape &shape, Store store);
  void planSharedMemory();
  const char *fitOnChip(const ChainShape &shape, const Target &target);
};

/// Mostly clocks of a multiprocessor, for one of each thing.
struct CostWeights {
#define KB_WEIGHT(name, value) double name = value;
#include "Weights.def"
#undef KB_WEIGHT
};

double estimateUs(const ChainShape &shape, const Tiling &tiling,
                  const Target &target, const CostWeights &weights = {});

/// Fills `function` with the block's program.
void emitChain(KernelOp kernel, mlir::func::FuncOp function,
               const ChainShape &shape, const Tiling &tiling);

} // namespace kb::chain

#endif // KB_LIB_SCHEDULES_CHAIN_TILING_H
