// One block's part of a reduction.

#include "Order.h"
#include "Tiling.h"

#include "kb/Emit/Sizes.h"
#include "kb/Tile/Merge.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace kb;
using namespace kb::reduction;

namespace {
class ReductionEmitter : public KernelEmitter {
public:
  ReductionEmitter(KernelOp kernel, func::FuncOp function,
                   const Tiling &tiling);
  void run();

private:
  /// A term, for the thread's `row`-th row.
  struct Term {
    size_t row;
    Index position;
    Value guard;
  };
  using StepBody = function_ref<Values(ArrayRef<Term>, ValueRange)>;

  std::optional<Index> findRaggedStart(ReduceOp reduce) const;
  SmallVector<Term> oneTermOfEachRow() const;
  /// So many terms in a row of those of a sweep's step lie side by side.
  int64_t pointsInVector() const {
    return (tiling.columns ? 1 : tiling.vector) * std::ssize(rows);
  }
  Values sweep(ValueRange inits, StepBody body);
  void bindResults(Evaluation &evaluation, ArrayRef<Term> terms);
  void hoist(Operation *op,
             function_ref<Indices(const Point &, int64_t)> pointAt);
  Values produce(const Producer &producer, SmallVector<Point> points);
  void skipDeadTerms(ReduceOp reduce, MutableArrayRef<Point> points);
  Value continueSum(Value term, Value sum);
  Values accumulate(ArrayRef<Combiner> combiners, ValueRange sums,
                    ValueRange terms);
  Values reduceLocally(ReduceOp reduce);
  Values reduceLanes(ReduceOp reduce, ValueRange values);
  void mergeSplits(ReduceOp reduce, ValueRange values);
  void keep(ReduceOp reduce, ValueRange values);
  Evaluation startConsumer(const Consumer &consumer, ArrayRef<Term> terms);
  void readForConsumers();
  void writeConsumer(const Consumer &consumer, ArrayRef<Term> terms);
  void writeResults();
  void reduceRows();

  Tiling tiling;
  Order order;
  int64_t numTerms;
  Index myLane, rowBlock, part, firstRow;
  SmallVector<Point> rows;
  /// The address of the row's first term, if vectors must be aligned anew.
  std::optional<Index> raggedStart;
  /// For each finished result, its value in each of the thread's rows.
  llvm::MapVector<Value, Values> results;
};
} // namespace

ReductionEmitter::ReductionEmitter(KernelOp kernel, func::FuncOp function,
                                   const Tiling &tiling)
    : KernelEmitter(kernel, function), tiling(tiling),
      order(cast<ReduceOp>(parts.anchors[0])) {
  auto first = cast<ReduceOp>(parts.anchors[0]);
  numTerms = product(first.getInner());
  directBlocks();
  // Where the quotient counts terms and the remainder rows, or the reverse, the
  // two would lose their ranges in one address. So each becomes a variable.
  auto digitsOf = [&](const Index &number, int64_t high, int64_t low) {
    auto digit = [&](const Index &value, int64_t bound) {
      return high > 1 && low > 1 && (tiling.columns || tiling.split > 1)
                 ? asIndex(toInteger(value, builder.getI32Type()), bound)
                 : value;
    };
    return std::pair(digit(number / low, high), digit(number % low, low));
  };
  int64_t groups = tiling.threads / tiling.lanes;
  Index group;
  if (tiling.columns)
    std::tie(myLane, group) = digitsOf(thread, tiling.lanes, groups);
  else
    std::tie(group, myLane) = digitsOf(thread, groups, tiling.lanes);
  if (tiling.merges())
    std::tie(part, rowBlock) = digitsOf(block, tiling.split, tiling.rowBlocks);
  else
    std::tie(rowBlock, part) = digitsOf(block, tiling.rowBlocks, tiling.split);
  firstRow = rowBlock * tiling.rowsPerBlock + group * tiling.rowsPerThread;
  for (int64_t i = 0; i < tiling.rowsPerThread; ++i)
    rows.push_back({order.rowAt(firstRow + i),
                    less(firstRow + i, product(first.getDomain()))});
  raggedStart = findRaggedStart(first);
}

std::optional<Index> ReductionEmitter::findRaggedStart(ReduceOp reduce) const {
  if (tiling.columns || numTerms % tiling.vector == 0 ||
      !realignsRows(reduce) || order.movesTerms())
    return std::nullopt;
  Indices point = rows[0].indices;
  point.append(reduce.getInner().size(), 0);
  bool readsRow = false;
  for (ReadOp read : readsOf(reduce)) {
    if (strideAlong(read, point.size() - 1) != 1)
      continue;
    readsRow = true;
    if (Index start = addressAt(read, point);
        !start.isMultipleOf(tiling.vector))
      return start;
  }
  if (readsRow)
    return std::nullopt;
  // The sum of a one-hot row reads none, and only the map after it does.
  for (const Consumer &consumer : parts.consumers) {
    if (!isa<MapOp>(consumer.op) || consumer.attachment.fanOut() == 1)
      continue;
    auto addressOfTerm = [&](int64_t term) {
      return addressIn(consumer.op->getResult(0),
                       consumer.attachment.point(rows[0].indices, term));
    };
    if (addressOfTerm(1) == addressOfTerm(0) + 1 &&
        !addressOfTerm(0).isMultipleOf(tiling.vector))
      return addressOfTerm(0);
  }
  return std::nullopt;
}

SmallVector<ReductionEmitter::Term> ReductionEmitter::oneTermOfEachRow() const {
  SmallVector<Term> terms;
  for (size_t row = 0; row < rows.size(); ++row)
    terms.push_back({row, 0, {}});
  return terms;
}

/// Calls `body` for each step of the block's part of its rows. Only the last
/// step of a row has guards.
Values ReductionEmitter::sweep(ValueRange inits, StepBody body) {
  int64_t width = tiling.columns ? 1 : tiling.vector;
  // Written so that an address cancels to a multiple of the width.
  Index skipped =
      raggedStart ? (*raggedStart + (width - 1)) / width * width - *raggedStart
                  : 0;
  int64_t covered =
      raggedStart ? (numTerms - (width - 1)) / width * width : numTerms;
  auto step = [&](const Index &which, bool ragged, ValueRange carried) {
    SmallVector<Term> terms;
    for (int64_t i = 0; i < tiling.items * width; ++i) {
      Index position = which * tiling.termsPerStep +
                       (myLane + i / width * tiling.lanes) * width + i % width;
      Value guard = ragged ? less(position, covered) : Value();
      for (size_t row = 0; row < rows.size() && !isFalse(guard); ++row)
        terms.push_back({row, order.termAt(position + skipped), guard});
    }
    for (int64_t i = covered; ragged && i < numTerms; i += tiling.lanes)
      terms.push_back({0, (*raggedStart * -1 % width + myLane + i) % numTerms,
                       less(myLane + i, numTerms)});
    return body(terms, carried);
  };
  // Outside a branch, what one pass loads serves the next.
  if (tiling.isClustered && tiling.keepsTerms)
    return step(part, true, inits);
  int64_t whole = covered / tiling.termsPerStep;
  Index begin = part * tiling.stepsPerSplit;
  Values values = loop(begin, min(begin + tiling.stepsPerSplit, whole), 1,
                       inits, [&](const Index &which, ValueRange carried) {
                         return step(which, false, carried);
                       });
  if (whole == tiling.steps)
    return values;
  return choose(
      equal(part, whole / tiling.stepsPerSplit),
      [&] { return step(whole, true, values); }, [&] { return values; });
}

void ReductionEmitter::bindResults(Evaluation &evaluation,
                                   ArrayRef<Term> terms) {
  for (const auto &[result, values] : results)
    evaluation.bind(result, llvm::map_to_vector(terms, [&](const Term &term) {
                      return values[term.row];
                    }));
}

/// Emits what is the same for all of a row's terms, which a sweep then finds
/// done. LLVM cannot hoist a load from under a guard, or past a store.
void ReductionEmitter::hoist(
    Operation *op, function_ref<Indices(const Point &, int64_t)> pointAt) {
  if (tiling.stepsPerSplit == 1 || isa<ScatterOp>(op))
    return;
  Block &body = op->getRegion(0).front();
  SmallVector<Point> points;
  for (const Point &row : rows)
    points.push_back({pointAt(row, 0), row.guard});
  Evaluation evaluation = evaluate(body, points);
  for (const auto &[result, values] : results)
    evaluation.bind(result, values);
  llvm::DenseSet<Value> varying;
  for (auto [axis, first, last] :
       llvm::zip_equal(body.getArguments(), points[0].indices,
                       pointAt(rows[0], numTerms - 1)))
    if (first != last)
      varying.insert(axis);
  for (Operation &inner : body) {
    if (llvm::any_of(inner.getOperands(),
                     [&](Value input) { return varying.contains(input); }))
      varying.insert_range(inner.getResults());
    else if (inner.getNumResults() == 1)
      evaluation.values(inner.getResult(0));
  }
}

/// Computes and stores the elements that these terms read.
Values ReductionEmitter::produce(const Producer &producer,
                                 SmallVector<Point> points) {
  MapOp map = producer.map;
  for (Point &point : points)
    point.indices = pointOf(producer, point.indices);
  Evaluation evaluation = evaluate(*map.getBody(), points);
  write(map, evaluation);
  return evaluation.yielded();
}

/// Where the rows' length varies, no vector past their ends is read.
void ReductionEmitter::skipDeadTerms(ReduceOp reduce,
                                     MutableArrayRef<Point> points) {
  SmallVector<Value> masks;
  for (auto [term, combiner] : llvm::zip_equal(
           yieldedBy(*reduce.getBody()), combinersOf(reduce.getCombiners())))
    masks.push_back(MaskedTerm::of(term, combiner).condition);
  if (parts.producer || !masks[0] || !llvm::all_equal(masks))
    return;
  Values live =
      anyInEachRun(*this, evaluate(*reduce.getBody(), points).values(masks[0]),
                   pointsInVector());
  for (auto [point, each] : llvm::zip_equal(points, live))
    point.guard = both(point.guard, each);
}

/// If `term` is a chain of multiply-adds that starts at 0, gives the same chain
/// from `sum`, which needs no register of its own. Otherwise gives null.
Value ReductionEmitter::continueSum(Value term, Value sum) {
  auto last = term.getDefiningOp<math::FmaOp>();
  if (!last)
    return {};
  Value before = matchPattern(last.getC(), m_AnyZeroFloat())
                     ? sum
                     : continueSum(last.getC(), sum);
  return before ? make<math::FmaOp>(last.getA(), last.getB(), before) : Value();
}

Values ReductionEmitter::accumulate(ArrayRef<Combiner> combiners,
                                    ValueRange sums, ValueRange terms) {
  Values continued;
  for (auto [combiner, sum, term] : llvm::zip_equal(combiners, sums, terms))
    continued.push_back(combiner == Combiner::Add ? continueSum(term, sum)
                                                  : Value());
  return llvm::is_contained(continued, Value())
             ? combine(combiners, sums, terms)
             : continued;
}

/// Gives the results of the thread's first row, then of its second, and so on.
Values ReductionEmitter::reduceLocally(ReduceOp reduce) {
  SmallVector<Combiner> combiners = combinersOf(reduce.getCombiners());
  Values identity = identities(combiners, reduce.getResultTypes()), inits;
  for (size_t i = 0; i < rows.size(); ++i)
    inits.append(identity);
  auto termAt = [&](const Point &row, int64_t position) {
    Indices point = row.indices;
    point.append(delinearize(position, reduce.getInner()));
    return point;
  };
  if (parts.producer)
    hoist(parts.producer->map, [&](const Point &row, int64_t position) {
      return pointOf(*parts.producer, termAt(row, position));
    });
  hoist(reduce, termAt);
  // A total that has grown rounds away most of a term, and often in one
  // direction. So in a long chain each step's terms are summed apart first.
  constexpr int64_t kLongestChain = 1024;
  bool sumsApart =
      llvm::all_equal(combiners) && combiners[0] == Combiner::Add &&
      isa<FloatType>(identity[0].getType()) &&
      tiling.stepsPerSplit * tiling.termsPerStep / tiling.lanes > kLongestChain;
  bool findsPlace = llvm::is_contained(combiners, Combiner::Arg);
  return sweep(inits, [&](ArrayRef<Term> terms, ValueRange carried) {
    SmallVector<Point> points;
    for (const Term &term : terms) {
      Point &point = points.emplace_back(rows[term.row]);
      point.indices.append(delinearize(term.position, reduce.getInner()));
      point.guard = both(point.guard, term.guard);
    }
    skipDeadTerms(reduce, points);
    Evaluation evaluation = evaluate(*reduce.getBody(), points);
    bindResults(evaluation, terms);
    evaluation.prefetch();
    if (parts.producer)
      evaluation.bind(parts.producer->map, produce(*parts.producer, points));
    SmallVector<Values> yields;
    for (size_t i = 0; i < combiners.size(); ++i)
      yields.push_back(evaluation.yielded(i));
    Values sums = sumsApart ? inits : Values(carried);
    auto sumsOf = [&](size_t row) {
      return MutableArrayRef(sums).slice(row * yields.size(), yields.size());
    };
    SmallVector<SmallVector<Values>> rivals(findsPlace ? rows.size() : 0);
    for (auto [i, term] : llvm::enumerate(terms)) {
      Values next;
      for (auto [values, none] : llvm::zip_equal(yields, identity))
        next.push_back(select(term.guard, values[i], none));
      if (findsPlace)
        rivals[term.row].push_back(next);
      else
        llvm::copy(accumulate(combiners, sumsOf(term.row), next),
                   sumsOf(term.row).begin());
    }
    for (auto [row, own] : llvm::enumerate(rivals)) {
      own.emplace_back(sumsOf(row));
      llvm::copy(combine(combiners, own), sumsOf(row).begin());
    }
    if (sumsApart)
      for (auto [sum, before] : llvm::zip_equal(sums, carried))
        sum = combine(Combiner::Add, before, sum);
    return sums;
  });
}

Values ReductionEmitter::reduceLanes(ReduceOp reduce, ValueRange values) {
  SmallVector<Attribute> list;
  for (size_t i = 0; i < rows.size(); ++i)
    llvm::append_range(list, reduce.getCombiners());
  ArrayAttr combiners = builder.getArrayAttr(list);
  int64_t stride = tiling.columns ? tiling.threads / tiling.lanes : 1;
  if (tiling.lanes > 1)
    values = emit<kbt::BlockReduceOp>(values.getTypes(), combiners, values,
                                      tiling.lanes, stride)
                 .getResults();
  if (tiling.isClustered)
    values = emit<kbt::ClusterReduceOp>(values.getTypes(), combiners, values,
                                        tiling.lanes, stride)
                 .getResults();
  return values;
}

void ReductionEmitter::keep(ReduceOp reduce, ValueRange values) {
  for (auto [i, value] : llvm::enumerate(values))
    results[reduce.getResult(i % reduce.getNumResults())].push_back(value);
  if (MapOp neighbours = neighboursOf(reduce))
    for (size_t i = 0; i < values.size(); ++i)
      results[neighbours].push_back(values[i ^ 1]);
}

void ReductionEmitter::mergeSplits(ReduceOp reduce, ValueRange values) {
  size_t count = reduce.getNumResults();
  int64_t pitch = tiling.rowBlocks * tiling.rowsPerBlock;
  tile::Merge merge(*this, reduce.getResultTypes(), tiling.split * pitch);
  auto placesOf = [&](const Index &which, Value guard) {
    SmallVector<Place> places;
    for (size_t row = 0; row < rows.size(); ++row)
      places.push_back({which * pitch + firstRow + row, guard});
    return places;
  };
  for (size_t result = 0; result < count; ++result) {
    Values own;
    for (size_t row = 0; row < rows.size(); ++row)
      own.push_back(values[row * count + result]);
    merge.publish(result, own, placesOf(part, equal(myLane, 0)));
  }
  merge.arrive(rowBlock, tiling.rowBlocks);
  SmallVector<Combiner> combiners;
  for (size_t i = 0; i < rows.size(); ++i)
    combiners.append(combinersOf(reduce.getCombiners()));
  auto fetch = [&](const Index &from) {
    Values next(values.size());
    for (size_t result = 0; result < count; ++result)
      for (auto [row, value] :
           llvm::enumerate(merge.fetchAll(result, placesOf(from, {}))))
        next[row * count + result] = value;
    return next;
  };
  when(merge.isLastOf(tiling.split), [&] {
    Values merged = tile::foldParts(
        *this, {myLane, tiling.split, tiling.lanes, tiling.partsInTrip(count)},
        identities(combiners, values.getTypes()), fetch,
        [&](ValueRange a, ValueRange b) { return combine(combiners, a, b); });
    keep(reduce, reduceLanes(reduce, merged));
    writeResults();
  });
}

Evaluation ReductionEmitter::startConsumer(const Consumer &consumer,
                                           ArrayRef<Term> terms) {
  SmallVector<Point> points;
  for (const Term &term : terms)
    points.push_back(
        {consumer.attachment.point(rows[term.row].indices, term.position),
         both(rows[term.row].guard, term.guard)});
  if (consumer.attachment.fanOut() > 1)
    skipDead(*this, consumer.op->getResult(0), points, pointsInVector());
  return evaluate(consumer.op->getRegion(0).front(), points);
}

/// Loads what the maps at the end read, such as a norm's weights, so that it
/// arrives with the terms. They then find it done.
void ReductionEmitter::readForConsumers() {
  for (const Consumer &consumer : parts.consumers) {
    if (!isa<MapOp>(consumer.op))
      continue;
    if (consumer.attachment.fanOut() == 1)
      startConsumer(consumer, oneTermOfEachRow()).prefetch();
    else if (tiling.keepsTerms)
      sweep({}, [&](ArrayRef<Term> terms, ValueRange) {
        startConsumer(consumer, terms).prefetch();
        return Values();
      });
  }
}

void ReductionEmitter::writeConsumer(const Consumer &consumer,
                                     ArrayRef<Term> terms) {
  Evaluation evaluation = startConsumer(consumer, terms);
  bindResults(evaluation, terms);
  write(consumer.op, evaluation);
}

void ReductionEmitter::writeResults() {
  when(both(equal(myLane, 0), tiling.isClustered ? equal(part, 0) : Value()),
       [&] {
         for (const auto &[result, values] : results)
           write(result, rows, values);
         for (const Consumer &consumer : parts.consumers)
           if (consumer.attachment.fanOut() == 1)
             writeConsumer(consumer, oneTermOfEachRow());
       });
  for (const Consumer &consumer : parts.consumers) {
    if (consumer.attachment.fanOut() == 1)
      continue;
    hoist(consumer.op, [&](const Point &row, int64_t position) {
      return consumer.attachment.point(row.indices, position);
    });
    sweep({}, [&](ArrayRef<Term> terms, ValueRange) {
      writeConsumer(consumer, terms);
      return Values();
    });
  }
}

void ReductionEmitter::reduceRows() {
  if (tiling.readsEarly)
    readForConsumers();
  for (Operation *anchor : parts.anchors) {
    auto reduce = cast<ReduceOp>(anchor);
    loc = reduce.getLoc();
    Values values = reduceLocally(reduce);
    // The block that ends the row would otherwise wait for these last of all.
    if (tiling.merges())
      readForConsumers();
    values = reduceLanes(reduce, values);
    if (tiling.merges())
      mergeSplits(reduce, values);
    else
      keep(reduce, values);
  }
  if (!tiling.merges())
    writeResults();
}

void ReductionEmitter::run() {
  when(mayBeLive(*this, order.asWalked(extentsOf(parts)),
                 rowBlock * tiling.rowsPerBlock, tiling.rowsPerBlock),
       [&] { reduceRows(); });
  finish();
}

void reduction::emitReduction(KernelOp kernel, func::FuncOp function,
                              const Tiling &tiling) {
  ReductionEmitter(kernel, function, tiling).run();
}
