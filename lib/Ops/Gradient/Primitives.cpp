// Takes the primitives from the last to the first. Each turns the gradient of
// its result into that of its body's value, which goes on to the body's reads.

#include "Gradient.h"
#include "Transpose.h"

using namespace kb;
using namespace kb::gradient;
using namespace kb::ops;

namespace {
/// Gives the gradient of a body's value at a point.
using Seed = function_ref<Adjoint(Point &)>;

class Sweep {
public:
  explicit Sweep(bool isOrdered) : isOrdered(isOrdered) {}

  /// Finds the tensors that vary with `inputs`.
  Error activate(ArrayRef<Operation *> primitives, ArrayRef<Tensor> inputs);
  void add(Value tensor, const Tensor &part) {
    if (active.contains(tensor))
      parts[tensor].push_back(part);
  }
  /// Null if nothing was added.
  Tensor take(Value tensor);
  Error visit(Operation *primitive);

private:
  /// `root` is computed at each point of `axes`.
  void pull(const PrimitiveBody &body, Value root, Axes axes, Seed seed);
  bool visitProduct(const PrimitiveBody &body, Value term, Axes outer,
                    const Tensor &g);
  void visitFactors(const PrimitiveBody &body, Value term, const Tensor &g,
                    std::optional<int64_t> scanAxis);
  void visitReduce(const PrimitiveBody &body, Value term, Combiner combiner,
                   const Tensor &g);
  void visitScan(const PrimitiveBody &body, ScanOp op, const Tensor &g);
  Error visitScatter(const PrimitiveBody &body, ScatterOp op, const Tensor &g);

  bool isOrdered;
  llvm::DenseSet<Value> active;
  llvm::DenseMap<Value, Tensors> parts;
};
} // namespace

Error Sweep::activate(ArrayRef<Operation *> primitives,
                      ArrayRef<Tensor> inputs) {
  for (const Tensor &input : inputs)
    active.insert(input.value);
  for (Operation *primitive : primitives) {
    if (!isPrimitive(primitive))
      return unsupported("kb cannot differentiate '{0}'",
                         primitive->getName().getStringRef());
    PrimitiveBody body(primitive, active);
    for (Operation &op : *body.block)
      if (op.getNumResults() == 1 && !hasDerivative(&op) &&
          (body.isActive(op.getResult(0)) ||
           (isa<arith::BitcastOp>(op) && body.isActive(op.getOperand(0)))))
        return unsupported("kb cannot differentiate '{0}'",
                           op.getName().getStringRef());
    if (auto scatter = dyn_cast<ScatterOp>(primitive)) {
      if (body.isActive(body.yielded()[1]) ||
          (scatter.getInit() && active.contains(scatter.getInit())))
        active.insert(scatter.getResult());
      continue;
    }
    for (auto [result, value] :
         llvm::zip(primitive->getResults(), body.yielded()))
      if (body.isActive(value) && isFloat(Tensor(result).dtype()))
        active.insert(result);
  }
  return Error::success();
}

Tensor Sweep::take(Value tensor) {
  Tensors all = parts.lookup(tensor);
  if (all.size() < 2)
    return all.empty() ? Tensor() : all[0];
  return map(all[0].shape(), computedIn(Tensor(tensor).dtype()), [&](Idxs i) {
    Val total = all[0](i);
    for (const Tensor &part : llvm::drop_begin(all))
      total = total + part(i);
    return total;
  });
}

static bool readSame(ReadOp a, ReadOp b) {
  return a.getSource() == b.getSource() &&
         llvm::equal(a.getIndices(), b.getIndices(), [](Value x, Value y) {
           return x == y || (affineOf(x) && affineOf(x) == affineOf(y));
         });
}

void Sweep::pull(const PrimitiveBody &body, Value root, Axes axes, Seed seed) {
  SmallVector<Operation *> slice = body.activeSliceOf(root);
  SmallVector<SmallVector<ReadOp, 2>> groups;
  for (Operation *op : slice) {
    auto read = dyn_cast<ReadOp>(op);
    if (!read || !active.contains(read.getSource()) ||
        Tensor(read.getSource()).numElements() == 0)
      continue;
    auto *group = llvm::find_if(
        groups, [&](ArrayRef<ReadOp> own) { return readSame(own[0], read); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(read);
  }
  for (SmallVector<ReadOp, 2> &reads : groups)
    add(reads[0].getSource(), transpose(
                                  body, axes, reads,
                                  [&](Point &at, const Mask &exists) {
                                    return pullBack(at, slice, root, seed(at),
                                                    reads, exists);
                                  },
                                  isOrdered));
}

static Value beforeWidening(Value value) {
  auto widening = value.getDefiningOp<arith::ExtFOp>();
  return widening ? widening.getIn() : value;
}

/// Keeps both gradients of a matrix product in the form of one, so that they
/// reach the tensor cores. For 16-bit factors the seed is rounded to their
/// type, as in PyTorch.
bool Sweep::visitProduct(const PrimitiveBody &body, Value term, Axes outer,
                         const Tensor &g) {
  auto multiply = term.getDefiningOp<arith::MulFOp>();
  if (!multiply)
    return false;
  Value a = beforeWidening(multiply.getLhs()),
        b = beforeWidening(multiply.getRhs());
  if ((body.axesOf(a) & ~body.axesOf(b) & outer) == 0 ||
      (body.axesOf(b) & ~body.axesOf(a) & outer) == 0)
    return false;
  DType dtype = *dtypeOf((a.getType() == b.getType() ? a : term).getType());
  Tensor seed = convert(g, dtype);
  for (auto [own, other] : {std::pair(a, b), std::pair(b, a)}) {
    if (!body.isActive(own))
      continue;
    auto read = own.getDefiningOp<ReadOp>();
    if (read && read.getGuard() &&
        (body.isActive(read.getOther()) ||
         Tensor(read.getSource()).numElements() == 0))
      read = nullptr;
    auto product = [&](Point &at, const Mask &exists) {
      Mask isRead = read && read.getGuard() ? at(read.getGuard()) : Mask();
      Val first = at.read(seed, outer, both(exists, isRead));
      // Outside its axes a plain read gives 0, but its logarithm would not.
      auto plain = other.getDefiningOp<ReadOp>();
      Mask isInside =
          plain && !plain.getGuard() ? Mask() : at.insideOf(body.axesOf(other));
      Val second = at(other);
      return first * (isInside
                          ? select(*isInside, second, constant(0, second.dtype))
                          : second);
    };
    if (read) {
      add(read.getSource(),
          transpose(body, body.all(), read, product, isOrdered));
      continue;
    }
    Axes axes = body.axesOf(own);
    Tensor sums = sumOnto(body, body.all(), axes, computedIn(dtype), product);
    pull(body, own, axes,
         [&](Point &at) { return Adjoint{at.read(sums, axes)}; });
  }
  return true;
}

/// Position i gets the sum of the terms from i on.
static Tensor sumsToEnd(ArrayRef<int64_t> shape, int64_t axis, DType dtype,
                        function_ref<Val(Idxs)> term) {
  auto mirrored = [&](Idxs i) {
    IdxList at(i);
    at[axis] = Idx(shape[axis] - 1) - i[axis];
    return at;
  };
  Tensor sums = scan(Combiner::Add, shape, axis, dtype,
                     [&](Idxs i) { return term(mirrored(i)); });
  return map(shape, dtype, [&](Idxs i) { return sums(mirrored(i)); });
}

/// A factor's slope is the product of the others, so zeros are counted and left
/// out. Their sum is 0 but has a slope, which a second derivative needs.
void Sweep::visitFactors(const PrimitiveBody &body, Value term, const Tensor &g,
                         std::optional<int64_t> scanAxis) {
  DType dtype = *dtypeOf(term.getType());
  auto combine = [&](Combiner combiner, DType type,
                     function_ref<Val(const Val &)> part) {
    auto element = [&](Idxs i) {
      return part(Point(body, body.all(), i)(term));
    };
    if (scanAxis)
      return scan(combiner, g.shape(), *scanAxis, type, element);
    return reduce(combiner, g.shape(),
                  ArrayRef(body.sizes).drop_front(g.rank()), type,
                  [&](Idxs i, Idxs k) {
                    IdxList all(i);
                    llvm::append_range(all, k);
                    return element(all);
                  });
  };
  Tensor count =
      combine(Combiner::Add, DType::I64, [](const Val &x) { return x == 0; });
  Tensor zeros = combine(Combiner::Add, dtype,
                         [](const Val &x) { return select(x == 0, x, 0); });
  Tensor rest = combine(Combiner::Mul, dtype,
                        [](const Val &x) { return select(x == 0, 1, x); });
  // The seed times the product that has `plain` zeros left out, plus the
  // product that has one more zero, which is kept.
  auto weigh = [&](int64_t plain, bool keepsOne) {
    auto element = [&](Idxs i) {
      Val product = g(i) * rest(i);
      Val kept = keepsOne ? select(count(i) == plain + 1, product * zeros(i), 0)
                          : constant(0, dtype);
      return select(count(i) == plain, product, kept);
    };
    return scanAxis ? sumsToEnd(g.shape(), *scanAxis, dtype, element)
                    : map(g.shape(), dtype, element);
  };
  Tensor none = weigh(0, true), one = weigh(1, true), two = weigh(2, false);
  Axes outer = llvm::maskTrailingOnes<Axes>(g.rank());
  pull(body, term, body.all(), [&](Point &at) {
    Val x = at(term), pair = at.read(two, outer);
    Val atZero = at.read(one, outer) - x * pair;
    Val elsewhere = at.read(none, outer) / x;
    return Adjoint{select(x == 0, atZero, elsewhere)};
  });
}

void Sweep::visitReduce(const PrimitiveBody &body, Value term,
                        Combiner combiner, const Tensor &g) {
  Axes outer = llvm::maskTrailingOnes<Axes>(g.rank());
  if (combiner == Combiner::Mul)
    return visitFactors(body, term, g, std::nullopt);
  if (combiner == Combiner::Add) {
    if (!visitProduct(body, term, outer, g))
      pull(body, term, body.all(),
           [&](Point &at) { return Adjoint{at.read(g, outer)}; });
    return;
  }
  // The first winner takes all. Its position is safer to go by than its value,
  // which another kernel may round differently.
  ArrayRef<int64_t> inner = ArrayRef(body.sizes).drop_front(g.rank());
  DType counter = product(inner) <= INT32_MAX ? DType::I32 : DType::I64;
  Tensor winner =
      reduce({{combiner, *dtypeOf(term.getType())}, {Combiner::Arg, counter}},
             g.shape(), inner, [&](Idxs i, Idxs k) {
               IdxList all(i);
               llvm::append_range(all, k);
               return Vals{Point(body, body.all(), all)(term),
                           flatten(k, inner).to(counter)};
             })[1];
  pull(body, term, body.all(), [&](Point &at) {
    Val position = flatten(at.indices(body.all() & ~outer), inner).to(counter);
    return Adjoint{at.read(g, outer), at.read(winner, outer) == position};
  });
}

void Sweep::visitScan(const PrimitiveBody &body, ScanOp op, const Tensor &g) {
  Value term = body.yielded()[0];
  auto axis = static_cast<int64_t>(op.getAxis());
  Tensor y = reshape(Tensor(op.getResult()), body.sizes);
  if (op.getCombiner() == Combiner::Mul)
    return visitFactors(body, term, g, axis);
  if (op.getCombiner() == Combiner::Add) {
    Tensor sums = sumsToEnd(y.shape(), axis, computedIn(y.dtype()), g);
    return pull(body, term, body.all(),
                [&](Point &at) { return Adjoint{at.read(sums, body.all())}; });
  }
  // A running extreme is the term at which it last changed, so the gradient is
  // that of a read there.
  Tensor winner = scan(Combiner::Max, y.shape(), axis, DType::I64, [&](Idxs i) {
    IdxList before(i);
    before[axis] = i[axis] - 1;
    Val last = y.where(i[axis] > Idx(0), before);
    return select(y(i) != last, i[axis].to(DType::I64), 0);
  });
  Tensor terms = map(y.shape(), y.dtype(),
                     [&](Idxs i) { return Point(body, body.all(), i)(term); });
  Tensor picked = map(y.shape(), y.dtype(), [&](Idxs i) {
    IdxList at(i);
    at[axis] = trustedIndex(winner(i), y.size(axis));
    return terms(at);
  });
  active.insert(terms.value);
  for (auto [tensor, seed] :
       {std::pair(picked, g), std::pair(terms, Tensor())}) {
    PrimitiveBody own(tensor.value.getDefiningOp(), active);
    Tensor sums = seed ? seed : take(tensor.value);
    pull(own, own.yielded()[0], own.all(),
         [&](Point &at) { return Adjoint{at.read(sums, own.all())}; });
  }
}

Error Sweep::visitScatter(const PrimitiveBody &body, ScatterOp op,
                          const Tensor &g) {
  if (op.getCombiner() && op.getCombiner() != Combiner::Add)
    return unsupported("kb differentiates only scatters that add or overwrite");
  auto writeAt = [&](Point &at) {
    Write write{at(body.yielded()[0]), constant(0, g.dtype()), {}};
    for (Value index : body.yielded().drop_front(2))
      write.indices.emplace_back(at.copy(index));
    return write;
  };
  if (op.getInit() && op.getCombiner())
    add(op.getInit(), g);
  else if (op.getInit())
    add(op.getInit(), scatter(g, std::nullopt, body.sizes, [&](Idxs i) {
          Point at(body, body.all(), i);
          return writeAt(at);
        }));
  if (product(body.sizes) == 0)
    return Error::success();
  Tensor gathered = map(body.sizes, g.dtype(), [&](Idxs i) {
    Point at(body, body.all(), i);
    Write write = writeAt(at);
    return g.where(write.guard, write.indices);
  });
  pull(body, body.yielded()[1], body.all(), [&](Point &at) {
    return Adjoint{at.read(gathered, body.all()), at(body.yielded()[0])};
  });
  return Error::success();
}

Error Sweep::visit(Operation *primitive) {
  PrimitiveBody body(primitive, active);
  for (mlir::OpResult result : primitive->getResults()) {
    Tensor g = take(result);
    if (!g)
      continue;
    if (auto op = dyn_cast<ScatterOp>(primitive))
      return visitScatter(body, op, g);
    if (product(body.sizes) == 0)
      continue;
    // A result may have another shape than its domain, with as many elements.
    g = reshape(g, domainOf(primitive));
    unsigned place = result.getResultNumber();
    Value term = body.yielded()[place];
    if (auto scan = dyn_cast<ScanOp>(primitive))
      visitScan(body, scan, g);
    else if (auto reduce = dyn_cast<ReduceOp>(primitive))
      visitReduce(body, term, combinersOf(reduce.getCombiners())[place], g);
    else
      pull(body, term, body.all(),
           [&](Point &at) { return Adjoint{at.read(g, body.all())}; });
  }
  return Error::success();
}

Expected<Tensors> gradient::differentiate(ArrayRef<Operation *> primitives,
                                          ArrayRef<Tensor> inputs,
                                          ArrayRef<Tensor> results,
                                          ArrayRef<Tensor> seeds,
                                          bool isOrdered) {
  Sweep sweep(isOrdered);
  KB_TRY(sweep.activate(primitives, inputs));
  for (auto [result, seed] : llvm::zip_equal(results, seeds))
    sweep.add(result.value, seed);
  Location &location = BuildScope::current().loc;
  Location ofCall = location;
  for (Operation *primitive : llvm::reverse(primitives)) {
    location = primitive->getLoc();
    KB_TRY(sweep.visit(primitive));
  }
  location = ofCall;
  Tensors gradients;
  for (const Tensor &input : inputs) {
    Tensor g = sweep.take(input.value);
    gradients.push_back(g ? convert(g, input.dtype())
                          : full(input.shape(), input.dtype(), 0));
  }
  return gradients;
}
