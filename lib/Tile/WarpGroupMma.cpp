// Multiplies by wgmma.

#include "kb/Tile/Mma.h"

using namespace mlir;
using namespace kb;
using namespace kb::tile;

Value WarpGroupMma::descriptor(const TileRef &of, const Index &x,
                               int64_t term) {
  const SharedTile &tile = of.tile;
  int64_t panel = tile.panel();
  Index at = of.start + (tile.alongK ? (x + term / panel * tile.rows) * panel +
                                           term % panel
                                     : x * tile.rows + term * panel);
  return out.make<kbt::DescriptorOp>(
      of.buffer, out.value(at.variablePart()), at.constant(),
      tile.alongK ? 16 : tile.rows * 128, tile.panelBytes);
}

void WarpGroupMma::group(function_ref<void()> startAll) {
  out.sync(kbt::SyncKind::WgmmaFence);
  startAll();
  out.sync(kbt::SyncKind::WgmmaCommit);
}

void WarpGroupMma::start(const TileRef &a, const TileRef &b, Span span,
                         Fragments &sums) {
  const FragmentLayout &layout = sums.layout;
  size_t count = 4 * layout.across;
  SmallVector<Type> types(
      count, elementTypeFor(kbt::infoOf(type).sums, out.builder.getContext()));
  for (int64_t term = 0; term < span.depth; term += kbt::infoOf(type).depth()) {
    Values next;
    for (int64_t i = 0; i < layout.down; ++i) {
      Value rows = descriptor(a, layout.rowOf(i) / 64 * 64, span.a + term);
      Value columns = descriptor(b, layout.firstColumn, span.b + term);
      ValueRange own = sums.values;
      llvm::append_range(next,
                         out.emit<kbt::WgmmaOp>(
                                types, type, rows, ValueRange(), !a.tile.alongK,
                                columns, !b.tile.alongK,
                                own.empty() ? own : own.slice(i * count, count))
                             .getResults());
    }
    sums.values = std::move(next);
  }
}

void WarpGroupMma::start(ValueRange a, const TileRef &b, Span span,
                         Fragments &sums) {
  SmallVector<Type> types(sums.layout.size(), out.builder.getF32Type());
  int64_t slice = kbt::infoOf(type).depth();
  for (int64_t term = 0; term < span.depth; term += slice)
    sums.values =
        out.emit<kbt::WgmmaOp>(
               types, type, Value(), a.slice(term / slice * 4, 4), false,
               descriptor(b, sums.layout.firstColumn, span.b + term),
               !b.tile.alongK, sums.values)
            .getResults();
}

void WarpGroupMma::wait(MutableArrayRef<Fragments> sums, int64_t pending) {
  Values all;
  for (const Fragments &each : sums)
    all.append(each.values);
  ValueRange done =
      out.emit<kbt::WgmmaDoneOp>(ValueRange(all).getTypes(), all, pending)
          .getResults();
  for (Fragments &each : sums) {
    each.values = done.take_front(each.values.size());
    done = done.drop_front(each.values.size());
  }
}
