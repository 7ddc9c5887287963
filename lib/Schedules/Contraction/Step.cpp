#include "Step.h"

#include "kb/Emit/Pieces.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

Step::Step(KernelEmitter &out, const Gemm &gemm, const Tiling &tiling,
           ArrayRef<Origin> starts, const FragmentLayout &layout,
           const Index &warpK, int64_t terms)
    : out(out), gemm(gemm), tiling(tiling), origins{starts[A], starts[B]},
      warpK(warpK), depth(terms),
      isRagged(tiling.wgmma ? gemm.k % tiling.tileK != 0
                            : terms < tiling.tileK) {
  origins[A].k = origins[B].k;
  if (gemm.decodes()) {
    int64_t share = tiling.tileK / tiling.warpsK;
    first = warpK * share;
    depth = std::min(share, roundUp(terms, gemm.operands[B].slice()));
    SmallVector<Operand, 2> operands;
    for (int64_t which = 0; which < gemm.tensors(A); ++which)
      operands.push_back(gemm.operandOf(out.parts, A, which));
    decoder.emplace(out, operands, origins[A], isRagged);
    if (gemm.pieceRun == 0)
      decoder->prefetch(layout, first, depth);
  }
  for (int64_t term = 0; gemm.scaleBlock > 0 && term < depth;
       term += tiling.run)
    for (Side side : {A, B})
      scalesOf(side, layout, term);
}

/// For each of the thread's rows or columns, or none if the side has no scale.
Values Step::scalesOf(Side side, const FragmentLayout &layout, int64_t term) {
  Operand operand = gemm.operandOf(out.parts, side);
  if (!operand.factor.scale)
    return {};
  const Origin &origin = origins[side];
  Index k = origin.k + first + term;
  Value exists = isRagged ? out.less(k, gemm.k) : Value();
  SmallVector<Point> points;
  for (int64_t i = 0; i < 2 * (side == A ? layout.down : layout.across); ++i) {
    Index x = origin.x + (side == A ? layout.ownRow(i) : layout.ownColumn(i));
    points.push_back({operand.axes.pointAt(origin.batch, x, k),
                      out.both(exists, out.less(x, gemm.extent(side)))});
  }
  Evaluation evaluation = out.evaluate(operand.factor.body, points);
  if (!decoder || side == B)
    evaluation.check();
  Values scales = evaluation.values(operand.factor.scale);
  for (Value &scale : scales)
    scale = out.select(exists, scale, out.zero(scale.getType()));
  return scales;
}

void Step::runMeanwhile() {
  if (pending)
    std::exchange(pending, nullptr)();
}

/// Each part multiplies while the next is decoded.
void Step::startDecoded(const Span &span, Fragments &sums) {
  constexpr int64_t kPart = 32;
  WarpGroupMma mma(out, *gemm.mma);
  for (int64_t term = 0; term < span.depth; term += kPart) {
    int64_t count = std::min(kPart, span.depth - term);
    Values registers =
        decoder->registersOf(a, sums.layout, span.a + term, count);
    mma.group(
        [&] { mma.start(registers, b, {0, span.b + term, count}, sums); });
  }
}

/// If `sums` has no values it gets the product alone.
void Step::addProduct(ArrayRef<Span> spans, Fragments &sums) {
  if (tiling.wgmma) {
    WarpGroupMma mma(out, *gemm.mma);
    if (decoder) {
      for (const Span &span : spans)
        startDecoded(span, sums);
    } else {
      mma.group([&] {
        for (const Span &span : spans)
          mma.start(a[0], b, span, sums);
      });
    }
    runMeanwhile();
    return mma.wait(sums);
  }
  runMeanwhile();
  if (sums.values.empty())
    sums = Fragments::filled(sums.layout, out.zero(out.builder.getF32Type()));
  for (const Span &span : spans) {
    if (decoder && gemm.pieceRun > 0)
      WarpMma(out, gemm.mma)
          .multiply(decoder->registersOf(a, sums.layout, span.a, span.depth),
                    b.from(span.b), span.depth, sums);
    else if (decoder)
      decoder->multiply(*gemm.mma, a, b, first + span.a, span.depth, sums);
    else
      WarpMma(out, gemm.mma)
          .multiply(a[0].from(span.a), b.from(span.b), span.depth, sums, warpK,
                    tiling.warpsK);
  }
}

/// The large product has fresh sums of its own: its terms have only 16 bits, so
/// hardly anything is truncated. The five small ones are summed by Horner's
/// rule, the smallest first.
void Step::addPieces(Fragments &totals) {
  using Pair = std::pair<int64_t, int64_t>;
  int64_t run = gemm.pieceRun;
  Fragments fresh{totals.layout, {}};
  auto multiply = [&](std::initializer_list<Pair> pairs) {
    SmallVector<Span> spans;
    for (auto [i, j] : pairs)
      for (int64_t term = 0; term < depth; term += kPieces * run)
        spans.push_back({term + i * run, term + j * run, run});
    addProduct(spans, fresh);
  };
  auto scaleDown = [&](int shift) {
    Value factor = out.real(out.builder.getF32Type(), std::exp2(-shift));
    for (Value &sum : fresh.values)
      sum = out.make<arith::MulFOp>(sum, factor);
  };
  multiply({{0, 0}});
  for (auto [total, sum] : llvm::zip_equal(totals.values, fresh.values))
    total = out.make<arith::AddFOp>(total, sum);
  fresh.values.clear();
  multiply({{0, 2}, {2, 0}});
  scaleDown(kPieceShifts[2] - 2 * kPieceShifts[1]);
  multiply({{1, 1}});
  scaleDown(kPieceShifts[1]);
  multiply({{0, 1}, {1, 0}});
  Value factor =
      out.real(out.builder.getF32Type(), std::exp2(-kPieceShifts[1]));
  for (auto [total, sum] : llvm::zip_equal(totals.values, fresh.values))
    total = out.select(isFinite(out, total),
                       out.make<math::FmaOp>(sum, factor, total), total);
}

void Step::addRuns(Fragments &totals) {
  const FragmentLayout &layout = totals.layout;
  for (int64_t term = 0; term < depth; term += tiling.run) {
    Fragments fresh{layout, {}};
    addProduct(Span{term, term, std::min(tiling.run, depth - term)}, fresh);
    Values rows = scalesOf(A, layout, term),
           columns = scalesOf(B, layout, term);
    for (auto [at, total, sum] : llvm::enumerate(totals.values, fresh.values)) {
      Value scale =
          rows.empty() ? out.real(sum.getType(), 1) : rows[layout.ownRowOf(at)];
      if (!columns.empty())
        scale = out.make<arith::MulFOp>(scale, columns[layout.ownColumnOf(at)]);
      total = out.make<math::FmaOp>(sum, scale, total);
    }
  }
}

void Step::multiply(ArrayRef<TileRef> left, const TileRef &right,
                    Fragments &sums, function_ref<void()> meanwhile) {
  a = left;
  b = right;
  pending = meanwhile;
  int64_t down = tiling.takesRowsInTurn(gemm) ? 1 : sums.layout.down;
  for (int64_t i = 0; i < sums.layout.down; i += down) {
    Fragments part{sums.layout, {}};
    part.layout.down = down;
    part.layout.firstRow = sums.layout.rowOf(i);
    Value *own = sums.fragment(i, 0).data();
    part.values.assign(own, own + part.layout.size());
    if (gemm.pieceRun > 0)
      addPieces(part);
    else if (gemm.promotes())
      addRuns(part);
    else
      addProduct(Span{0, 0, depth}, part);
    llvm::copy(part.values, own);
  }
}
