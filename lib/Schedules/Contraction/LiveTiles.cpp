#include "LiveTiles.h"

#include "kb/Emit/Sizes.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

/// The kernel's extents as those of one axis of the product, from the
/// innermost.
static SmallVector<Extent, 2> extentsAlong(const KernelParts &parts,
                                           const Gemm &gemm, unsigned axis) {
  Shape sizes = {gemm.batch, gemm.rows(), gemm.columns()};
  ArrayRef<int64_t> domain = domainOf(parts.anchors[0]);
  auto positionAt = [&](const Indices &at) {
    return linearize(gemm.pointAt(at[0], at[1], at[2]), domain);
  };
  IndexPool pool;
  Indices any = anyPointOf(sizes, pool);
  SmallVector<Extent, 2> found, all = extentsOf(parts);
  for (Extent extent : llvm::reverse(all)) {
    // The stride is the first position at which the digit is 1.
    int64_t stride = *llvm::partition_point(
        llvm::seq<int64_t>(1, sizes[axis] + 1), [&](int64_t at) {
          Indices point(3);
          point[axis] = at;
          return at < sizes[axis] &&
                 positionAt(point).constant() < extent.stride;
        });
    Index digit = extent.digitOf(positionAt(any));
    extent.stride = stride;
    if (sizes[axis] % (stride * extent.bound) == 0 &&
        digit == extent.digitOf(any[axis]))
      found.push_back(extent);
  }
  return found;
}

void LiveTiles::addAxis(KernelEmitter &out, const Gemm &gemm, Axis axis,
                        int64_t tile) {
  int64_t size = axis == Batch ? gemm.batch : axis == M ? gemm.m : gemm.n;
  bool isPaired = axis != Batch && gemm.pairedSide == (axis == M ? A : B);
  // What one value of the next digit moves.
  int64_t step = tile;
  for (const Extent &extent : extentsAlong(out.parts, gemm, axis)) {
    int64_t span = extent.stride * extent.bound;
    if (isPaired || span <= step || (span % step != 0 && span != size))
      continue;
    Index live = emitFormula(out, extent.size) * extent.stride;
    digits.push_back({axis, (live + (step - 1)) / step, step});
    step = span;
  }
  digits.push_back({axis, ceilDiv(size, step), step});
}

/// Neighbouring numbers must have the same columns. Where the rows are an even
/// number of sequences, such a pair is from two of those, and so wastes no
/// tile.
void LiveTiles::addPairsOfRows(KernelEmitter &out, const Gemm &gemm,
                               int64_t tile) {
  size_t before = digits.size();
  addAxis(out, gemm, M, tile);
  int64_t apart = tile;
  if (Digit &last = digits.back(); last.count.constant() % 2 == 0) {
    apart = last.step;
    last = {M, last.count / 2, 2 * apart};
  } else {
    digits.truncate(before);
    addAxis(out, gemm, M, 2 * tile);
  }
  digits.insert(digits.begin(), {M, 2, apart});
}

std::optional<LiveTiles> LiveTiles::find(KernelEmitter &out, const Gemm &gemm,
                                         const Tiling &tiling) {
  if (extentsOf(out.parts).empty())
    return std::nullopt;
  LiveTiles live;
  // The blocks that run together then read all of the smaller operand, which
  // stays in the L2, and the larger one once.
  for (Axis axis : gemm.m <= gemm.n ? std::array{M, N} : std::array{N, M})
    if (axis == M && tiling.multicasts())
      live.addPairsOfRows(out, gemm, tiling.tileM);
    else
      live.addAxis(out, gemm, axis, axis == M ? tiling.tileM : tiling.tileN);
  live.addAxis(out, gemm, Batch, 1);
  llvm::erase_if(live.digits,
                 [](const Digit &digit) { return digit.count == 1; });
  for (const Digit &digit : live.digits)
    live.count = multiplyAtRunTime(out, live.count, digit.count);
  return live.count.isConstant() ? std::nullopt : std::optional(live);
}

Origin LiveTiles::originOf(Emitter &out, Index number) const {
  Indices first(3);
  for (const Digit &digit : digits) {
    Index own = number;
    if (&digit != &digits.back())
      std::tie(number, own) = divideAtRunTime(out, own, digit.count);
    first[digit.axis] = first[digit.axis] +
                        out.bounded(own, digit.count.range().max) * digit.step;
  }
  return {{first[Batch]}, first[M], first[N]};
}
