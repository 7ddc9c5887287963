// kb-split-sorts rewrites a sort whose rows do not fit in shared memory. It
// sorts short runs, and then merges four runs into one until one is left. In a
// merge, each element finds its place by a binary search of the other runs.
//
// Before:  %y = kb.sort [2, 9000] axis 1
// After:   %runs = kb.sort [2, 9, 1024] axis 2, then two kb.scatter [2, 9000]

#include "kb/Emit/Primitives.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_SPLITSORTS
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;
using Compare = arith::CmpIPredicate;

static constexpr int64_t kFirstRun = 1024, kWays = 4;

namespace {
/// An order is a tensor [rows, length] of source positions.
class Splitter {
public:
  explicit Splitter(SortOp sort)
      : sort(sort), builder(sort), loc(sort.getLoc()),
        rows(sort.getDomain(), sort.getAxis()), shape{rows.count, rows.length},
        positionType(builder.getIntegerType(rows.length < 1 << 30 ? 32 : 64)) {}
  void run();

private:
  /// A key's ordered bits, and its source position.
  struct Entry {
    Value key, position;
  };

  Value buildKeys();
  Value sortRuns();
  Value merge(Value order, int64_t run);
  Entry entryAt(Emitter &out, Value order, const Indices &at, Value guard);
  Index countBefore(Emitter &out, Value order, const Indices &start,
                    int64_t run, const Entry &own);

  SortOp sort;
  OpBuilder builder;
  Location loc;
  Rows rows;
  Shape shape;
  Type positionType;
  Value keys;
};
} // namespace

Value Splitter::buildKeys() {
  Type key = yieldedBy(*sort.getBody())[0].getType();
  Type bits = builder.getIntegerType(8 * byteWidth(key));
  return buildMap(builder, loc, RankedTensorType::get(shape, bits), shape,
                  [&](Emitter &out, const Indices &i) {
                    Evaluation body(out, *sort.getBody(),
                                    Point{rows.point(i[0], i[1]), {}},
                                    tensorReader(out));
                    return orderedBits(out, sort, body.yielded()[0]);
                  });
}

Value Splitter::sortRuns() {
  Shape padded = {rows.count, llvm::divideCeilSigned(rows.length, kFirstRun),
                  kFirstRun};
  auto runs =
      SortOp::create(builder, loc, RankedTensorType::get(padded, positionType),
                     padded, 2, /*descending=*/false, /*isUnsigned=*/true);
  fillBody(runs, [&](Emitter &out, const Indices &i) {
    Index at = i[1] * kFirstRun + i[2];
    Value inside = out.less(at, rows.length);
    Value key = readAt(out, keys, {i[0], at}, inside);
    // The sort is stable, so the padding stays at the end.
    return Values{out.select(inside, key, out.integer(key.getType(), -1))};
  });
  return buildMap(
      builder, loc, RankedTensorType::get(shape, positionType), shape,
      [&](Emitter &out, const Indices &i) {
        return out.make<arith::AddIOp>(
            readAt(out, runs, {i[0], i[1] / kFirstRun, i[1] % kFirstRun}),
            out.toInteger(i[1] / kFirstRun * kFirstRun, positionType));
      });
}

Splitter::Entry Splitter::entryAt(Emitter &out, Value order, const Indices &at,
                                  Value guard) {
  Value position = readAt(out, order, at, guard);
  return {readAt(out, keys, {at[0], out.asIndex(position, rows.length)}, guard),
          position};
}

/// How many entries of the run that begins at `start` come before `own`.
Index Splitter::countBefore(Emitter &out, Value order, const Indices &start,
                            int64_t run, const Entry &own) {
  Value count = out.zero(positionType);
  // Steps of 4, 2, 1 and 1 reach any count from 0 to 8, and never leave a run.
  for (int64_t half = run / 2;; half /= 2) {
    int64_t step = std::max<int64_t>(half, 1);
    Index at = start[1] + out.asIndex(count, run) + (step - 1);
    Value inside = out.less(at, rows.length);
    Entry other = entryAt(out, order, {start[0], at}, inside);
    Value isBefore = out.select(
        out.make<arith::CmpIOp>(Compare::eq, other.key, own.key),
        out.make<arith::CmpIOp>(Compare::ult, other.position, own.position),
        out.make<arith::CmpIOp>(Compare::ult, other.key, own.key));
    count = out.select(
        out.both(inside, isBefore),
        out.make<arith::AddIOp>(count, out.integer(positionType, step)), count);
    if (half == 0)
      return out.asIndex(count, run + 1);
  }
}

Value Splitter::merge(Value order, int64_t run) {
  int64_t ways = std::min(kWays, llvm::divideCeilSigned(rows.length, run));
  auto merged = ScatterOp::create(builder, loc, order.getType(), shape);
  fillBody(merged, [&](Emitter &out, const Indices &i) {
    Entry own = entryAt(out, order, i, {});
    Index first = i[1] / (run * ways) * (run * ways);
    Index place = first + i[1] % run;
    for (int64_t way = 1; way < ways; ++way) {
      Index start = first + (i[1] / run + way) % ways * run;
      place = place + countBefore(out, order, {i[0], start}, run, own);
    }
    return Values{out.boolean(true), own.position, out.value(i[0]),
                  out.value(place)};
  });
  return merged;
}

void Splitter::run() {
  keys = buildKeys();
  Value order = sortRuns();
  for (int64_t run = kFirstRun; run < rows.length; run *= kWays)
    order = merge(order, run);
  Type type = scalarTypeOf(sort.getType());
  sort->replaceAllUsesWith(buildMap(
      builder, loc, sort.getType(), sort.getDomain(),
      [&](Emitter &out, const Indices &i) {
        Value position = readAt(out, order, {rows.rowOf(i), i[rows.axis]});
        return out.toInteger(out.asIndex(position, rows.length), type);
      }));
  sort.erase();
}

namespace {
struct SplitSortsPass : kb::impl::SplitSortsBase<SplitSortsPass> {
  void runOnOperation() override {
    getOperation().walk([](SortOp sort) {
      if (sort.getDomain()[sort.getAxis()] > kLongestSortedRow &&
          product(sort.getDomain()) > 0 && !isa<KernelOp>(sort->getParentOp()))
        Splitter(sort).run();
    });
  }
};
} // namespace
