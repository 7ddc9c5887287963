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

Block &Problem::bodyOf(ContractOp op, Side side) const {
  return op->getRegion((side == B) != swapped).front();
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

Matrix Problem::describeFactor(ContractOp op, Side side) const {
  Block &body = bodyOf(op, side);
  Value factor = yieldedBy(body)[0];
  Matrix matrix;
  matrix.bytes = byteWidth(factor.getType());
  auto read = factor.getDefiningOp<ReadOp>();
  bool isPlain =
      read && llvm::all_of(body.without_terminator(), [&](Operation &other) {
        return &other == read || isa<IndexOp, arith::ConstantOp>(other);
      });
  if (isPlain && !read.getGuard()) {
    IndexPool pool;
    Index inBatch = pool.below(batch), x = pool.below(extent(side)),
          term = pool.below(k);
    Index address = addressAt(read, factorPoint(side, inBatch, x, term));
    matrix.alongK = address.factorOf(term) == 1;
    matchRows(matrix, address, inBatch, matrix.alongK ? x : term,
              matrix.alongK ? term : x);
  }
  // Threads that gather walk the axis along which the first read moves least.
  if (auto reads = body.getOps<ReadOp>(); !matrix.strided && !reads.empty()) {
    auto distance = [&](int64_t x, int64_t term) {
      return std::abs(
          (addressAt(*reads.begin(), factorPoint(side, 0, x, term)) -
           addressAt(*reads.begin(), factorPoint(side, 0, 0, 0)))
              .constant());
    };
    matrix.alongK = distance(0, 1) <= distance(1, 0);
  }
  return matrix;
}

Value Problem::soleResult(const KernelParts &parts) {
  ValueRange results = yieldedBy(*parts.anchors[0]->getBlock());
  return results.size() == 1 ? results[0] : Value();
}

Index Problem::resultAddress(const KernelParts &parts,
                             ArrayRef<Index> point) const {
  Value only = soleResult(parts);
  for (const Consumer &consumer : parts.consumers)
    if (consumer.op == only.getDefiningOp())
      return KernelEmitter::addressIn(only,
                                      consumer.attachment.point(point, 0));
  return KernelEmitter::addressIn(only, point);
}

Matrix Problem::describeResult(const KernelParts &parts) const {
  Matrix matrix;
  matrix.bytes =
      byteWidth(yieldedBy(*parts.anchors[0]->getBlock())[0].getType());
  if (!soleResult(parts))
    return matrix;
  IndexPool pool;
  Index inBatch = pool.below(batch), row = pool.below(m),
        column = pool.below(n);
  matchRows(matrix, resultAddress(parts, pointAt(inBatch, row, column)),
            inBatch, row, column);
  return matrix;
}

Problem::Problem(const KernelParts &parts) {
  auto op = cast<ContractOp>(parts.anchors[0]);
  domain = Shape(op.getDomain());
  inner = Shape(op.getInner());
  k = product(inner);
  auto assignRoles = [&](bool swap) {
    swapped = swap;
    llvm::SmallBitVector inA = axesUsedBy(yieldedBy(bodyOf(op, A))[0]);
    llvm::SmallBitVector inB = axesUsedBy(yieldedBy(bodyOf(op, B))[0]);
    roles.clear();
    batch = m = n = 1;
    for (auto [axis, size] : llvm::enumerate(domain)) {
      roles.push_back(inA[axis] == inB[axis] ? Role::Batch
                      : inA[axis]            ? Role::M
                                             : Role::N);
      (roles.back() == Role::Batch ? batch
       : roles.back() == Role::M   ? m
                                   : n) *= size;
    }
    result = describeResult(parts);
    return result.strided;
  };
  if (!assignRoles(false) && !assignRoles(true))
    assignRoles(false);
  factors = {describeFactor(op, A), describeFactor(op, B)};

  Type type = yieldedBy(bodyOf(op, A))[0].getType();
  if (type.isF16() || type.isBF16())
    kind = type.isF16() ? kbt::FactorKind::F16 : kbt::FactorKind::BF16;
  else if (type.isF32() && op.getTf32())
    kind = kbt::FactorKind::TF32;
  sumBytes = byteWidth(op.getType());
  trafficBytes = trafficOf(op->getParentOfType<KernelOp>());
}

bool Problem::fitsTensorCopies() const {
  constexpr int64_t kLargestStride = int64_t(1) << 38;
  return std::max({batch, m, n, k}) < (1 << 30) &&
         llvm::all_of(
             factors,
             [](const Matrix &factor) {
               return factor.bytes == 2 && factor.strided &&
                      factor.isAligned() && factor.pitch > 0 &&
                      factor.offset >= 0 && factor.batchStride &&
                      std::max(factor.pitch, *factor.batchStride) <
                          kLargestStride;
             });
}
