// A chain's threads load a bias in pairs of neighbouring keys. A bias of
// relative positions is gathered with its heads last, so each of its elements
// would take a sector of its own, once for each sequence of the batch.
//
// Before:  kb.map [b, h, i, j] { ... truncf(t[i * 197 + j, h]) ... }
// After:   %c = kb.kernel(%t) { kb.map [h, i, 200] { truncf(t[...]) } }
//          kb.map [b, h, i, j] { ... c[h, i, j] ... }

#include "Biases.h"
#include "Choices.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Primitives.h"

using namespace mlir;
using namespace kb;

/// The read's element, or that rounded if nothing else is made of it.
static Value narrowest(ReadOp read) {
  Operation *user = read->hasOneUse() ? *read->user_begin() : nullptr;
  return llvm::isa_and_nonnull<arith::TruncFOp>(user) ? user->getResult(0)
                                                      : read.getResult();
}

/// Whether it differs between rows that meet the same streamed operand.
static bool variesInTile(ReadOp read, const Chain &chain) {
  ContractOp first = chain.firsts[0];
  llvm::SmallBitVector uses = axesUsedBy(read);
  uses.resize(chain.rows.size());
  return uses.test(axesUsedBy(yieldedBy(first.getRhs().front())[0]));
}

static bool isWorthPacking(ReadOp read) {
  constexpr int64_t kLeastSharers = 4, kLeastScores = 1 << 20;
  Shape shape = iterationShapeOf(read->getParentOp());
  llvm::SmallBitVector uses = axesUsedBy(read);
  int64_t sharers = 1;
  for (auto [axis, size] : llvm::enumerate(shape))
    sharers *= uses[axis] ? 1 : size;
  if (!isa<BlockArgument>(read.getSource()) ||
      !isa<FloatType>(read.getType()) || !isAffine(read) ||
      !uses[shape.size() - 1] || sharers < kLeastSharers ||
      product(shape) < kLeastScores)
    return false;
  IndexPool pool;
  Indices point = anyPointOf(shape, pool);
  point.back() = pool.below(llvm::divideCeilSigned(shape.back(), 2)) * 2;
  Index first = addressAt(read, point);
  point.back() = point.back() + 1;
  return !first.isMultipleOf(2) || addressAt(read, point) != first + 1;
}

static void pack(KernelOp kernel, ReadOp read) {
  constexpr int64_t kChunk = 8;
  Block &body = *read->getBlock();
  Value element = narrowest(read);
  Shape whole = iterationShapeOf(read->getParentOp()), shape;
  auto axes = llvm::to_vector(axesUsedBy(read).set_bits());
  for (unsigned axis : axes)
    shape.push_back(whole[axis]);
  shape.back() = static_cast<int64_t>(llvm::alignTo(shape.back(), kChunk));
  Type type = RankedTensorType::get(shape, element.getType());
  OpBuilder builder(kernel);
  MapOp copy = buildMap(
      builder, read.getLoc(), type, shape, [&](Emitter &out, const Indices &i) {
        Point point{Indices(whole.size()), out.less(i.back(), whole.back())};
        for (auto [axis, index] : llvm::zip_equal(axes, i))
          point.indices[axis] = index;
        auto outside = [&](Value tensor, ArrayRef<Point> at) {
          return tensorReader(out)(
              kernel.getOperand(cast<BlockArgument>(tensor).getArgNumber()),
              at);
        };
        return Evaluation(out, body, point, outside).values(element)[0];
      });
  kernel.getInputsMutable().append(copy.getResult());
  packing::shareCopy(outlineKernel(copy.getOperation()));

  builder.setInsertionPoint(read);
  Values indices = llvm::map_to_vector(
      axes, [&](unsigned axis) -> Value { return body.getArgument(axis); });
  element.replaceAllUsesWith(
      ReadOp::create(builder, read.getLoc(), element.getType(),
                     kernel.getBody()->addArgument(type, read.getLoc()),
                     indices, Value(), Value()));
}

void packing::packBiases(KernelOp kernel) {
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  if (!parts || !parts->chain || usesSizes(kernel))
    return;
  const Chain &chain = *parts->chain;
  llvm::SetVector<Block *> bodies;
  if (chain.score)
    bodies.insert(Value(chain.score).getParentBlock());
  for (ChainTerm term : chain.terms)
    bodies.insert(term.value.getParentBlock());
  for (Block *body : bodies) {
    for (ReadOp read : llvm::to_vector(body->getOps<ReadOp>()))
      if (variesInTile(read, chain) && isWorthPacking(read) &&
          llvm::count_if(sliceOf(read), llvm::IsaPred<ReadOp>) == 1)
        pack(kernel, read);
    eraseDeadOps(*body);
  }
  for (unsigned place = kernel.getNumOperands(); place-- > 0;) {
    if (!kernel.getBody()->getArgument(place).use_empty())
      continue;
    kernel.getInputsMutable().erase(place);
    kernel.getBody()->eraseArgument(place);
  }
}
