// Multiplies tiles into accumulators: by wgmma, by mma.sync, or where no tensor
// core has the type, by each thread alone in the same layout. The types are the
// rows of `kbt::MmaType`. With scores S = Q K, and then O += P V by wgmma:
//
//   WarpGroupMma mma(out, kbt::MmaType::BF16);
//   Fragments scores{layout, {}};             // no values: overwrite
//   mma.group([&] { mma.start(q, k, 128, scores); });
//   mma.wait(scores);
//   mma.group([&] { mma.start(weights.asOperand(out, bf16), v, 64, output); });
//   mma.wait(output);

#ifndef KB_TILE_MMA_H
#define KB_TILE_MMA_H

#include "kb/Tile/Fragments.h"
#include "kb/Tile/SharedTile.h"

namespace kb::tile {

/// The instructions drop the low 13 bits of an f32, which would shrink every
/// product. This first adds about half of what they can drop.
Value centreTruncation(Emitter &out, Value word);

/// Zeroes those of a register's `count` terms, from `first` on, that are not
/// below `end`.
Value keepTermsBelow(Emitter &out, Value word, int64_t count,
                     const Index &first, int64_t end);

/// `depth` terms, which start at `a` in one tile and at `b` in the other.
struct Span {
  int64_t a = 0, b = 0, depth = 0;
};

class WarpMma {
public:
  /// With no `type`, threads multiply alone.
  WarpMma(BlockEmitter &out, std::optional<kbt::MmaType> type)
      : out(out), type(type) {}

  /// Adds the product over `depth` terms. `sharers` warps, of which this is
  /// `own`, take its slices in turn.
  void multiply(const TileRef &a, const TileRef &b, int64_t depth,
                Fragments &sums, const Index &own = 0, int64_t sharers = 1);
  /// `a` is as `Fragments::asOperand` gives it, for one fragment down.
  void multiply(ValueRange a, const TileRef &b, int64_t depth, Fragments &sums);

  /// Gives a register for each 8 of `height` in each half of a slice, the
  /// halves one after the other. Terms from `valid` on are zero: they may be
  /// NaN in both tiles.
  Values loadFragment(const TileRef &from, const Index &x, int64_t height,
                      const Index &term, int64_t valid);

private:
  Values loadDoubles(const TileRef &from, const Index &x, int64_t height,
                     const Index &term, int64_t valid);
  void multiplySlice(ArrayRef<Values> rows, const TileRef &b, const Index &term,
                     int64_t valid, Fragments &sums);
  void multiplyByThread(const TileRef &a, const TileRef &b, const Index &term,
                        int64_t valid, Fragments &sums);

  BlockEmitter &out;
  std::optional<kbt::MmaType> type;
};

class WarpGroupMma {
public:
  WarpGroupMma(BlockEmitter &out, kbt::MmaType type) : out(out), type(type) {}

  /// Commits what `startAll` starts as one group.
  void group(function_ref<void()> startAll);
  /// Starts to add the product over `depth` terms to `sums`, or to give it if
  /// they have no values. Tiles must be zero from there to a slice's end.
  void start(const TileRef &a, const TileRef &b, Span span, Fragments &sums);
  void start(const TileRef &a, const TileRef &b, int64_t depth,
             Fragments &sums) {
    start(a, b, {0, 0, depth}, sums);
  }
  /// `a` is as `Fragments::asOperand` gives it, for one fragment down.
  void start(ValueRange a, const TileRef &b, Span span, Fragments &sums);
  void start(ValueRange a, const TileRef &b, int64_t depth, Fragments &sums) {
    start(a, b, {0, 0, depth}, sums);
  }
  /// Waits for all but the last `pending` groups, which must not hold `sums`.
  void wait(llvm::MutableArrayRef<Fragments> sums, int64_t pending = 0);

private:
  Value descriptor(const TileRef &of, const Index &x, int64_t term);

  BlockEmitter &out;
  kbt::MmaType type;
};

} // namespace kb::tile

#endif // KB_TILE_MMA_H
