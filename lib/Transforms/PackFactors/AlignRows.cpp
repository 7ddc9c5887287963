// TMA takes only rows that start on 16 bytes, and without it a large product
// runs at half the speed. The gradient of logits over a vocabulary of 50,257
// has such rows. Both products that read it share one copy.
//
// Before:  kb.contract { g[i, k] } ...             with g: 4096x50257
// After:   %c = kb.kernel(%g) { kb.map [4096, 50304] { g[i, k] if k < 50257 } }
//          kb.contract { c[i, k] } ...

#include "AlignRows.h"
#include "Choices.h"

#include "kb/Analysis/Extents.h"
#include "kb/Emit/Primitives.h"
#include "kb/Transforms/GraphKnobs.h"

using namespace mlir;
using namespace kb;

static TensorSpec tensorOf(const Factor &factor) {
  return specOf(ReadOp(factor.read).getSource().getType());
}

/// The axis along which its tensor's rows run, if it is a plain matrix of 16
/// bits that takes all of that tensor.
static std::optional<size_t> rowAxisOf(const Factor &factor) {
  ReadOp read = factor.read;
  if (!factor.isPlain() || read.getGuard() || byteWidth(read.getType()) != 2)
    return std::nullopt;
  TensorSpec spec = tensorOf(factor);
  IndexPool pool;
  if (factor.elements != spec.numElements() ||
      !addressAt(read, anyPointOf(iterationShapeOf(read->getParentOp()), pool))
           .isLinear())
    return std::nullopt;
  for (auto [axis, size, stride] : llvm::enumerate(spec.shape, spec.strides))
    if (stride == 1 && size > 1)
      return axis;
  return std::nullopt;
}

static bool isAligned(const TensorSpec &spec) {
  constexpr int64_t kChunk = kVectorBytes / 2;
  return spec.offset % kChunk == 0 &&
         llvm::all_of(llvm::zip_equal(spec.shape, spec.strides), [](auto axis) {
           auto [size, stride] = axis;
           return size == 1 || stride == 1 || stride % kChunk == 0;
         });
}

/// The copy has that axis last, in whole lines of the cache.
static void padRows(const Factor &factor, size_t axis) {
  constexpr int64_t kLine = 64;
  ReadOp read = factor.read;
  auto inner = cast<BlockArgument>(read.getSource());
  auto kernel = cast<KernelOp>(inner.getOwner()->getParentOp());
  Value tensor = kernel.getOperand(inner.getArgNumber());
  Shape shape(shapeOf(tensor));
  int64_t length = shape[axis];
  shape.erase(shape.begin() + axis);
  shape.push_back(static_cast<int64_t>(llvm::alignTo(length, kLine)));
  Type type = RankedTensorType::get(shape, read.getType());
  OpBuilder builder(kernel);
  MapOp copy = buildMap(
      builder, read.getLoc(), type, shape, [&](Emitter &out, Indices at) {
        Index column = at.pop_back_val();
        at.insert(at.begin() + axis, column);
        return readAt(out, tensor, at, out.less(column, length));
      });
  kernel.getInputsMutable().append(copy.getResult());
  packing::shareCopy(outlineKernel(copy.getOperation()));
  Value padded = kernel.getBody()->addArgument(type, read.getLoc());

  Block &body = factor.body;
  body.back().erase();
  Emitter out(&body, read.getLoc());
  Indices at = elementAt(read, out.analysis.get(body.getArguments()));
  std::rotate(at.begin() + axis, at.begin() + axis + 1, at.end());
  out.emit<YieldOp>(readAt(out, padded, at));
  eraseDeadOps(body);
  if (inner.use_empty()) {
    kernel.getInputsMutable().erase(inner.getArgNumber());
    kernel.getBody()->eraseArgument(inner.getArgNumber());
  }
}

/// Rates are rough ones of an H100.
void packing::alignRows(ArrayRef<Factor> factors) {
  constexpr double kLaunchUs = 3, kBytesPerUs = 2e6, kSavedUs = 4e-9,
                   kMostBytes = 0x1p30;
  constexpr int64_t kLeastSide = 256;
  auto contract = cast<ContractOp>(factors[0].body.getParentOp());
  FailureOr<Target> target = targetOf(contract);
  if (failed(target) || !target->hasWarpGroups() ||
      usesSizes(contract->getParentOp()) ||
      std::min({factors[0].reuse, factors[1].reuse, contract.getInner()[0]}) <
          kLeastSide)
    return;
  SmallVector<std::pair<const Factor *, size_t>, 2> misaligned;
  double bytes = 0;
  for (const Factor &factor : factors) {
    std::optional<size_t> axis = rowAxisOf(factor);
    if (!axis)
      return;
    if (isAligned(tensorOf(factor)))
      continue;
    misaligned.emplace_back(&factor, *axis);
    bytes += 2 * static_cast<double>(factor.elements);
  }
  double saved =
      static_cast<double>(product(iterationShapeOf(contract))) * kSavedUs;
  if (misaligned.empty() || bytes > kMostBytes ||
      !decide(contract, "pack", saved > kLaunchUs + 2 * bytes / kBytesPerUs))
    return;
  for (auto [factor, axis] : misaligned)
    padRows(*factor, axis);
}
