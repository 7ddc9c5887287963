#include "ChainShape.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kb;
using namespace kb::chain;

/// Axes that no streamed operand uses can share a tile. If the last of them is
/// short, as the one query of a decoding step is, they all do: the heads of a
/// group are then its rows. Otherwise the others come last in the batch, so
/// that blocks that run together stream the same tiles.
void ChainShape::findRoles(const Chain &chain) {
  constexpr int64_t kFillsTile = 64;
  llvm::SmallBitVector used(rows.size());
  for (ContractOp product :
       llvm::concat<const ContractOp>(chain.firsts, chain.seconds))
    used |= Factor(product, 1).uses;
  for (unsigned axis = 0; axis < rows.size(); ++axis)
    if (rows[axis] > 1)
      (used[axis] ? batchAxes : packedAxes).push_back(axis);
  if (!packedAxes.empty() && rows[packedAxes.back()] >= kFillsTile) {
    batchAxes.append(packedAxes.begin(), packedAxes.end() - 1);
    packedAxes = {packedAxes.back()};
  }
  for (unsigned axis : batchAxes)
    batch.push_back(rows[axis]);
  for (unsigned axis : packedAxes)
    m *= rows[axis];
}

Indices ChainShape::rowAt(ArrayRef<Index> inBatch, const Index &x) const {
  Indices row(rows.size());
  for (auto [axis, index] : llvm::zip(batchAxes, inBatch))
    row[axis] = index;
  Shape packed(
      llvm::map_range(packedAxes, [&](unsigned axis) { return rows[axis]; }));
  for (auto [axis, index] : llvm::zip_equal(packedAxes, delinearize(x, packed)))
    row[axis] = index;
  return row;
}

Operand ChainShape::operandOf(ContractOp product, bool isFirst,
                              unsigned region) const {
  int64_t width = (isFirst ? product.getInner() : product.getDomain()).back();
  if (region == 0)
    return {Factor(product, 0),
            {batch, m, width,
             [this](ArrayRef<Index> inBatch, const Index &x, const Index &k) {
               Indices point = rowAt(inBatch, x);
               point.append(laps.size() + 1, 0);
               point.push_back(k);
               return point;
             }}};
  Shape all = batch;
  all.append(laps);
  auto pointAt = [this, isFirst](ArrayRef<Index> inBatch, const Index &x,
                                 const Index &k) {
    Indices point = rowAt(inBatch, 0);
    llvm::append_range(point, inBatch.take_back(laps.size()));
    point.push_back(x);
    point.insert(isFirst ? point.end() : point.begin() + rows.size(), k);
    return point;
  };
  return {Factor(product, 1), {all, length, width, pointAt}};
}

Operand ChainShape::stationaryOf(const Chain &chain, size_t which) const {
  auto product = llvm::find_if(
      firsts, [&](const Product &each) { return each.left == which; });
  return operandOf(chain.firsts[product - firsts.begin()], true, 0);
}

Operand ChainShape::streamedOf(const Chain &chain, size_t which) const {
  auto uses = [&](const Product &each) { return each.right == which; };
  if (auto product = llvm::find_if(firsts, uses); product != firsts.end())
    return operandOf(chain.firsts[product - firsts.begin()], true, 1);
  return operandOf(
      chain.seconds[llvm::find_if(seconds, uses) - seconds.begin()], false, 1);
}

Epilogue ChainShape::epilogueOf(const Chain &chain, size_t which) const {
  auto pointAt = [this](ArrayRef<Index> inBatch, const Index &x,
                        const Index &column) {
    Indices point = rowAt(inBatch, x);
    point.push_back(column);
    return point;
  };
  return {chain.seconds[which]->getResult(0),
          chain.epilogues[which],
          {batch, m, seconds[which].width, pointAt}};
}

static bool areEqual(const Operand &a, const Operand &b) {
  ReadOp one = a.factor.read, other = b.factor.read;
  if (!a.factor.isPlain() || !b.factor.isPlain() || one.getGuard() ||
      other.getGuard() || one.getSource() != other.getSource() ||
      a.axes.depth != b.axes.depth)
    return false;
  IndexPool pool;
  Indices inBatch = anyPointOf(a.axes.batch, pool);
  Index x = pool.below(a.axes.extent), k = pool.below(a.axes.depth);
  return addressAt(one, a.axes.pointAt(inBatch, x, k)) ==
         addressAt(other, b.axes.pointAt(inBatch, x, k));
}

/// A lone row has no pitch, and TMA needs one.
static Matrix withPitch(Matrix matrix) {
  if (matrix.strided && matrix.rows() == 1)
    matrix.pitch = roundUp(matrix.columns(), matrix.chunk());
  return matrix;
}

void ChainShape::countWork(const Chain &chain) {
  Values values(llvm::map_range(chain.terms, std::mem_fn(&ChainTerm::value)));
  if (chain.score)
    values.push_back(chain.score);
  // The maximum, the exponent and its power; each sum; half of each rounding.
  instructions = 3 * hasMaximum + numReductions + std::ssize(seconds);
  specialFunctions = hasMaximum;
  llvm::DenseSet<Value> tensors;
  for (Value value : values) {
    for (Operation *op : sliceOf(value)) {
      auto read = dyn_cast<ReadOp>(op);
      bool isSpecial =
          isa<arith::DivFOp>(op) ||
          (isa<math::MathDialect>(op->getDialect()) && !isa<math::FmaOp>(op));
      specialFunctions += isSpecial;
      instructions += !isa<ReadOp, IndexOp, arith::ConstantOp>(op);
      llvm::SmallBitVector uses = axesUsedBy(op->getResult(0));
      if (!read || read.getSource().getDefiningOp() ||
          uses.find_last() < std::ssize(rows) ||
          !tensors.insert(read.getSource()).second)
        continue;
      ++(llvm::any_of(packedAxes, [&](unsigned axis) { return uses[axis]; })
             ? pointReads
             : columnReads);
    }
  }
}

ChainShape::ChainShape(const KernelParts &parts) {
  const Chain &chain = *parts.chain;
  rows = chain.rows;
  laps = Shape(ArrayRef(chain.stream).drop_back());
  length = chain.stream.back();
  findRoles(chain);
  std::array<SmallVector<Operand>, 2> operands;
  auto placeOf = [&](ContractOp product, bool isFirst, unsigned region) {
    Operand operand = operandOf(product, isFirst, region);
    size_t place = llvm::find_if(operands[region],
                                 [&](const Operand &other) {
                                   return areEqual(operand, other);
                                 }) -
                   operands[region].begin();
    if (place == operands[region].size()) {
      (region == 0 ? stationary : streamed)
          .push_back(
              withPitch(describeOperand(operand, /*allowsIndirect=*/true)));
      operands[region].push_back(operand);
    }
    return place;
  };
  for (ContractOp first : chain.firsts)
    firsts.push_back({placeOf(first, true, 0), placeOf(first, true, 1),
                      first.getInner()[0]});
  for (ContractOp second : chain.seconds) {
    seconds.push_back(
        {0, placeOf(second, false, 1), second.getDomain().back()});
    results.push_back(
        withPitch(describeResult(epilogueOf(chain, seconds.size() - 1))));
  }
  mma = *kbt::mmaTypeFor(
      *dtypeOf(yieldedBy(operands[0][0].factor.body)[0].getType()), false);
  hasMaximum = chain.maximum != nullptr;
  hasMask = chain.visible != nullptr;
  numReductions = std::ssize(chain.reductions);
  countWork(chain);
  visibleShare = visibleShareOf(chain);
  // A mask of data that changes from row to row is most often a causal one.
  if (MapOp visible = chain.visible; visible && visibleShare == 1)
    for (ReadOp read : readsOf(visible))
      if (!packedAxes.empty() && m > 64 && axesUsedBy(read)[packedAxes.back()])
        visibleShare = 0.5;
  trafficBytes = trafficOf(chain.firsts[0]->getParentOfType<KernelOp>());
}

int64_t ChainShape::columns() const {
  int64_t sum = 0;
  for (const Product &second : seconds)
    sum += roundUp(second.width, 8);
  return sum;
}

bool ChainShape::isNeededLate(size_t operand) const {
  return llvm::any_of(
      seconds, [&](const Product &each) { return each.right == operand; });
}

bool ChainShape::fitsTma() const {
  return llvm::all_of(llvm::concat<const Matrix>(stationary, streamed),
                      std::mem_fn(&Matrix::fitsTma));
}
