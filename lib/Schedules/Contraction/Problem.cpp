#include "Problem.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

Indices Problem::pointAt(const Index &inBatch, const Index &row,
                         const Index &column) const {
  Indices point(domain.size());
  for (auto [role, position] : {std::pair(Role::Batch, &inBatch),
                                {Role::M, &row},
                                {Role::N, &column}}) {
    Shape own = domain;
    for (auto [size, other] : llvm::zip_equal(own, roles))
      size = other == role ? size : 1;
    for (auto [index, part] :
         llvm::zip_equal(point, delinearize(*position, own)))
      index = index + part;
  }
  return point;
}

Indices Problem::factorPoint(Side side, const Index &inBatch, const Index &x,
                             const Index &term) const {
  Indices point = side == A ? pointAt(inBatch, x, 0) : pointAt(inBatch, 0, x);
  point.append(delinearize(term, inner));
  return point;
}

/// Fills in the layout, if `address` is rows along `column`.
static void matchRows(Matrix &matrix, const Index &address, const Index &batch,
                      const Index &row, const Index &column) {
  int64_t pitch = address.factorOf(row);
  Index start = address - row * pitch - column;
  if (pitch < 0 || start.dependsOn(row) || start.dependsOn(column))
    return;
  matrix.strided = true;
  matrix.pitch = pitch;
  matrix.offset = start.constant();
  matrix.alignment = std::gcd(std::gcd(start.commonFactor(), start.constant()),
                              std::gcd(pitch, matrix.chunk()));
  if (start.isLinear() && start.factorOf(batch) >= 0)
    matrix.batchStride = start.factorOf(batch);
}

/// Counts what `body` does besides its `main` read and those of the kernel's
/// own primitives.
static void countWork(Matrix &matrix, Block &body, Operation *main,
                      int64_t elements) {
  for (Operation &op : body) {
    auto read = dyn_cast<ReadOp>(op);
    if (read && &op != main && isa<BlockArgument>(read.getSource())) {
      ++(isLarge(read, elements) ? matrix.largeReads : matrix.smallReads);
      matrix.largeBytes += isLarge(read, elements)
                               ? std::max<int64_t>(byteWidth(read.getType()), 2)
                               : 0;
    } else if (!read && op.getNumResults() == 1 &&
               !isa<arith::ConstantOp>(op) &&
               !op.getResult(0).getType().isIndex() &&
               !op.getResult(0).getType().isInteger(1)) {
      ++matrix.operations;
    }
  }
}

Matrix Problem::describeFactor(ContractOp op, Side side) const {
  Factor factor = factorOf(op, side);
  Matrix matrix;
  matrix.bytes = byteWidth(yieldedBy(factor.body)[0].getType());
  matrix.computed = !factor.isPlain();
  countWork(matrix, factor.body, factor.read, factor.elements);
  if (!factor.read)
    return matrix;
  IndexPool pool;
  Index inBatch = pool.below(batch), x = pool.below(extent(side)),
        term = pool.below(k);
  if (factor.isPlain() && !factor.read.getGuard()) {
    Index address = addressAt(factor.read, factorPoint(side, inBatch, x, term));
    matrix.alongK = address.factorOf(term) == 1;
    matchRows(matrix, address, inBatch, matrix.alongK ? x : term,
              matrix.alongK ? term : x);
  }
  auto distance = [&](int64_t dx, int64_t dk) {
    return std::abs((addressAt(factor.read, factorPoint(side, 0, dx, dk)) -
                     addressAt(factor.read, factorPoint(side, 0, 0, 0)))
                        .constant());
  };
  auto vectorAlong = [&](bool alongK) -> int64_t {
    if (!factor.isCopyable() || (alongK ? distance(0, 1) : distance(1, 0)) != 1)
      return 0;
    return vectorWidthOf(factor.read, specOf(factor.read.getSource().getType()),
                         pool, alongK ? k : extent(side), [&](const Index &at) {
                           return factorPoint(side, inBatch, alongK ? x : at,
                                              alongK ? at : term);
                         });
  };
  if (!matrix.strided) {
    // With no vectors, threads gather along the axis that moves least.
    int64_t alongK = vectorAlong(true), alongX = vectorAlong(false);
    matrix.alongK = std::max(alongK, alongX) > 1
                        ? alongK >= alongX
                        : distance(0, 1) < distance(1, 0);
  }
  matrix.vector = vectorAlong(matrix.alongK);
  return matrix;
}

Values Problem::tileResults(const KernelParts &parts) {
  Values results = yieldedBy(*parts.anchors[0]->getBlock());
  llvm::erase_if(results, [&](Value result) {
    Operation *op = result.getDefiningOp();
    return op != parts.anchors[0] &&
           llvm::none_of(parts.consumers, [&](const Consumer &consumer) {
             return consumer.op == op;
           });
  });
  return results;
}

Index Problem::resultAddress(const KernelParts &parts, ArrayRef<Index> point) {
  Value first = tileResults(parts)[0];
  for (const Consumer &consumer : parts.consumers)
    if (consumer.op == first.getDefiningOp())
      return KernelEmitter::addressIn(first,
                                      consumer.attachment.point(point, 0));
  return KernelEmitter::addressIn(first, point);
}

Matrix Problem::describeResult(const KernelParts &parts) const {
  Values results = tileResults(parts);
  Matrix matrix;
  matrix.bytes = results.empty() ? 4 : byteWidth(results[0].getType());
  for (const Consumer &consumer : parts.consumers)
    countWork(matrix, consumer.op->getRegion(0).front(), nullptr,
              product(domain));
  if (results.empty())
    return matrix;
  IndexPool pool;
  Index inBatch = pool.below(batch), row = pool.below(m);
  auto addressOfColumn = [&](const Index &column) {
    return resultAddress(parts, pointAt(inBatch, row, column));
  };
  if (Index column = pool.below(n); results.size() == 1)
    matchRows(matrix, addressOfColumn(column), inBatch, row, column);
  if (addressOfColumn(1) != addressOfColumn(0) + 1)
    return matrix;
  for (matrix.vector = std::gcd(n, std::min<int64_t>(matrix.chunk(), 8));
       matrix.vector > 1; matrix.vector /= 2) {
    Index first = pool.below(n / matrix.vector) * matrix.vector;
    Index start = addressOfColumn(first);
    if (start.isMultipleOf(matrix.vector) &&
        addressOfColumn(first + (matrix.vector - 1)) ==
            start + (matrix.vector - 1))
      break;
  }
  return matrix;
}

/// `batchAxes` go to the batch although only one factor uses them.
void Problem::describe(const KernelParts &parts, bool swap,
                       ArrayRef<unsigned> batchAxes) {
  auto op = cast<ContractOp>(parts.anchors[0]);
  swapped = swap;
  llvm::SmallBitVector inA = factorOf(op, A).uses, inB = factorOf(op, B).uses;
  roles.clear();
  batch = m = n = 1;
  for (auto [axis, size] : llvm::enumerate(domain)) {
    bool isShared =
        inA[axis] == inB[axis] || llvm::is_contained(batchAxes, axis);
    roles.push_back(isShared ? Role::Batch : inA[axis] ? Role::M : Role::N);
    (isShared ? batch : inA[axis] ? m : n) *= size;
  }
  result = describeResult(parts);
  storesTiles = !tileResults(parts).empty();
  factors = {describeFactor(op, A), describeFactor(op, B)};
}

/// Makes the result's rows run along n, if they can.
void Problem::orient(const KernelParts &parts, ArrayRef<unsigned> batchAxes) {
  describe(parts, /*swap=*/false, batchAxes);
  if (result.strided)
    return;
  Problem other = *this;
  other.describe(parts, /*swap=*/true, batchAxes);
  if (other.result.strided || other.result.vector > result.vector)
    *this = other;
}

/// A batch of images is one matrix whose rows break at each image, or else a
/// matrix for each image, whose last tile is part empty.
bool Problem::gainsFromBatches(const Problem &flat, Side side) const {
  constexpr int64_t kShortest = 16, kLong = 512;
  Side own = swapped == flat.swapped ? side : side == A ? B : A;
  if (!factors[own].strided)
    return false;
  if (!flat.factors[side].isMappable())
    return extent(own) >= kShortest;
  return fitsTensorCopies(A) && fitsTensorCopies(B) &&
         (extent(own) >= kLong || extent(own) % 128 == 0);
}

Problem::Problem(const KernelParts &parts) {
  auto op = cast<ContractOp>(parts.anchors[0]);
  domain = Shape(op.getDomain());
  inner = Shape(op.getInner());
  k = product(inner);
  Type type = yieldedBy(op.getLhs().front())[0].getType();
  if (type.isF16() || type.isBF16())
    kind = type.isF16() ? kbt::FactorKind::F16 : kbt::FactorKind::BF16;
  else if (type.isF32() && op.getTf32())
    kind = kbt::FactorKind::TF32;
  sumBytes = byteWidth(op.getType());
  trafficBytes = trafficOf(op->getParentOfType<KernelOp>());
  orient(parts, {});

  if (parts.statistics) {
    keptSide = (parts.statistics->keptRegion == 1) != swapped ? B : A;
    for (Type each : parts.statistics->reduce->getResultTypes())
      statisticsBytes += byteWidth(each);
    return;
  }
  for (Side side : {A, B}) {
    SmallVector<unsigned> own;
    for (auto [axis, role] : llvm::enumerate(roles))
      if (role == (side == A ? Role::M : Role::N) && domain[axis] > 1)
        own.push_back(axis);
    if (factors[side].strided || own.size() < 2)
      continue;
    Problem batched = *this;
    batched.orient(parts, own[0]);
    if (batched.gainsFromBatches(*this, side)) {
      *this = batched;
      return;
    }
  }
}

/// The instruction transposes only factors of 16 bits.
bool Problem::suitsWgmma(Side side) const {
  return kind && (kind != kbt::FactorKind::TF32 || factors[side].alongK);
}

bool Problem::fitsTensorCopies(Side side) const {
  constexpr int64_t kLargestStride = int64_t(1) << 38;
  const Matrix &factor = factors[side];
  return std::max({batch, m, n, k}) < (1 << 30) && suitsWgmma(side) &&
         factor.strided && factor.isAligned() && factor.pitch > 0 &&
         factor.offset >= 0 && factor.batchStride &&
         std::max(factor.pitch, *factor.batchStride) < kLargestStride;
}

bool Problem::fitsPanels() const {
  return llvm::all_of(std::array{A, B}, [&](Side side) {
    return fitsTensorCopies(side) ||
           (suitsWgmma(side) && factors[side].isMappable());
  });
}
