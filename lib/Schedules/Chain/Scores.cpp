#include "Scores.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <cfloat>
#include <numbers>

using namespace mlir;
using namespace kb;
using namespace kb::chain;

template <typename Sums, typename Visit>
static void forEachList(Sums &sums, Visit visit) {
  visit(sums.maximum);
  llvm::for_each(sums.reductions, visit);
  for (auto &product : sums.products)
    visit(product.values);
  llvm::for_each(sums.weights, visit);
}

Values RunningSums::flattened() const {
  Values all;
  forEachList(*this, [&](const Values &list) { all.append(list); });
  return all;
}

RunningSums RunningSums::with(ValueRange values) const {
  RunningSums other = *this;
  forEachList(other, [&](Values &list) {
    list = values.take_front(list.size());
    values = values.drop_front(list.size());
  });
  return other;
}

static Value f32(Emitter &out, double number) {
  return out.real(out.builder.getF32Type(), number);
}

static Value finite(Emitter &out, Value maximum) {
  return out.make<arith::MaximumFOp>(maximum, f32(out, -FLT_MAX));
}

static Value powerOfTwo(Emitter &out, Value exponent) {
  return out.make<kbt::ApproximateOp>(kbt::Approximation::Exp2, exponent);
}

Value chain::correctionOf(Emitter &out, const Chain &chain, Value from,
                          Value to) {
  Value drop = out.make<arith::SubFOp>(finite(out, from), finite(out, to));
  return powerOfTwo(out,
                    out.make<arith::MulFOp>(
                        drop, f32(out, chain.scale * std::numbers::log2e)));
}

Scores::Scores(KernelEmitter &out, const ChainShape &shape,
               const Tiling &tiling, const RowTile &tile,
               const FragmentLayout &layout)
    : layout(layout), out(out), chain(*out.parts.chain), shape(shape),
      tiling(tiling), tile(tile) {
  for (auto [which, row, span] : llvm::enumerate(rows, spans)) {
    row = tile.rowAt(layout.ownRow(static_cast<int64_t>(which)));
    span = tile.spanOf(row);
  }
  plain = {out.max(spans[0].first, spans[1].first),
           out.min(spans[0].end, spans[1].end),
           out.both(spans[0].isSolid, spans[1].isSolid)};
}

RunningSums Scores::start() {
  auto identities = [&](Combiner combiner) {
    return Values(2,
                  out.constant(identityOf(combiner, out.builder.getF32Type())));
  };
  RunningSums sums;
  if (chain.maximum)
    sums.maximum = identities(Combiner::Max);
  for (size_t i = 0; i < chain.reductions.size(); ++i)
    sums.reductions.push_back(identities(chain.terms[i].combiner));
  for (const ChainShape::Product &second : shape.seconds) {
    FragmentLayout own = layout;
    own.across = ceilDiv(second.width, 8);
    sums.products.push_back(Fragments::filled(own, f32(out, 0)));
  }
  return sums;
}

SmallVector<Point> Scores::pointsAt(const Step &step) {
  SmallVector<Point> points;
  for (size_t at = 0; at < layout.size(); ++at) {
    Index j = step.first +
              layout.ownColumn(static_cast<int64_t>(layout.ownColumnOf(at)));
    Point &point = points.emplace_back(
        Point{rows[layout.ownRowOf(at)], out.less(j, shape.length)});
    point.indices.append(step.lap);
    point.indices.push_back(j);
  }
  return points;
}

/// Starts on the body that has `value`.
Evaluation Scores::evaluate(Value value, SmallVector<Point> points) {
  Block &body = *value.getParentBlock();
  if (isa<ContractOp>(body.getParentOp()))
    for (Point &point : points)
      point.indices.insert(point.indices.begin() + chain.rows.size(), 0);
  return out.evaluate(body, points);
}

static constexpr size_t kWordBits = 32;

Values Scores::evaluateConditions(ArrayRef<Point> points) {
  Values words;
  for (; !points.empty();
       points = points.drop_front(std::min(points.size(), kWordBits))) {
    Value word = out.i32(0);
    for (auto [bit, each] :
         llvm::enumerate(tile.holdAt(points.take_front(kWordBits))))
      word = out.make<arith::OrIOp>(
          word, out.select(each, out.i32(int64_t(1) << bit), out.i32(0)));
    words.push_back(word);
  }
  return words;
}

void Scores::prepare(const Step &step) {
  SmallVector<Point> points = pointsAt(step);
  if (!Emitter::isTrue(plain.isSolid))
    holds = out.choose(
        plain.isSolid,
        [&] {
          return Values(llvm::divideCeil(points.size(), kWordBits),
                        out.i32(-1));
        },
        [&] { return evaluateConditions(points); });
  if (!tiling.readsEarly || shape.columnReads + shape.pointReads == 0)
    return;
  if (chain.score)
    evaluate(chain.score, points).prefetch();
  for (const ChainTerm &term : chain.terms)
    evaluate(term.value, points).prefetch();
}

/// `values` has a list for each of `identities`, which take the hidden places.
Values Scores::mask(const Step &step, ArrayRef<Point> points, Values values,
                    ValueRange identities) {
  // With no mask, each part of a split has whole steps.
  if (!chain.visible && shape.length % tiling.tileN == 0)
    return values;
  Value isPlain =
      out.both(plain.isSolid,
               out.both(out.less(plain.first, step.first + 1),
                        out.less(step.first + (tiling.tileN - 1), plain.end)));
  auto hide = [&] {
    Values shown(points.size()), masked = values;
    for (auto [at, each] : llvm::enumerate(shown)) {
      if (!holds.empty())
        each = out.make<arith::CmpIOp>(
            arith::CmpIPredicate::ne,
            out.make<arith::AndIOp>(holds[at / kWordBits],
                                    out.i32(int64_t(1) << at % kWordBits)),
            out.i32(0));
      const RowTile::Span &span = spans[layout.ownRowOf(at)];
      const Index &j = points[at].indices.back();
      each = out.both(
          each, out.both(out.less(span.first, j + 1), out.less(j, span.end)));
    }
    for (auto [at, each] : llvm::enumerate(masked))
      each = out.select(shown[at % shown.size()], each,
                        identities[at / shown.size()]);
    return masked;
  };
  return out.choose(isPlain, [&] { return values; }, hide);
}

/// The exponent is one multiply-add, whose addend is the scaled maximum. Its
/// rounding is that of a scaled score, and is shared by the whole row. Only
/// where it could take a power out of range is the maximum subtracted first.
Values Scores::takeExponentials(Fragments scores, RunningSums &sums,
                                Values &correction) {
  constexpr double kLargestAddend = 1 << 20;
  double factor = chain.scale * std::numbers::log2e;
  Values maxima, addends;
  Value areSmall;
  for (auto [maximum, own] :
       llvm::zip_equal(sums.maximum, scores.reduceRows(out, Combiner::Max))) {
    Value risen = out.combine(Combiner::Max, maximum,
                              reduceAcrossLanes(out, Combiner::Max, own));
    correction.push_back(
        correctionOf(out, chain, std::exchange(maximum, risen), risen));
    maxima.push_back(finite(out, risen));
    addends.push_back(
        out.make<arith::MulFOp>(maxima.back(), f32(out, -factor)));
    areSmall =
        out.both(areSmall,
                 out.make<arith::CmpFOp>(arith::CmpFPredicate::OLT,
                                         out.make<math::AbsFOp>(addends.back()),
                                         f32(out, kLargestAddend)));
  }
  Values all = out.choose(
      areSmall,
      [&] {
        return llvm::to_vector(llvm::concat<Value>(scores.values, addends));
      },
      [&] {
        Fragments lowered = scores;
        lowered.combineRows(maxima, [&](Value x, Value maximum) {
          return out.make<arith::SubFOp>(x, maximum);
        });
        lowered.values.append(2, f32(out, 0));
        return lowered.values;
      });
  scores.values = Values(ArrayRef(all).drop_back(2));
  scores.combineRows(ArrayRef(all).take_back(2), [&](Value x, Value addend) {
    return powerOfTwo(out, out.make<math::FmaOp>(x, f32(out, factor), addend));
  });
  return scores.values;
}

Weights Scores::compute(const Step &step, ArrayRef<Fragments> firsts,
                        RunningSums &sums) {
  SmallVector<Point> points = pointsAt(step);
  Values exponentials;
  auto valuesOf = [&](Value value) {
    Evaluation evaluation = evaluate(value, points);
    for (auto [first, own] : llvm::zip_equal(chain.firsts, firsts))
      evaluation.bind(first->getResult(0), own.values);
    if (!exponentials.empty())
      evaluation.bind(chain.exponentials->getResult(0), exponentials);
    evaluation.check();
    return evaluation.values(value);
  };
  Weights weights;
  if (chain.score)
    exponentials =
        takeExponentials({layout, mask(step, points, valuesOf(chain.score),
                                       f32(out, -INFINITY))},
                         sums, weights.correction);

  Values others, identities;
  for (const ChainTerm &term : chain.terms) {
    if (term.isExponential)
      continue;
    others.append(valuesOf(term.value));
    identities.push_back(
        out.constant(identityOf(term.combiner, term.value.getType())));
  }
  if (!others.empty())
    others = mask(step, points, others, identities);
  ArrayRef<Value> rest = others;
  for (auto [which, term] : llvm::enumerate(chain.terms)) {
    Fragments terms{layout, exponentials};
    if (!term.isExponential) {
      terms.values = Values(rest.take_front(layout.size()));
      rest = rest.drop_front(layout.size());
    }
    if (which >= sums.reductions.size()) {
      weights.unrounded.push_back(terms);
      continue;
    }
    for (auto [row, sum, own] : llvm::enumerate(
             sums.reductions[which], terms.reduceRows(out, term.combiner)))
      sum = term.isScaled
                ? out.make<math::FmaOp>(sum, weights.correction[row], own)
                : out.combine(term.combiner, sum, own);
  }
  return weights;
}

void Scores::apply(const Weights &weights, RunningSums &sums, bool empty) {
  sums.weights.clear();
  for (auto [second, term, product, unrounded] : llvm::zip_equal(
           chain.seconds, ArrayRef(chain.terms).take_back(chain.seconds.size()),
           sums.products, weights.unrounded)) {
    if (term.isScaled && !empty)
      product.combineRows(weights.correction, [&](Value sum, Value factor) {
        return out.make<arith::MulFOp>(sum, factor);
      });
    sums.weights.push_back(unrounded.asOperand(
        out, yieldedBy(second->getRegion(0).front())[0].getType()));
  }
}

void Scores::finish(RunningSums &sums) {
  for (auto [reduction, term] : llvm::zip(sums.reductions, chain.terms))
    for (Value &sum : reduction)
      sum = reduceAcrossLanes(out, term.combiner, sum);
}
