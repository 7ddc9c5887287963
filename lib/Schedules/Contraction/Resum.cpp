#include "Resum.h"

#include "kb/Emit/Pieces.h"
#include "kb/Emit/Sizes.h"
#include "kb/Emit/Terms.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

static ContractOp contractOf(KernelEmitter &out) {
  return cast<ContractOp>(out.parts.anchors[0]);
}

static Value isNan(Emitter &out, Value x) {
  return out.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, x, x);
}

static bool mayResum(KernelEmitter &out, const Gemm &gemm) {
  return termsOf(contractOf(out)) || gemm.pieceRun > 0;
}

static Value isDoubtful(KernelEmitter &out, const Gemm &gemm, Value sum) {
  return gemm.pieceRun > 0 ? out.negate(isFinite(out, sum)) : isNan(out, sum);
}

/// The `position`-th term's arguments. The axes that decide whether it exists
/// change fastest, so that data which is all NaN ends the loop at once.
static Indices termAt(ContractOp contract, Indices point, Index position) {
  size_t rank = point.size();
  IntegerSet terms = termsOf(contract);
  auto bounds = terms ? terms.getConstraints() : ArrayRef<AffineExpr>();
  point.resize(rank + contract.getInner().size());
  for (bool decides : {true, false}) {
    for (auto [k, size] : llvm::enumerate(contract.getInner())) {
      if (decides != llvm::any_of(bounds, [&](AffineExpr bound) {
            return bound.isFunctionOfDim(rank + k);
          }))
        continue;
      point[rank + k] = position % size;
      position = position / size;
    }
  }
  return point;
}

static Value addTerm(KernelEmitter &out, const Indices &point, Value sum) {
  ContractOp contract = contractOf(out);
  IntegerSet terms = termsOf(contract);
  Value exists = terms ? hasPoint(out, terms, point) : Value();
  Values factors;
  int64_t run = numberOn(contract, kPiecesAttr);
  for (Region &body : contract->getRegions()) {
    auto factorAt = [&](const Index &term) {
      Point own{point, exists};
      own.indices.back() = term;
      Value factor = out.evaluate(body.front(), own).yielded()[0];
      return factor.getType() == sum.getType()
                 ? factor
                 : out.make<arith::ExtFOp>(sum.getType(), factor);
    };
    factors.push_back(
        run > 0 ? joinPieces(out, run, point.back(), sum.getType(), factorAt)
                : factorAt(point.back()));
  }
  Value next = out.make<math::FmaOp>(factors[0], factors[1], sum);
  return exists ? out.select(exists, next, sum) : next;
}

static Value resum(KernelEmitter &out, const Gemm &gemm, const Point &at,
                   Value given) {
  ContractOp contract = contractOf(out);
  int64_t terms = product(contract.getInner());
  // Dead rows may hold anything, and are not worth the time.
  Value live = isLive(out, extentsOf(contract->getResult(0)),
                      linearize(at.indices, domainOf(contract)));
  Value isSpoilt =
      out.both(out.both(at.guard, live), isDoubtful(out, gemm, given));
  Values inits = {out.i64(0), out.zero(given.getType())};
  SmallVector<Type> types(ValueRange(inits).getTypes());
  auto loop = out.emit<scf::WhileOp>(types, inits, nullptr, nullptr);
  out.inside(loop.getBeforeBody(), [&] {
    ValueRange state = loop.getBeforeArguments();
    Value hasMore = out.make<arith::CmpIOp>(arith::CmpIPredicate::slt, state[0],
                                            out.i64(terms));
    Value isNumber = out.negate(isNan(out, state[1]));
    out.emit<scf::ConditionOp>(out.both(isSpoilt, out.both(hasMore, isNumber)),
                               state);
  });
  out.inside(loop.getAfterBody(), [&] {
    ValueRange state = loop.getAfterArguments();
    Indices point = termAt(contract, at.indices, out.asIndex(state[0], terms));
    out.emit<scf::YieldOp>(Values{out.make<arith::AddIOp>(state[0], out.i64(1)),
                                  addTerm(out, point, state[1])});
  });
  return out.select(isSpoilt, loop.getResult(1), given);
}

/// Gives `values`, which are the cells of fragments. One loop takes them in
/// turn by rotating the registers, so the code is that of a single fragment.
static Values resumAll(KernelEmitter &out, const Gemm &gemm, const Origin &tile,
                       const Values &values,
                       function_ref<Cells(const Index &, ValueRange)> cellsAt) {
  constexpr size_t kFragment = 4;
  Values totals(ArrayRef(values).take_front(kFragment));
  for (size_t i = kFragment; i < values.size(); ++i)
    totals[i % kFragment] =
        out.combine(Combiner::Add, totals[i % kFragment], values[i]);
  Value total = totals[0];
  for (Value each : ArrayRef(totals).drop_front())
    total = out.combine(Combiner::Add, total, each);
  auto resumFirst = [&](const Index &which, ValueRange all) {
    Cells cells = cellsAt(which, all.take_front(kFragment));
    Values next(all.drop_front(kFragment));
    for (const Cell &cell : cells) {
      Index row = tile.x + cell.row, column = tile.k + cell.column;
      Point point{gemm.pointAt(tile.batch[0], row, column),
                  out.both(out.less(row, gemm.m), out.less(column, gemm.n))};
      next.push_back(resum(out, gemm, point, cell.value));
    }
    return next;
  };
  auto fragments = static_cast<int64_t>(values.size() / kFragment);
  Values result = out.choose(
      isDoubtful(out, gemm, total),
      [&] { return out.loop(0, fragments, 1, values, resumFirst); },
      [&] { return values; });
  // The lanes have gone apart, and a store may need the whole warp.
  out.sync(kbt::SyncKind::Warp);
  return result;
}

void contraction::resumNonFinite(KernelEmitter &out, const Gemm &gemm,
                                 const Origin &tile, Fragments &sums) {
  if (!mayResum(out, gemm))
    return;
  const FragmentLayout &layout = sums.layout;
  sums.values = resumAll(
      out, gemm, tile, sums.values, [&](const Index &which, ValueRange own) {
        return cellsOfFragment(
            layout.lane,
            layout.firstRow + which / layout.across * layout.rowStep,
            layout.firstColumn + which % layout.across * 8, own);
      });
}

void contraction::resumNonFinite(KernelEmitter &out, const Gemm &gemm,
                                 const Origin &tile, Cells &cells) {
  if (!mayResum(out, gemm))
    return;
  Values sums = resumAll(out, gemm, tile, valuesOf(cells),
                         [&](const Index &, ValueRange) { return cells; });
  for (auto [cell, sum] : llvm::zip_equal(cells, sums))
    cell.value = sum;
}
