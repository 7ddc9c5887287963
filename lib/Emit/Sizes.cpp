#include "kb/Emit/Sizes.h"

using namespace mlir;
using namespace kb;

Index kb::multiplyAtRunTime(Emitter &out, const Index &a, const Index &b) {
  if (a.isConstant() || b.isConstant())
    return a.isConstant() ? b * a.constant() : a * b.constant();
  Interval one = a.range() * b.range().min, other = a.range() * b.range().max;
  int64_t least = std::min(one.min, other.min),
          most = std::max(one.max, other.max);
  Type wide = out.builder.getI64Type();
  Value product =
      out.make<arith::MulIOp>(out.toInteger(a, wide), out.toInteger(b, wide));
  least = std::min<int64_t>(least, 0);
  return out.asIndex(out.make<arith::SubIOp>(product, out.i64(least)),
                     most - least + 1) +
         least;
}

std::pair<Index, Index> kb::divideAtRunTime(Emitter &out, const Index &dividend,
                                            const Index &divisor) {
  Index by = out.max(divisor, 1);
  if (by.isConstant())
    return {dividend / by.constant(), dividend % by.constant()};
  int64_t most = std::max<int64_t>(dividend.range().max, 0);
  Type type = out.builder.getIntegerType(
      std::max(most, by.range().max) <= INT32_MAX ? 32 : 64);
  Value a = out.toInteger(dividend, type), b = out.toInteger(by, type);
  return {out.asIndex(out.make<arith::DivUIOp>(a, b),
                      most / std::max<int64_t>(by.range().min, 1) + 1),
          out.asIndex(out.make<arith::RemUIOp>(a, b), by.range().max)};
}

Index kb::emitFormula(Emitter &out, const Formula &formula, SizeRanges sizes) {
  Index sum;
  for (const Formula::Term &term : formula.terms) {
    Index value = 1;
    for (unsigned number : term.sizes) {
      const SizeRange &size = sizes[number];
      value = multiplyAtRunTime(
          out, value,
          out.index(out.make<SizeOp>(out.builder.getIndexType(), number,
                                     size.low, size.high, size.multiple)));
    }
    sum = sum + value * term.factor;
  }
  return sum;
}

Index kb::emitFormula(Emitter &out, const Formula &formula) {
  return emitFormula(out, formula,
                     llvm::cantFail(sizeRangesOf(
                         out.builder.getInsertionBlock()->getParentOp())));
}

Value kb::isLive(Emitter &out, ArrayRef<Extent> extents,
                 const Index &position) {
  Value all;
  for (const Extent &extent : extents)
    all = out.both(
        all, out.less(extent.digitOf(position), emitFormula(out, extent.size)));
  return all;
}

Value kb::mayBeLive(Emitter &out, ArrayRef<Extent> extents, const Index &first,
                    int64_t count) {
  Value all;
  for (const Extent &extent : extents) {
    // Along the points a digit only rises, unless it starts again.
    int64_t span = extent.stride * extent.bound;
    Value any = out.make<arith::OrIOp>(isLive(out, extent, first),
                                       out.less(span, first % span + count));
    all = out.both(all, any);
  }
  return all;
}

Values kb::anyInEachRun(Emitter &out, ArrayRef<Value> conditions,
                        int64_t length) {
  Values all;
  while (!conditions.empty()) {
    ArrayRef<Value> run = conditions.take_front(length);
    Value any = out.boolean(false);
    for (Value each : llvm::SetVector<Value>(run.begin(), run.end()))
      any = out.make<arith::OrIOp>(each, any);
    all.append(run.size(), any);
    conditions = conditions.drop_front(run.size());
  }
  return all;
}

Value kb::skipDead(Emitter &out, Value result, MutableArrayRef<Point> points,
                   int64_t width) {
  SmallVector<Extent, 2> extents = extentsOf(result);
  if (extents.empty() || points.empty())
    return {};
  Values live;
  for (const Point &point : points)
    live.push_back(
        isLive(out, extents,
               linearize(point.indices, domainOf(result.getDefiningOp()))));
  live = anyInEachRun(out, live, width);
  for (auto [point, each] : llvm::zip_equal(points, live))
    point.guard = out.both(point.guard, each);
  return anyInEachRun(out, live, std::ssize(live))[0];
}

Value kb::zeroUnless(Emitter &out, Value condition, Value element) {
  Type type = element.getType();
  if (auto widen = element.getDefiningOp<arith::ExtFOp>())
    return out.make<arith::ExtFOp>(type,
                                   zeroUnless(out, condition, widen.getIn()));
  auto read = element.getDefiningOp<ReadOp>();
  if (!read || Emitter::isTrue(condition) ||
      (read.getOther() && read.getOther() != out.zero(type)))
    return out.select(condition, element, out.zero(type));
  return out.make<ReadOp>(type, read.getSource(), read.getIndices(),
                          out.both(read.getGuard(), condition), out.zero(type));
}
