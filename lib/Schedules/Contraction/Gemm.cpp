#include "Gemm.h"
#include "Filled.h"
#include "Moments.h"

#include "kb/Analysis/Neighbours.h"
#include "kb/Emit/Pieces.h"

#include <numeric>

using namespace mlir;
using namespace kb;
using namespace kb::contraction;

Indices Gemm::pointAt(const Index &inBatch, const Index &row,
                      const Index &column) const {
  Indices point(domain.size());
  for (auto [role, position] : {std::pair(Role::Batch, &inBatch),
                                {Role::M, &row},
                                {Role::N, &column}}) {
    Shape own;
    for (unsigned axis : order)
      own.push_back(roles[axis] == role ? domain[axis] : 1);
    for (auto [axis, part] :
         llvm::zip_equal(order, delinearize(*position, own)))
      point[axis] = point[axis] + part;
  }
  return point;
}

Operand Gemm::operandOf(const KernelParts &parts, Side side,
                        size_t which) const {
  auto pointOfBody = [this, side](ArrayRef<Index> inBatch, const Index &x,
                                  const Index &term) {
    Indices point =
        side == A ? pointAt(inBatch[0], x, 0) : pointAt(inBatch[0], 0, x);
    point.append(delinearize(term, inner));
    return point;
  };
  return {
      Factor(cast<ContractOp>(parts.anchors[which]), (side == B) != swapped),
      {{batch}, side == A ? rows() : columns(), k, pointOfBody}};
}

Epilogue Gemm::epilogueOf(const KernelParts &parts) const {
  if (window > 1) {
    ReduceOp pool = parts.statistics->reduce;
    auto pointOfPool = [this, rank = pool.getDomain().size()](
                           ArrayRef<Index> inBatch, const Index &row,
                           const Index &column) {
      Indices point = pointAt(inBatch[0] * window, row, column);
      point.resize(rank);
      return point;
    };
    return {pool.getResult(0),
            parts.statistics->consumers,
            {{batch / window}, m, n, pointOfPool}};
  }
  auto pointOfDomain = [this](ArrayRef<Index> inBatch, const Index &row,
                              const Index &column) {
    return pointAt(inBatch[0], row, column);
  };
  return {parts.anchors[0]->getResult(0),
          parts.consumers,
          {{batch}, rows(), columns(), pointOfDomain}};
}

/// How many neighbouring positions have one scale, as a power of two.
static int64_t sharersOfScale(const Operand &operand) {
  const MatrixAxes &axes = operand.axes;
  int64_t count = 256;
  for (; count > 1; count /= 2) {
    IndexPool pool;
    Indices batch = anyPointOf(axes.batch, pool);
    Index first = pool.below(ceilDiv(axes.extent, count)) * count,
          k = pool.below(axes.depth);
    if (isSameAt(operand.factor.scale, axes.pointAt(batch, first, k),
                 axes.pointAt(batch, first + pool.below(count), k)))
      break;
  }
  return count;
}

/// `batchAxes` go to the batch although only one operand uses them.
void Gemm::describe(const KernelParts &parts, bool swap,
                    ArrayRef<unsigned> batchAxes) {
  swapped = swap;
  llvm::SmallBitVector inA = operandOf(parts, A).factor.uses,
                       inB = operandOf(parts, B).factor.uses;
  roles.clear();
  batch = m = n = 1;
  for (auto [axis, size] : llvm::enumerate(domain)) {
    bool isShared = inA[axis] == inB[axis] ||
                    llvm::is_contained(batchAxes, axis) ||
                    (parts.statistics &&
                     llvm::is_contained(parts.statistics->batchAxes, axis));
    roles.push_back(isShared ? Role::Batch : inA[axis] ? Role::M : Role::N);
    (isShared ? batch : inA[axis] ? m : n) *= size;
  }
  result = describeResult(epilogueOf(parts));
  storesTiles = !epilogueOf(parts).results().empty();
  std::array both = {operandOf(parts, A), operandOf(parts, B)};
  isPartlyFilled = !parts.statistics && filledCountOf(both[A], both[B]);
  for (auto [matrix, operand] : llvm::zip_equal(operands, both)) {
    std::optional<Matrix> lookedUp = describeLookedUp(operand);
    ReadOp read = operand.factor.read;
    matrix = lookedUp && (isPartlyFilled || !read.getGuard())
                 ? *lookedUp
                 : describeOperand(operand);
    if (parts.anchors.size() == 1)
      findWindows(matrix, operand);
  }
  if (auto codes = codesOf(both[A]))
    operands[A] = codes->second;
  auto contract = cast<ContractOp>(parts.anchors[0]);
  mma = kbt::mmaTypeFor(*dtypeOf(both[A].factor.element.getType()),
                        *dtypeOf(both[B].factor.element.getType()),
                        contract.getTf32());
  if (both[A].factor.scale || both[B].factor.scale)
    scaleBlock = numberOn(contract, kScaledAttr);
  scaleSharers = both[B].factor.scale ? sharersOfScale(both[B]) : 0;
}

/// Only A can come from registers, so the larger matrix of codes becomes A.
/// This gives false if there are none.
bool Gemm::orientCodes(const KernelParts &parts) {
  if (codesOf(operandOf(parts, B)) && (!decodes() || n > m))
    describe(parts, !swapped, {});
  return decodes();
}

/// For an epilogue that reads two accumulators; see PairedSums.h.
void Gemm::describePairedSums(const KernelParts &parts) {
  describe(parts, /*swap=*/false, {});
  orientCodes(parts);
  if (parts.anchors.size() == 2) {
    pairedSide = swapped ? A : B;
    (swapped ? m : n) *= 2;
  }
  // A staged store would part the two, unless they are whole fragments.
  if (pairedSide != B) {
    result.strided = false;
    result.vector = 0;
  }
}

/// How well its stores can move a result that is not strided.
static int64_t meritOf(const Matrix &result) {
  return result.vector + (result.interleave > 0 ? kVectorBytes : 0);
}

/// Makes the result's rows run along n, if they can.
void Gemm::orient(const KernelParts &parts, ArrayRef<unsigned> batchAxes) {
  if (reducesRows)
    return describe(parts, parts.statistics->keptRegion == 1, batchAxes);
  describe(parts, /*swap=*/false, batchAxes);
  if ((batchAxes.empty() && orientCodes(parts)) || result.strided)
    return;
  Gemm other = *this;
  other.describe(parts, /*swap=*/true, batchAxes);
  if (other.result.strided || meritOf(other.result) > meritOf(result))
    *this = other;
}

/// A convolution's gradients have channels and then taps or phases in n. With
/// channels last in memory, the channels must change fastest.
void Gemm::orderAxes(const KernelParts &parts) {
  auto widthsOf = [](const Gemm &gemm) {
    auto bytesOf = [&](Side side) {
      const Matrix &operand = gemm.operands[side];
      return operand.strided ? kVectorBytes : operand.vector * operand.bytes;
    };
    return std::pair(bytesOf(A) + bytesOf(B), meritOf(gemm.result));
  };
  for (unsigned axis = 0; axis < domain.size(); ++axis) {
    std::pair widths = widthsOf(*this);
    if (widths.first == 2 * kVectorBytes && (widths.second > 0 || !storesTiles))
      return;
    if (roles[axis] == Role::Batch || domain[axis] == 1)
      continue;
    Gemm other = *this;
    llvm::erase(other.order, axis);
    other.order.push_back(axis);
    other.orient(parts, {});
    if (widthsOf(other) > widths)
      *this = other;
  }
}

/// A batch of images is one matrix whose rows break at each image, or else a
/// matrix for each image, whose last tile is part empty.
bool Gemm::gainsFromBatches(const Gemm &flat, Side side) const {
  constexpr int64_t kShortest = 16, kLong = 512;
  Side own = swapped == flat.swapped ? side : side == A ? B : A;
  if (!operands[own].strided)
    return false;
  if (!flat.operands[side].isMappable())
    return extent(own) >= kShortest;
  return fitsTma(A) && fitsTma(B) &&
         (extent(own) >= kLong || extent(own) % 128 == 0);
}

/// Adds the large tensors that the statistics read, and the epilogue does not.
static void countOwnReads(const KernelParts &parts, Matrix &result) {
  llvm::SmallDenseSet<Value> seen;
  for (const Consumer &consumer : parts.consumers)
    seen.insert_range(inputsOf(consumer.op));
  for (ReadOp read : readsOf(parts.statistics->reduce)) {
    if (!isa<BlockArgument>(read.getSource()) ||
        !isLarge(read, product(domainOf(parts.anchors[0]))) ||
        !seen.insert(read.getSource()).second)
      continue;
    ++result.largeReads;
    result.largeBytes += std::max<int64_t>(byteWidth(read.getType()), 2);
  }
}

void Gemm::noteStatistics(const KernelParts &parts) {
  const Statistics &statistics = *parts.statistics;
  if (statistics.kind != Statistics::Kind::Long) {
    for (ReduceOp pass : statistics.passes())
      countWork(result, *pass.getBody(), nullptr, product(domain));
    for (ReadOp read : readsOf(statistics.reduce)) {
      if (window == 1 || !isa<BlockArgument>(read.getSource()))
        continue;
      pooledColumnReads +=
          llvm::any_of(axesUsedBy(read).set_bits(),
                       [&](unsigned axis) { return roles[axis] == Role::N; });
    }
    result.operations *= window;
    result.functions *= window;
    return;
  }
  keptSide = (statistics.keptRegion == 1) != swapped ? B : A;
  for (Type each : statistics.reduce->getResultTypes())
    statisticsBytes += byteWidth(each);
  countOwnReads(parts, result);
  takesMoments = termOfMoments(statistics) != nullptr;
}

Gemm::Gemm(const KernelParts &parts) {
  auto op = cast<ContractOp>(parts.anchors[0]);
  domain = Shape(op.getDomain());
  order = llvm::to_vector<6>(llvm::seq<unsigned>(domain.size()));
  inner = Shape(op.getInner());
  k = product(inner);
  pieceRun = numberOn(op, kPiecesAttr);
  accumulatorBytes = byteWidth(op.getType());
  trafficBytes = trafficOf(op->getParentOfType<KernelOp>());
  if (parts.anchors.size() == 2 || neighboursOf(op)) {
    describePairedSums(parts);
    return;
  }
  if (const std::optional<Statistics> &statistics = parts.statistics) {
    reducesRows = statistics->kind == Statistics::Kind::Rows;
    if (statistics->kind == Statistics::Kind::Windows)
      window = product(ReduceOp(statistics->reduce).getInner());
  }
  orient(parts, {});
  if (inner.size() > 1)
    orderAxes(parts);

  if (parts.statistics) {
    noteStatistics(parts);
    return;
  }
  for (Side side : {A, B}) {
    SmallVector<unsigned> own;
    for (auto [axis, role] : llvm::enumerate(roles))
      if (role == (side == A ? Role::M : Role::N) && domain[axis] > 1)
        own.push_back(axis);
    if (operands[side].strided || own.size() < 2 || decodes())
      continue;
    Gemm batched = *this;
    batched.orient(parts, own[0]);
    if (batched.gainsFromBatches(*this, side)) {
      *this = batched;
      return;
    }
  }
}

int64_t Gemm::stepUnit(bool wgmma) const {
  int64_t least =
      pieceRun > 0 ? kPieces * pieceRun : std::max<int64_t>(slice(), 8);
  return wgmma ? std::lcm(least, panel()) : least;
}

bool Gemm::suitsWgmma(Side side) const {
  return mma && kbt::infoOf(*mma).hasWgmma() &&
         (kbt::infoOf(*mma).transposes() || operands[side].alongK);
}

bool Gemm::fitsPanels() const {
  return llvm::all_of(std::array{A, B}, [&](Side side) {
    return operands[side].pack > 0 || fitsTma(side) ||
           (suitsWgmma(side) && operands[side].isMappable());
  });
}
