// The reduction schedule: rows, columns and whole tensors.
//
// A row is one point of the outer domain, and `lanes` threads share its terms.
// Along `rows`, neighbouring threads and a thread's vector take neighbouring
// terms; along `columns` they take neighbouring rows. A thread takes `items`
// vectors a step. Where one step covers the row, later reductions and maps over
// it find its elements still in registers.
//
// Where the vector does not divide a row, rows start anywhere in memory. The
// vectors then start at each row's first aligned term, and the few terms before
// and after them go singly, in the last step.
//
// With `split`, that many blocks share a row. Each stores its partial results,
// and the last to arrive combines them in a fixed order.

#include "Common.h"

#include <cmath>

using namespace mlir;
using namespace kb;

static bool realignsRows(ReduceOp reduce) {
  int64_t terms = product(reduce.getInner());
  return terms >= 64 && reduce.getInner().back() == terms;
}

namespace {
/// A config, and the sizes that follow from it.
struct Tiling {
  bool columns;
  int64_t threads, lanes, vector, items, split;
  int64_t rowsPerThread, rowsPerBlock, rowBlocks;
  int64_t termsPerStep, steps, stepsPerSplit;

  Tiling(const Config &config, int64_t rows, int64_t terms)
      : columns(config[0]), threads(config[1]), lanes(config[2]),
        vector(config[3]), items(config[4]), split(config[5]),
        rowsPerThread(columns ? vector : 1),
        rowsPerBlock(threads / lanes * rowsPerThread),
        rowBlocks(ceilDiv(rows, rowsPerBlock)),
        termsPerStep(lanes * items * (columns ? 1 : vector)),
        steps(ceilDiv(terms, termsPerStep)),
        stepsPerSplit(ceilDiv(steps, split)) {}
};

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
  Values sweep(ValueRange inits, StepBody body);
  void bindResults(Evaluation &evaluation, ArrayRef<Term> terms);
  void hoist(Operation *op,
             function_ref<Indices(const Point &, int64_t)> pointAt);
  Values reduceLocally(ReduceOp reduce);
  Values reduceLanes(ReduceOp reduce, ValueRange values);
  void mergeSplits(ReduceOp reduce, ValueRange values);
  void keep(ReduceOp reduce, ValueRange values);
  void writeConsumer(const Consumer &consumer, ArrayRef<Term> terms);
  void writeResults();

  Tiling tiling;
  int64_t numTerms;
  Index myLane, rowBlock, part, firstRow;
  SmallVector<Point> rows;
  /// The address of the row's first term, if vectors must be aligned anew.
  std::optional<Index> raggedStart;
  /// For each finished result, its value in each of the thread's rows.
  llvm::MapVector<Value, Values> results;
};

ReductionEmitter::ReductionEmitter(KernelOp kernel, func::FuncOp function,
                                   const Tiling &tiling)
    : KernelEmitter(kernel, function), tiling(tiling) {
  auto first = cast<ReduceOp>(parts.anchors[0]);
  numTerms = product(first.getInner());
  int64_t groups = tiling.threads / tiling.lanes;
  myLane = tiling.columns ? thread / groups : thread % tiling.lanes;
  Index group = tiling.columns ? thread % groups : thread / tiling.lanes;
  rowBlock = block % tiling.rowBlocks;
  part = block / tiling.rowBlocks;
  firstRow = rowBlock * tiling.rowsPerBlock + group * tiling.rowsPerThread;
  for (int64_t i = 0; i < tiling.rowsPerThread; ++i)
    rows.push_back({delinearize(firstRow + i, first.getDomain()),
                    less(firstRow + i, product(first.getDomain()))});
  raggedStart = findRaggedStart(first);
}

std::optional<Index> ReductionEmitter::findRaggedStart(ReduceOp reduce) const {
  if (tiling.columns || numTerms % tiling.vector == 0 || !realignsRows(reduce))
    return std::nullopt;
  Indices point = rows[0].indices;
  point.append(reduce.getInner().size(), 0);
  for (ReadOp read : readsOf(reduce))
    if (Index start = addressAt(read, point);
        strideAlong(read, point.size() - 1) == 1 &&
        !start.isMultipleOf(tiling.vector))
      return start;
  return std::nullopt;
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
        terms.push_back({row, position + skipped, guard});
    }
    for (int64_t i = covered; ragged && i < numTerms; i += tiling.lanes)
      terms.push_back({0, (*raggedStart * -1 % width + myLane + i) % numTerms,
                       less(myLane + i, numTerms)});
    return body(terms, carried);
  };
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

/// Gives the results of the thread's first row, then of its second, and so on.
Values ReductionEmitter::reduceLocally(ReduceOp reduce) {
  SmallVector<Combiner> combiners = combinersOf(reduce.getCombiners());
  Values identity = identities(combiners, reduce.getResultTypes()), inits;
  for (size_t i = 0; i < rows.size(); ++i)
    inits.append(identity);
  hoist(reduce, [&](const Point &row, int64_t position) {
    Indices point = row.indices;
    point.append(delinearize(position, reduce.getInner()));
    return point;
  });
  return sweep(inits, [&](ArrayRef<Term> terms, ValueRange carried) {
    SmallVector<Point> points;
    for (const Term &term : terms) {
      Point &point = points.emplace_back(rows[term.row]);
      point.indices.append(delinearize(term.position, reduce.getInner()));
      point.guard = both(point.guard, term.guard);
    }
    Evaluation evaluation = evaluate(*reduce.getBody(), points);
    bindResults(evaluation, terms);
    evaluation.prefetch();
    SmallVector<Values> yields;
    for (size_t i = 0; i < combiners.size(); ++i)
      yields.push_back(evaluation.yielded(i));
    Values sums = carried;
    for (auto [i, term] : llvm::enumerate(terms)) {
      Values next;
      for (auto [values, none] : llvm::zip_equal(yields, identity))
        next.push_back(select(term.guard, values[i], none));
      auto own =
          MutableArrayRef(sums).slice(term.row * next.size(), next.size());
      llvm::copy(combine(combiners, own, next), own.begin());
    }
    return sums;
  });
}

Values ReductionEmitter::reduceLanes(ReduceOp reduce, ValueRange values) {
  if (tiling.lanes == 1)
    return values;
  SmallVector<Attribute> combiners;
  for (size_t i = 0; i < rows.size(); ++i)
    llvm::append_range(combiners, reduce.getCombiners());
  return emit<kbt::BlockReduceOp>(
             values.getTypes(), builder.getArrayAttr(combiners), values,
             tiling.lanes, tiling.columns ? tiling.threads / tiling.lanes : 1)
      .getResults();
}

void ReductionEmitter::keep(ReduceOp reduce, ValueRange values) {
  for (auto [i, value] : llvm::enumerate(values))
    results[reduce.getResult(i % reduce.getNumResults())].push_back(value);
}

void ReductionEmitter::mergeSplits(ReduceOp reduce, ValueRange values) {
  size_t count = reduce.getNumResults();
  int64_t pitch = tiling.rowBlocks * tiling.rowsPerBlock;
  Values partials;
  for (Type type : reduce.getResultTypes())
    partials.push_back(scratch(storageTypeOf(type), tiling.split * pitch));
  for (auto [i, value] : llvm::enumerate(values))
    store(toStorage(value), partials[i % count],
          {part * pitch + firstRow + i / count, equal(myLane, 0)});
  Value arrivals = emit<kbt::ArriveOp>(value(rowBlock), tiling.rowBlocks, true);
  Value place = make<arith::RemUIOp>(arrivals, i64(tiling.split));
  when(make<arith::CmpIOp>(arith::CmpIPredicate::eq, place,
                           i64(tiling.split - 1)),
       [&] {
         SmallVector<Combiner> combiners;
         for (size_t i = 0; i < rows.size(); ++i)
           combiners.append(combinersOf(reduce.getCombiners()));
         Values merged =
             loop(myLane, tiling.split, tiling.lanes,
                  identities(combiners, values.getTypes()),
                  [&](const Index &from, ValueRange carried) {
                    Values next;
                    for (auto [i, value] : llvm::enumerate(values)) {
                      next.push_back(
                          load(partials[i % count],
                               {from * pitch + firstRow + i / count, {}}, {},
                               /*coherent=*/true));
                      if (next.back().getType() != value.getType())
                        next.back() =
                            make<arith::TruncIOp>(value.getType(), next.back());
                    }
                    return combine(combiners, carried, next);
                  });
         keep(reduce, reduceLanes(reduce, merged));
         writeResults();
       });
}

void ReductionEmitter::writeConsumer(const Consumer &consumer,
                                     ArrayRef<Term> terms) {
  SmallVector<Point> points;
  for (const Term &term : terms)
    points.push_back(
        {consumer.attachment.point(rows[term.row].indices, term.position),
         both(rows[term.row].guard, term.guard)});
  Evaluation evaluation = evaluate(consumer.op->getRegion(0).front(), points);
  bindResults(evaluation, terms);
  write(consumer.op, evaluation);
}

void ReductionEmitter::writeResults() {
  when(equal(myLane, 0), [&] {
    for (const auto &[result, values] : results)
      write(result, rows, values);
    SmallVector<Term> once;
    for (size_t row = 0; row < rows.size(); ++row)
      once.push_back({row, 0, {}});
    for (const Consumer &consumer : parts.consumers)
      if (consumer.attachment.fanOut() == 1)
        writeConsumer(consumer, once);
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

void ReductionEmitter::run() {
  for (Operation *anchor : parts.anchors) {
    auto reduce = cast<ReduceOp>(anchor);
    loc = reduce.getLoc();
    Values values = reduceLanes(reduce, reduceLocally(reduce));
    if (tiling.split > 1)
      mergeSplits(reduce, values);
    else
      keep(reduce, values);
  }
  if (tiling.split == 1)
    writeResults();
  finish();
}

class Reduction : public Schedule {
public:
  Reduction(const KernelParts &parts, const Target &target);

  StringRef schedule() const override { return "reduction"; }
  int version() const override { return 1; }
  const char *whyIllegal(const Config &config) const override;
  double estimateUs(const Config &config) const override;

  std::vector<double> features() const override {
    return {std::log2(rows), std::log2(terms), static_cast<double>(passes),
            std::log2(body[0].memoryCycles(1) + 1),
            std::log2(body[1].memoryCycles(1) + 1)};
  }

  Grid grid(const Config &config) const override {
    Tiling tiling(config, rows, terms);
    return {tiling.rowBlocks * tiling.split, tiling.threads};
  }

  void emit(KernelOp kernel, const Config &config,
            func::FuncOp function) const override {
    ReductionEmitter(kernel, function, Tiling(config, rows, terms)).run();
  }

private:
  void forEachCandidate(const Values &values, Visitor visit) const override;
  /// For estimates: without the terms that go singly.
  Tiling tilingOfVectors(const Config &config) const;

  Target target;
  int64_t rows, terms, numResults = 0;
  /// How often a row is walked: by each reduction, and each map over it.
  int64_t passes = 0;
  double bytes;
  bool realigns;
  /// Along rows, and along columns.
  std::array<BodyCost, 2> body;
};

Reduction::Reduction(const KernelParts &parts, const Target &target)
    : target(target) {
  auto first = cast<ReduceOp>(parts.anchors[0]);
  rows = product(first.getDomain());
  terms = product(first.getInner());
  realigns = realignsRows(first);
  bytes = trafficOf(first->getParentOfType<KernelOp>());
  for (bool columns : {false, true}) {
    // The first row or term is aligned even where the others are not.
    int64_t anyRow = rows > 1 && !realigns, anyTerm = terms > 1;
    auto rowAt = [&](const Index &at) {
      return delinearize(columns ? at : anyRow, first.getDomain());
    };
    passes = 0;
    for (Operation *anchor : parts.anchors) {
      ++passes;
      numResults = std::max<int64_t>(numResults, anchor->getNumResults());
      body[columns].addReads(anchor, [&](const Index &at) {
        Indices point = rowAt(at);
        point.append(delinearize(columns ? anyTerm : at, first.getInner()));
        return point;
      });
    }
    for (const Consumer &consumer : parts.consumers) {
      if (consumer.attachment.fanOut() == 1)
        continue;
      ++passes;
      auto pointAt = [&](const Index &at) {
        return consumer.attachment.point(rowAt(at), columns ? anyTerm : at);
      };
      body[columns].addReads(consumer.op, pointAt);
      body[columns].addWrite(consumer.op->getResult(0), pointAt);
    }
  }
  int64_t widest = std::max(body[0].widestVector(), body[1].widestVector());
  knobList = {choiceKnob("along", {"rows", "columns"},
                         rows > 1 ? std::vector{0, 1} : std::vector{0},
                         "what neighbouring threads take"),
              sizeKnob("threads", powersOfTwo(32, rows * terms, 1024),
                       "threads in a block"),
              sizeKnob("lanes", powersOfTwo(1, terms, 1024),
                       "threads that share a row"),
              sizeKnob("vector", powersOfTwo(1, widest, 16),
                       "neighbouring elements that a thread takes together"),
              sizeKnob("items", {1, 2, 3, 4, 6, 8, 12, 16},
                       "vectors for a thread in a step"),
              sizeKnob("split",
                       powersOfTwo(1, passes == 1 ? terms / 256 : 1, 2048),
                       "blocks that share a row")};
}

const char *Reduction::whyIllegal(const Config &config) const {
  if (const char *why = whyIllegalThreads(config[1]))
    return why;
  if (!llvm::all_of(ArrayRef(config).slice(1, 3), llvm::isPowerOf2_32) ||
      config[2] > config[1] || config[3] > 16)
    return "threads, lanes and vector must be powers of two, with lanes up to "
           "threads and vector up to 16";
  if (config[4] < 1 || config[3] * config[4] > 128 || config[5] < 1)
    return "a step must have from 1 to 128 elements, and split be at least 1";
  Tiling tiling(config, rows, terms);
  if (tiling.split > 1 && passes > 1)
    return "a row that is walked twice cannot be split";
  if (tiling.threads * tiling.rowsPerThread * numResults * passes * 8 > 65536)
    return "the partial results do not fit in shared memory";
  if (tiling.rowBlocks * tiling.split > INT32_MAX)
    return "the grid has too many blocks";
  return nullptr;
}

Tiling Reduction::tilingOfVectors(const Config &config) const {
  int64_t width = config[3];
  bool isRagged = realigns && config[0] == 0 && terms % width != 0;
  return Tiling(config, rows,
                isRagged ? (terms - (width - 1)) / width * width : terms);
}

void Reduction::forEachCandidate(const Values &values, Visitor visit) const {
  KnobSpace::forEachCandidate(values, [&](const Config &config) {
    if (whyIllegal(config))
      return;
    Tiling tiling = tilingOfVectors(config);
    bool idleThreads = tiling.rowsPerBlock >= 2 * rows && tiling.threads > 32;
    bool idleTerms =
        tiling.termsPerStep * 2 > terms * 3 && tiling.termsPerStep > 1;
    bool oddItems = !llvm::isPowerOf2_64(tiling.items) && tiling.steps > 1;
    bool idleSplit = tiling.split > 1 &&
                     (tiling.split > tiling.steps ||
                      tiling.rowBlocks * tiling.split > 32 * target.numSms);
    if (!idleThreads && !idleTerms && !oddItems && !idleSplit &&
        tiling.vector <= body[tiling.columns].widestVector())
      visit(config);
  });
}

double Reduction::estimateUs(const Config &config) const {
  Tiling tiling = tilingOfVectors(config);
  const BodyCost &walk = body[tiling.columns];
  auto steps = static_cast<double>(tiling.stepsPerSplit);
  auto vectors = steps * static_cast<double>(tiling.items);
  bool inRegisters = tiling.steps == 1;
  StreamCost cost{bytes, tiling.rowBlocks * tiling.split, tiling.threads};
  int64_t elements = tiling.items * tiling.vector;
  cost.registers = std::min<int64_t>(255, passes > 1 ? 28 + elements * 3 / 2
                                                     : 20 + elements);
  cost.rounds =
      steps * (inRegisters ? 1 : static_cast<double>(passes)) +
      (tiling.lanes > 32 ? 0.15 * static_cast<double>(passes) : 0) +
      (tiling.split > 1 ? 2 + 0.5 * static_cast<double>(
                                        ceilDiv(tiling.split, tiling.lanes) - 1)
                        : 0);
  cost.instructions = 20 +
                      vectors * (walk.instructions(tiling.vector) +
                                 static_cast<double>(tiling.vector)) +
                      4 * std::log2(tiling.lanes) *
                          static_cast<double>(passes * tiling.rowsPerThread);
  // A warp whose run of neighbours is short touches a line for each run.
  int64_t run = std::min<int64_t>(
      32, tiling.columns ? tiling.threads / tiling.lanes : tiling.lanes);
  double runBytes =
      static_cast<double>(run * tiling.vector) * walk.bytes() /
      static_cast<double>(std::max<size_t>(walk.accesses.size(), 1));
  cost.memoryCycles =
      vectors * std::max(walk.memoryCycles(tiling.vector),
                         static_cast<double>(ceilDiv(32, run) * passes));
  if (tiling.columns && runBytes < 64 && tiling.rowBlocks > 1)
    cost.bytes *= 64 / std::max(runBytes, 8.0);
  if (!inRegisters && passes > 1)
    cost.bytes *= 1.3;
  // Later passes find loads, and some of their arithmetic, done already.
  if (inRegisters && passes > 1) {
    cost.instructions *= 0.75;
    cost.memoryCycles *= 0.75;
  }
  double spills = cost.registers * tiling.threads > 65536 ? 3 : 1;
  return spills * cost.estimateUs(target);
}
} // namespace

std::unique_ptr<Schedule> kb::reductionSchedule(const KernelParts &parts,
                                                const Target &target) {
  return std::make_unique<Reduction>(parts, target);
}
