#include "Tracer.h"
#include "../Fuse/Inlining.h"

#include "kb/Analysis/Chain.h"
#include "kb/Emit/Sizes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace kb;
using namespace kb::chains;

static Shape withoutOnes(ArrayRef<int64_t> shape) {
  Shape kept(llvm::make_filter_range(shape, [](int64_t n) { return n != 1; }));
  return kept.empty() ? Shape{1} : kept;
}

static Type f32Tensor(Location loc, ArrayRef<int64_t> shape) {
  return RankedTensorType::get(shape, Float32Type::get(loc.getContext()));
}

/// Any axis may be the columns, since views hide which the weights use. The
/// last are the likeliest.
SmallVector<Root, 2> Root::productsOf(ReduceOp reduce) {
  SmallVector<Root, 2> found;
  std::optional<Product> product = Product::match(reduce);
  for (unsigned side = 0; product && side < 2; ++side) {
    if (!StoredOperand::match(product->operands[1 - side]))
      continue;
    llvm::SmallBitVector uses = axesUsedBy(product->operands[side]);
    ArrayRef<int64_t> domain = reduce.getDomain();
    for (unsigned axis = domain.size(); axis-- > 0;)
      if (domain[axis] > 1 && domain[axis] <= kLargestChainWidth &&
          (product->ofTerms || !uses[axis]))
        found.push_back({reduce, product, side, axis});
  }
  return found;
}

Axes Root::axes() const {
  Shape rows(domainOf(reduce));
  if (product)
    rows[columnAxis] = 1;
  return {withoutOnes(rows), withoutOnes(ReduceOp(reduce).getInner())};
}

Block &Tracer::createBody(ArrayRef<Root> all) {
  Shape domain = axes.rows;
  domain.append(axes.stream);
  for (const Root &root : all)
    if (root.product)
      domain.push_back(domainOf(root.reduce)[root.columnAxis]);
  return *addBody(add<MapOp>(f32Tensor(loc, {}), domain).getRegion());
}

Tracer::Tracer(ArrayRef<Root> roots, Axes axes, const OpSet &apart)
    : axes(std::move(axes)), apart(apart), loc(roots[0].reduce->getLoc()),
      body(createBody(roots)), out(&body, loc), algebra(out),
      arguments(out.analysis.get(body.getArguments())),
      row(ArrayRef(arguments).take_front(this->axes.rows.size())),
      point(ArrayRef(arguments).take_front(row.size() +
                                           this->axes.stream.size())),
      roots(roots) {}

Tracer::~Tracer() { members.dropAllReferences(); }

Value Tracer::fail(Operation *culprit) {
  if (!std::exchange(failed, true))
    needsApart = culprit;
  return {};
}

bool Tracer::leadsToProduct(Operation *op) {
  if (!isa_and_nonnull<MapOp, ReduceOp>(op) || apart.contains(op))
    return false;
  if (auto found = leads.find(op); found != leads.end())
    return found->second;
  int64_t rows = product(axes.rows), length = product(axes.stream),
          size = product(domainOf(op));
  bool leadsThere = false;
  auto reduce = dyn_cast<ReduceOp>(op);
  if (reduce && size == rows * length) {
    std::optional<Product> first = Product::match(reduce);
    Shape inner = withoutOnes(reduce.getInner());
    leadsThere = first && !first->mask && inner.size() == 1 && inner[0] > 1 &&
                 inner[0] <= kLargestChainWidth &&
                 llvm::all_of(first->operands, [](Value operand) {
                   return StoredOperand::match(operand).has_value();
                 });
  } else if (reduce ? size == rows && product(reduce.getInner()) == length
                    : size == rows || size == rows * length) {
    leadsThere = op->getRegion(0).getOps<CheckOp>().empty() &&
                 llvm::any_of(inputsOf(op), [&](Value input) {
                   return leadsToProduct(input.getDefiningOp());
                 });
  }
  return leads[op] = leadsThere;
}

static bool readsAny(Value value, function_ref<bool(Operation *)> applies) {
  return llvm::any_of(sliceOf(value), [&](Operation *op) {
    auto read = dyn_cast<ReadOp>(op);
    Operation *source = read ? read.getSource().getDefiningOp() : nullptr;
    return source && applies(source);
  });
}

bool Tracer::needsMembers(Value value) const {
  return readsAny(value,
                  [&](Operation *op) { return op->getBlock() == &members; });
}

bool Tracer::needsSums(Value value) const {
  return readsAny(value, [&](Operation *op) {
    return op->getBlock() == &members && !llvm::is_contained(firsts, op);
  });
}

bool Tracer::sharesExtent(Value condition) {
  extent = extent.value_or(condition);
  return extent == condition;
}

bool Tracer::varies(Value value) const {
  llvm::SmallBitVector uses = axesUsedBy(value);
  return llvm::any_of(llvm::seq(row.size(), point.size()),
                      [&](size_t axis) { return uses[axis]; });
}

/// The same function of `to`, which stands for the first arguments. Null if it
/// depends on anything else.
std::optional<Index> Tracer::transfer(const Index &index,
                                      ArrayRef<Index> to) const {
  Index result = index.constant();
  for (auto [atom, factor] : index.terms()) {
    std::optional<Index> part;
    if (atom->kind == Atom::Kind::Variable) {
      size_t axis = llvm::find(arguments, Index(*atom)) - arguments.begin();
      if (axis < to.size())
        part = to[axis];
    } else if (std::optional<Index> dividend = transfer(atom->dividend, to)) {
      part = atom->kind == Atom::Kind::Quotient ? *dividend / atom->divisor
                                                : *dividend % atom->divisor;
    }
    if (!part)
      return std::nullopt;
    result = result + *part * factor;
  }
  return result;
}

Reader Tracer::reader() {
  return [this](Value tensor, ArrayRef<Point> points) {
    return Values{read(tensor, points[0])};
  };
}

Value Tracer::read(Value tensor, const Point &at) {
  Operation *op = tensor.getDefiningOp();
  auto map = dyn_cast_or_null<MapOp>(op);
  Index position = at.indices.size() == shapeOf(tensor).size()
                       ? linearize(at.indices, shapeOf(tensor)).recombined()
                       : at.indices[0];
  bool isPlain = Emitter::isTrue(at.guard) && !failed;
  for (const auto &[where, value] : known.lookup(tensor))
    if (isPlain && where == position)
      return value;

  Value value;
  if (isPlain && (leadsToProduct(op) || (inlined && inlined->contains(op)))) {
    Indices own = regroup(at.indices, shapeOf(tensor), domainOf(op));
    if (map)
      value = Evaluation(out, *map.getBody(), Point{own, {}}, reader())
                  .yielded()[0];
    else if (product(domainOf(op)) == product(axes.rows))
      value = addReduction(cast<ReduceOp>(op), own);
    else
      value = addFirst(*Product::match(cast<ReduceOp>(op)), own);
  }
  if (!value)
    return map ? readMap(map, at) : tensorReader(out)(tensor, at)[0];
  visited.insert(op);
  known[tensor].emplace_back(position, value);
  if (!map && product(domainOf(op)) == product(axes.rows))
    elements.push_back({tensor, position, value});
  return value;
}

/// Inlines a mask or a bias through all the cheap maps that it is made of, so
/// that its conditions show.
Value Tracer::readMap(MapOp map, const Point &at) {
  constexpr int64_t kBudget = 96;
  if (!isCheap(map) || inlinedCost + costOf(map) > kBudget ||
      Emitter::isFalse(at.guard) || product(map.getDomain()) == 0)
    return tensorReader(out)(map, at)[0];
  inlinedCost += costOf(map);
  Point inner{regroup(at.indices, shapeOf(map), map.getDomain()), at.guard};
  Value element = Evaluation(out, *map.getBody(), inner, reader()).yielded()[0];
  return out.select(at.guard, element, out.zero(element.getType()));
}

Value Tracer::addFirst(const Product &product, const Indices &at) {
  if (isClosed || !llvm::all_of(at, [&](const Index &index) {
        return transfer(index, point).has_value();
      }))
    return {};
  Shape domain = axes.rows;
  domain.append(axes.stream);
  ArrayRef<int64_t> inner = ReduceOp(product.reduce).getInner();
  auto first = add<ContractOp>(f32Tensor(loc, domain), domain,
                               Shape{kb::product(inner)}, false);
  double factor = 1;
  SmallVector<bool, 2> isStreamed;
  for (auto [region, operand] :
       llvm::zip_equal(first->getRegions(), product.operands)) {
    Emitter own(addBody(region), loc);
    Indices to = own.analysis.get(region.getArguments()), old;
    for (const Index &index : at)
      old.push_back(*transfer(index, to));
    old.append(delinearize(to.back(), inner));
    StoredOperand stored = *StoredOperand::match(operand);
    Value element = stored.emit(own, product, old);
    own.emit<YieldOp>(element);
    eraseDeadOps(region.front());
    factor *= stored.scale;
    isStreamed.push_back(varies(element));
  }
  if (isStreamed[0] == isStreamed[1] ||
      yieldedBy(first.getLhs().front())[0].getType() !=
          yieldedBy(first.getRhs().front())[0].getType()) {
    first.erase();
    return {};
  }
  if (isStreamed[0]) {
    Region other;
    other.takeBody(first.getLhs());
    first.getLhs().takeBody(first.getRhs());
    first.getRhs().takeBody(other);
  }
  firsts.push_back(first);
  return algebra.times(readAt(out, first, point), algebra.f32(factor));
}

Value Tracer::simplify(Value value) {
  value = algebra.simplify(value, [&](Value x) { return needsMembers(x); });
  if (!score)
    return value;
  return algebra.rewrite(
      value, Algebra::Replacements(), [&](Operation *op, ValueRange in) {
        auto less = isa<math::ExpOp>(op) ? in[0].getDefiningOp<arith::SubFOp>()
                                         : arith::SubFOp();
        return less && less.getLhs() == scaledScore &&
                       less.getRhs() == scaledMaximum
                   ? exponential
                   : Value();
      });
}

/// The positive factor that `x` ends with, under any masks, and `x` without it.
static std::pair<Value, double> unscale(Emitter &out, Value x) {
  if (auto multiply = x.getDefiningOp<arith::MulFOp>())
    if (std::optional<double> factor = constantOf(multiply.getRhs());
        factor > 1e-6 && factor < 1e6)
      return {multiply.getLhs(), *factor};
  auto select = x.getDefiningOp<arith::SelectOp>();
  for (unsigned side = 1; select && side <= 2; ++side) {
    if (constantOf(select->getOperand(3 - side)) != -INFINITY)
      continue;
    Values operands = select->getOperands();
    auto [inner, factor] = unscale(out, operands[side]);
    operands[side] = inner;
    return {out.select(operands[0], operands[1], operands[2]), factor};
  }
  return {x, 1};
}

/// Null if another maximum runs along already.
Value Tracer::addMaximum(Value term) {
  if (score)
    return term == scaledScore ? scaledMaximum : Value();
  scaledScore = term;
  std::tie(score, scale) = unscale(out, term);
  Shape domain = axes.rows;
  domain.append(axes.stream);
  maximum = readAt(out,
                   add<ReduceOp>(f32Tensor(loc, axes.rows),
                                 combinersAttr(Combiner::Max, loc.getContext()),
                                 axes.rows, axes.stream)
                       .getResult(0),
                   row);
  exponential = readAt(out, add<MapOp>(f32Tensor(loc, domain), domain), point);
  return scaledMaximum = algebra.times(maximum, algebra.f32(scale));
}

/// Null if the term needs a finished reduction, as a factor's `exp(x - max)`
/// does not.
std::optional<Tracer::Split> Tracer::split(Value term, bool hoistsConstants) {
  Value one = algebra.f32(1);
  if (term == exponential) {
    // A row whose maximum is not finite has NaN for exponentials, which the
    // chain's are not.
    Value poison = out.make<arith::SubFOp>(maximum, maximum);
    return Split{one, out.make<arith::AddFOp>(poison, one), true};
  }
  if (!varies(term) &&
      (needsSums(term) || (hoistsConstants && constantOf(term))))
    return Split{one, term};
  Operation *op = term.getDefiningOp();
  if (isa<arith::MulFOp>(op) && (needsSums(term) || hoistsConstants)) {
    std::optional<Split> a = split(op->getOperand(0), hoistsConstants),
                         b = split(op->getOperand(1), hoistsConstants);
    if (!a || !b || (a->isScaled && b->isScaled))
      return std::nullopt;
    return Split{algebra.times(a->core, b->core),
                 algebra.times(a->factor, b->factor),
                 a->isScaled || b->isScaled};
  }
  if (!needsSums(term))
    return Split{term, one};
  if (isa<arith::DivFOp>(op) && !varies(op->getOperand(1))) {
    std::optional<Split> top = split(op->getOperand(0), hoistsConstants);
    if (top)
      top->factor = out.make<arith::DivFOp>(top->factor, op->getOperand(1));
    return top;
  }
  for (unsigned side = 1; isa<arith::SelectOp>(op) && side <= 2; ++side) {
    Values operands = op->getOperands();
    bool isOfRow = !varies(operands[0]);
    if (constantOf(operands[3 - side]) != 0.0 ||
        (!isOfRow && needsSums(operands[0])))
      continue;
    std::optional<Split> kept = split(operands[side], hoistsConstants);
    if (!kept)
      break;
    Value &chosen = isOfRow ? kept->factor : kept->core;
    operands[side] = chosen;
    chosen = out.select(operands[0], operands[1], operands[2]);
    return kept;
  }
  return std::nullopt;
}

/// `x`, if `condition` says that it is minus infinity.
static Value hiddenIn(Value condition) {
  auto compare = condition.getDefiningOp<arith::CmpFOp>();
  return compare && compare.getPredicate() == arith::CmpFPredicate::OEQ &&
                 constantOf(compare.getRhs()) == -INFINITY
             ? compare.getLhs()
             : Value();
}

Value Tracer::addReduction(ReduceOp reduce, const Indices &at) {
  if (isClosed || reduce.getNumResults() != 1 ||
      !llvm::all_of(at,
                    [&](const Index &index) { return transfer(index, row); }))
    return {};
  Point old{at, {}};
  old.indices.append(delinearize(
      linearize(ArrayRef(point).drop_front(row.size()), axes.stream),
      reduce.getInner()));
  Combiner combiner = combinersOf(reduce.getCombiners())[0];
  MaskedTerm masked = MaskedTerm::of(yieldedBy(*reduce.getBody())[0], combiner);
  Evaluation terms(out, *reduce.getBody(), old, reader());
  Value term = simplify(terms.values(masked.term)[0]);
  if (failed || !needsMembers(term) ||
      !sharesExtent(masked.condition ? terms.values(masked.condition)[0]
                                     : Value()))
    return {};
  // All of a row is minus infinity if its maximum is.
  if (Value x = combiner == Combiner::UMin ? hiddenIn(term) : Value();
      x && x.getType().isF32() && !needsSums(x))
    if (Value most = addMaximum(x))
      return out.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, most,
                                     algebra.f32(-INFINITY));
  if (!term.getType().isF32())
    return fail();
  if (combiner == Combiner::Max && !needsSums(term))
    if (Value most = addMaximum(term))
      return most;
  std::optional<Split> parts = Split{term, algebra.f32(1)};
  if (needsSums(term))
    parts = combiner == Combiner::Add ? split(term, false) : std::nullopt;
  if (!parts)
    return fail(elements.empty() ? nullptr
                                 : elements.back().tensor.getDefiningOp());
  Value core =
      parts->isScaled ? algebra.times(exponential, parts->core) : parts->core;
  auto same = llvm::find_if(sums, [&](const Sum &sum) {
    return isa<ReduceOp>(sum.op) && sum.combiner == combiner &&
           sum.term == core;
  });
  Operation *op =
      same != sums.end()
          ? same->op
          : sums.emplace_back(Sum{add<ReduceOp>(f32Tensor(loc, axes.rows),
                                                reduce.getCombiners(),
                                                axes.rows, axes.stream),
                                  combiner, core})
                .op;
  return algebra.times(readAt(out, op->getResult(0), row), parts->factor);
}

/// The point of a root's body, from a point of the chain and a column.
static Indices pointOfRoot(const Root &root, const Axes &axes,
                           ArrayRef<Index> point, const Index &column) {
  Shape rows(domainOf(root.reduce));
  rows[root.columnAxis] = 1;
  Indices old = regroup(point.take_front(axes.rows.size()), axes.rows, rows);
  old[root.columnAxis] = column;
  old.append(regroup(point.drop_front(axes.rows.size()), axes.stream,
                     ReduceOp(root.reduce).getInner()));
  return old;
}

bool Tracer::addSecond(const Root &root, unsigned column) {
  // The kernels of earlier chains may have changed what this comes from.
  std::optional<StoredOperand> streamed =
      StoredOperand::match(root.product->operands[1 - root.weights]);
  if (!streamed || !readsAny(root.product->operands[root.weights],
                             [&](Operation *op) { return leadsToProduct(op); }))
    return false;
  Indices old = pointOfRoot(root, axes, point, arguments[column]);
  Value weight = simplify(root.product->evaluate(out, old, reader())
                              .values(root.product->operands[root.weights])[0]);
  if (failed || !needsMembers(weight) || axesUsedBy(weight)[column] ||
      !varies(weight) || !sharesExtent(root.product->maskAt(out, old)))
    return false;
  // f16 has no range to spare for a term that has lost its factor, unless it is
  // the exponential, which is at most 1.
  bool hasRange = streamed->type().isBF16();
  std::optional<Split> parts = split(weight, hasRange);
  if (!parts || (!hasRange && !parts->isScaled && needsSums(weight))) {
    fail(elements.empty() ? nullptr : elements.back().tensor.getDefiningOp());
    return false;
  }
  Shape domain = axes.rows;
  domain.push_back(domainOf(root.reduce)[root.columnAxis]);
  auto second =
      add<ContractOp>(f32Tensor(loc, domain), domain, axes.stream, false);
  Emitter own(addBody(second.getRhs()), loc);
  Indices to = own.analysis.get(second.getRhs().getArguments());
  Index n = to[row.size()];
  to.erase(to.begin() + row.size());
  // A weight of 0 would not hide a NaN in a dead row.
  Indices term = pointOfRoot(root, axes, to, n);
  Value element = streamed->emit(own, *root.product, term);
  own.emit<YieldOp>(zeroUnless(own, root.product->maskAt(own, term), element));
  eraseDeadOps(second.getRhs().front());
  sums.push_back({second, Combiner::Add,
                  parts->isScaled ? algebra.times(exponential, parts->core)
                                  : parts->core});

  Indices at = row;
  at.push_back(arguments[column]);
  Value factor = algebra.times(parts->factor, algebra.f32(streamed->scale));
  Value tensor = root.reduce->getResult(0);
  ArrayRef<int64_t> oldDomain = domainOf(root.reduce);
  elements.push_back(
      {tensor,
       linearize(ArrayRef(old).take_front(oldDomain.size()), oldDomain)
           .recombined(),
       algebra.times(readAt(out, second, at), factor), column});
  known[tensor].emplace_back(elements.back().position, elements.back().value);
  visited.insert(root.reduce);
  if (ReadOp terms = root.product->ofTerms)
    visited.insert(terms.getSource().getDefiningOp());
  return true;
}

/// Takes in the reductions of the same rows that the roots do not read, such as
/// the sum that an epilogue divides by.
void Tracer::addSiblings() {
  int64_t rows = product(axes.rows);
  OpSet large;
  for (Operation *op : visited)
    if (leadsToProduct(op) && product(domainOf(op)) > rows)
      large.insert(op);
  for (size_t next = 0; next < large.size(); ++next) {
    OpSet readers;
    for (OpOperand &use : large[next]->getUses())
      if (Operation *reader = readerOf(use);
          reader->getBlock() == large[next]->getBlock() &&
          leadsToProduct(reader))
        readers.insert(reader);
    for (Operation *reader : readers) {
      if (isa<MapOp>(reader) && product(domainOf(reader)) > rows)
        large.insert(reader);
      else if (isa<ReduceOp>(reader) && !visited.contains(reader) &&
               product(domainOf(reader)) == rows)
        read(reader->getResult(0),
             {regroup(row, axes.rows, shapeOf(reader->getResult(0))), {}});
    }
  }
}

bool Tracer::run() {
  if (!roots[0].product) {
    ReduceOp reduce = roots[0].reduce;
    Indices at = regroup(row, axes.rows, reduce.getDomain());
    Value value = addReduction(reduce, at);
    elements.push_back({reduce.getResult(0),
                        linearize(at, reduce.getDomain()).recombined(), value});
    visited.insert(reduce);
    isClosed = true;
    return value && !failed;
  }
  for (auto [which, root] : llvm::enumerate(roots))
    if (!addSecond(root, point.size() + which))
      return false;
  addSiblings();
  isClosed = true;
  return !failed;
}

Value Tracer::trace(Value tensor, const Index &position, const OpSet &through) {
  llvm::SaveAndRestore scope(inlined, &through);
  return read(tensor, {delinearize(position, shapeOf(tensor)), {}});
}

/// Notes by what `index` divides the variables of `point`.
static void findDivisors(const Index &index, ArrayRef<Index> point,
                         Shape &divisors) {
  for (const Index::Term &term : index.terms()) {
    const Atom &atom = *term.atom;
    if (atom.kind == Atom::Kind::Variable)
      continue;
    findDivisors(atom.dividend, point, divisors);
    for (auto [axis, divisor] : llvm::zip_equal(point, divisors))
      if (int64_t step = atom.dividend.factorOf(axis);
          step > 0 && atom.divisor > step && atom.divisor % step == 0 &&
          (axis.range().max + 1) % (atom.divisor / step) == 0 &&
          axis.range().max >= atom.divisor / step)
        divisor = atom.divisor / step;
  }
}

/// A head `h` that reads the keys of `h / 4` becomes two axes. The keys then
/// use one of them, so the other can be among the rows of a tile; and addresses
/// are linear, as TMA needs them.
Axes Tracer::finerAxes() const {
  Shape divisors(row.size(), 1);
  IndexPool pool;
  Indices any = anyPointOf(axes.rows, pool);
  SmallVector<Operation *> products(firsts.begin(), firsts.end());
  for (const Sum &sum : sums)
    products.push_back(sum.op);
  for (Operation *op : products) {
    Indices at = anyPointOf(iterationShapeOf(op), pool);
    llvm::copy(any, at.begin());
    for (ReadOp each : readsOf(op))
      findDivisors(addressAt(each, at), any, divisors);
  }
  Axes finer{{}, axes.stream};
  for (auto [size, divisor] : llvm::zip_equal(axes.rows, divisors)) {
    finer.rows.push_back(size / divisor);
    if (divisor > 1)
      finer.rows.push_back(divisor);
  }
  return finer;
}
