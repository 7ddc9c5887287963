// The scan schedule: a scan, with the maps and scatters that read it.
//
// Each position of the scan fans out to some elements of its consumers: 1 for a
// running sum, a whole row where rows are kept or dropped. A block takes
// `threads * vector * items` such elements, which is a tile of positions or a
// slice of one position's fan-out. It starts their loads, scans its tile, finds
// what came before the tile, and stores. `carry` says how it finds that:
//
//   none       one tile is the whole row
//   recount    the block reads the earlier terms again
//   look_back  blocks publish their totals, and each combines those before it
//   serial     no tiles: one thread walks a whole row

#ifndef KB_LIB_SCHEDULES_SCAN_TILING_H
#define KB_LIB_SCHEDULES_SCAN_TILING_H

#include "../Common.h"

namespace kb::scan {

enum class Carry : uint8_t { None, Recount, LookBack, Serial };

struct ScanSizes {
  int64_t rows, length, fanOut = 1;
};

/// The places of the knobs in a config.
enum KnobId : uint8_t { Carries, Threads, Vector, Items };

/// A config, and the sizes that follow from it.
struct Tiling {
  Carry carry;
  int64_t threads, vector, items;
  /// A block has `positions` by `slice` elements.
  int64_t positions, slice, tiles, slices, blocks, positionsPerThread;
  /// Whether the threads that scan a position are those that need it.
  bool inRegisters;
  /// Whether blocks take their tiles in the order in which they start. That
  /// lets them wait for each other in a grid larger than the GPU holds.
  bool tickets;

  Tiling(const Config &config, const ScanSizes &sizes, const Target &target)
      : carry(static_cast<Carry>(config[Carries])), threads(config[Threads]),
        vector(config[Vector]), items(config[Items]) {
    int64_t elements = threads * vector * items;
    slice = std::min(sizes.fanOut, elements);
    positions = elements / slice;
    // Tiles that start at multiples of 16 keep their vectors aligned.
    if (positions > 16 && positions < sizes.length)
      positions -= positions % 16;
    tiles = ceilDiv(sizes.length, positions);
    slices = ceilDiv(sizes.fanOut, slice);
    blocks = carry == Carry::Serial ? ceilDiv(sizes.rows, threads)
                                    : sizes.rows * slices * tiles;
    positionsPerThread = ceilDiv(positions, threads);
    inRegisters = positions == 1 || (sizes.fanOut == 1 && items == 1);
    tickets =
        carry == Carry::LookBack &&
        blocks > int64_t(target.numSms) *
                     target.blocksPerSm(threads, sharedBytes() + 1024, 64);
  }

  /// For values of up to 8 bytes.
  int64_t sharedBytes() const {
    return inRegisters ? 0 : positionsPerThread * threads * 8;
  }
};

/// Fills `function` with the block's program.
void emitScan(KernelOp kernel, mlir::func::FuncOp function,
              const ScanSizes &sizes, const Tiling &tiling);

} // namespace kb::scan

#endif // KB_LIB_SCHEDULES_SCAN_TILING_H
