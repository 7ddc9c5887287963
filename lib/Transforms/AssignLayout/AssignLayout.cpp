// kb-assign-layout gives strides to each tensor that one kernel hands to
// another; the graph's results keep theirs, and so do the tensors of a kernel
// that has its config. Where the graph takes or gives images with channels
// last, the tensors that go with them follow. Readers come before that: a
// contraction that could not load whole vectors, or a large one of TF32, asks
// for its k or its channels to be the innermost axis, and a map passes that
// wish on to what it reads. Nothing turns the rows of a norm or a softmax. Any
// other map's result takes the axis order of its inputs, so that neither side
// of the kernel is transposed.
//
// Before:  %y = kb.kernel(%x) : (tensor<4x8xf32, #kb.layout<[1, 4], offset 0>>)
//                 -> tensor<4x8xf32>
// After:          -> tensor<4x8xf32, #kb.layout<[1, 4], offset 0>>

#include "Companions.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Factor.h"
#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Primitives.h"
#include "kb/Transforms/GraphKnobs.h"
#include "kb/Transforms/Passes.h"

#include "llvm/ADT/MapVector.h"

#include <numeric>

namespace kb {
#define GEN_PASS_DEF_ASSIGNLAYOUT
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

/// `order` has the axes from the innermost.
static TensorSpec laidOut(Value tensor, ArrayRef<unsigned> order) {
  TensorSpec spec = specOf(tensor.getType());
  int64_t next = 1;
  for (unsigned axis : order)
    spec.strides[axis] = std::exchange(next, next * spec.shape[axis]);
  return spec;
}

static SmallVector<unsigned> rowMajorOrder(Value tensor) {
  SmallVector<unsigned> order(shapeOf(tensor).size());
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

static TensorSpec withInnermost(Value tensor, unsigned axis) {
  SmallVector<unsigned> order = rowMajorOrder(tensor);
  llvm::erase(order, axis);
  order.insert(order.begin(), axis);
  return laidOut(tensor, order);
}

/// The tensor outside the kernel that `read` reads, or null.
static Value outerOf(ReadOp read) {
  auto argument = dyn_cast<BlockArgument>(read.getSource());
  return argument ? argument.getOwner()->getParentOp()->getOperand(
                        argument.getArgNumber())
                  : Value();
}

/// The reads of `map` whose tensors are about as large as its result.
static SmallVector<ReadOp> largeReadsOf(MapOp map) {
  SmallVector<ReadOp> reads = readsOf(map);
  int64_t size = product(shapeOf(map));
  llvm::erase_if(reads, [&](ReadOp read) {
    return !outerOf(read) || elementsTouched(read) < size;
  });
  return reads;
}

/// How far `read`, which is in `map`, moves in `layout` with one step along an
/// axis of the map's result.
static int64_t distanceAlong(MapOp map, ReadOp read, unsigned axis,
                             const TensorSpec &layout) {
  if (shapeOf(map)[axis] < 2)
    return 0;
  auto addressOfElement = [&](int64_t position) {
    return addressAt(read, delinearize(position, map.getDomain()), layout)
        .constant();
  };
  return std::abs(addressOfElement(rowMajorStrides(shapeOf(map))[axis]) -
                  addressOfElement(0));
}

/// The order in which `map` walks the tensors of `reads`, if they agree.
static std::optional<TensorSpec> likeReads(MapOp map, ArrayRef<ReadOp> reads) {
  std::optional<TensorSpec> common;
  for (ReadOp read : reads) {
    // Nothing is known of the order in which a gather walks.
    if (!isAffine(read))
      return std::nullopt;
    SmallVector<unsigned> order = rowMajorOrder(map);
    Shape distances;
    for (unsigned axis : llvm::reverse(order))
      distances.push_back(
          distanceAlong(map, read, axis, specOf(read.getSource().getType())));
    for (auto [size, distance] : llvm::zip_equal(shapeOf(map), distances))
      if (size > 1 && distance == 0)
        return std::nullopt;
    llvm::sort(order, [&](unsigned a, unsigned b) {
      return std::pair(distances[a], b) < std::pair(distances[b], a);
    });
    TensorSpec spec = laidOut(map, order);
    if (common && *common != spec)
      return std::nullopt;
    common = spec;
  }
  return common;
}

/// An epilogue with no large input follows its product, if it would otherwise
/// have to turn that.
static std::optional<TensorSpec> likeInputs(MapOp map) {
  SmallVector<ReadOp> reads = largeReadsOf(map);
  if (!reads.empty())
    return likeReads(map, reads);
  for (ReadOp read : readsOf(map))
    if (auto product = read.getSource().getDefiningOp<ContractOp>();
        product && product.getInner().size() == 1)
      reads.push_back(read);
  std::optional<TensorSpec> spec = likeReads(map, reads);
  return spec && !spec->shape.empty() && spec->shape.back() > 1 &&
                 spec->strides.back() != 1
             ? spec
             : std::nullopt;
}

/// The axis of `read`'s tensor that moves with one of the result of `map`.
static std::optional<unsigned> axisAlong(MapOp map, ReadOp read,
                                         unsigned axis) {
  auto positions = TensorSpec::rowMajor(DType::U8, shapeOf(read.getSource()));
  int64_t distance = distanceAlong(map, read, axis, positions);
  for (auto [own, size, place] :
       llvm::enumerate(positions.shape, positions.strides))
    if (size > 1 && place == distance)
      return own;
  return std::nullopt;
}

/// The one that moves by 1 with an argument of its body.
static std::optional<unsigned> axisWalkedBy(ReadOp read, unsigned argument) {
  for (unsigned axis : rowMajorOrder(read.getSource()))
    if (shapeOf(read.getSource())[axis] > 1 &&
        stepAlong(read, argument, withInnermost(read.getSource(), axis)) == 1)
      return axis;
  return std::nullopt;
}

/// Neighbouring threads of a depthwise convolution with channels last load each
/// tap a whole filter apart. This gives them a copy with channels last too.
static void turnFilters(KernelOp kernel, MapOp map) {
  constexpr int64_t kFewestResults = 1 << 20, kFewestTaps = 4, kLeastReuse = 64,
                    kSectorBytes = 32;
  TensorSpec result = specOf(map.getType());
  int64_t size = product(result.shape);
  auto axes = llvm::seq(result.shape.size());
  auto fastest = llvm::find_if(axes, [&](size_t axis) {
    return result.strides[axis] == 1 && result.shape[axis] > 1;
  });
  if (size < kFewestResults || fastest == axes.end())
    return;
  llvm::SmallMapVector<Value, SmallVector<ReadOp>, 4> taps;
  for (ReadOp read : readsOf(map))
    taps[read.getSource()].push_back(read);
  for (auto &[source, reads] : taps) {
    Value filter = outerOf(reads[0]);
    if (!filter || std::ssize(reads) < kFewestTaps || !isAffine(reads[0]) ||
        product(shapeOf(filter)) > size / kLeastReuse ||
        !llvm::all_of(source.getUsers(), llvm::IsaPred<ReadOp>))
      continue;
    std::optional<unsigned> axis = axisAlong(map, reads[0], *fastest);
    int64_t stride = axis ? specOf(filter.getType()).strides[*axis] : 0;
    // A thread that takes all of some small filters loads them as vectors.
    if (stride <= std::ssize(reads) &&
        stride * byteWidth(filter.getType()) <= kSectorBytes)
      continue;
    OpBuilder builder(kernel);
    MapOp copy = buildCopy(builder, map.getLoc(), filter);
    auto argument = cast<BlockArgument>(source);
    kernel->setOperand(argument.getArgNumber(), copy);
    Value turned = outlineKernel(copy.getOperation()).getResult(0);
    setResultType(turned, tensorTypeFor(withInnermost(turned, *axis),
                                        kernel.getContext()));
  }
}

/// Only along k can the tensor cores take TF32 from shared memory in bulk,
/// which matters where the arithmetic outlasts the bytes.
static bool lacksRowsAlongK(const Factor &factor, const TensorSpec &layout) {
  constexpr int64_t kLeast = 192;
  auto contract = cast<ContractOp>(factor.body.getParentOp());
  return contract.getTf32() && yieldedBy(factor.body)[0].getType().isF32() &&
         std::min(factor.reuse, product(contract.getInner())) >= kLeast &&
         llvm::none_of(llvm::seq(contract.getInner().size()), [&](size_t k) {
           return std::abs(stepAlong(factor.read,
                                     contract.getDomain().size() + k,
                                     layout)) == 1;
         });
}

/// The axis that `factor`'s tensor should have innermost, if `layout` is slow.
static std::optional<unsigned> wishOf(const Factor &factor,
                                      const TensorSpec &layout) {
  auto contract = cast<ContractOp>(factor.body.getParentOp());
  ReadOp read = factor.read;
  if (factor.vectorBytesIn(layout) == kVectorBytes &&
      !lacksRowsAlongK(factor, layout))
    return std::nullopt;
  size_t rank = contract.getDomain().size();
  auto arguments = llvm::seq(rank, rank + contract.getInner().size());
  // A filter's gradient sums over the batch and the pixels. No other kernel
  // wants one of those innermost, so it takes its vectors along the channels.
  if (contract.getInner().size() > 1 && factor.axisWalkedBy(rank) == 0U)
    arguments = llvm::seq(rank);
  for (size_t argument : arguments)
    if (std::optional<unsigned> axis = factor.axisWalkedBy(argument);
        axis && factor.vectorBytesIn(withInnermost(read.getSource(), *axis)) ==
                    kVectorBytes)
      return axis;
  return std::nullopt;
}

/// The length of the rows that a kernel keeps in registers for several passes,
/// or 0. Shorter ones are windows, which suit any layout.
static int64_t rowLengthOf(const KernelParts &parts) {
  constexpr int64_t kShortest = 64;
  auto reduce =
      parts.anchors.empty() ? ReduceOp() : dyn_cast<ReduceOp>(parts.anchors[0]);
  if (!reduce || llvm::none_of(parts.consumers, [](const Consumer &each) {
        return each.attachment.fanOut() > 1;
      }))
    return 0;
  int64_t length = product(reduce.getInner());
  return length >= kShortest ? length : 0;
}

namespace {
class LayoutAssigner {
public:
  void run(Block &block);

private:
  void noteRows(KernelOp kernel);
  void noteWishes(KernelOp kernel);
  void noteTurnedRows(ReduceOp reduce);
  void noteWish(const Factor &factor);
  void passOn(MapOp map, unsigned axis);
  void passOn(ScatterOp scatter, unsigned axis);
  void assignToScatters(Value first);
  void assign(OpResult result);

  /// The innermost axis that a tensor's first reader wants.
  llvm::DenseMap<Value, unsigned> wishes;
  /// The one that its companions have.
  llvm::DenseMap<Value, unsigned> followed;
  /// The tensors whose last axis a kernel walks as rows.
  llvm::DenseSet<Value> ofRows;
};
} // namespace

void LayoutAssigner::passOn(MapOp map, unsigned axis) {
  for (ReadOp read : readsOf(map))
    if (outerOf(read))
      if (std::optional<unsigned> own = axisAlong(map, read, axis))
        wishes[outerOf(read)] = *own;
}

void LayoutAssigner::passOn(ScatterOp scatter, unsigned axis) {
  KernelOp kernel = scatter->getParentOfType<KernelOp>();
  if (auto init = llvm::dyn_cast_or_null<BlockArgument>(scatter.getInit()))
    wishes[kernel.getOperand(init.getArgNumber())] = axis;
  llvm::SmallBitVector moving =
      axesUsedBy(yieldedBy(*scatter.getBody())[2 + axis]);
  for (ReadOp read :
       moving.count() == 1 ? readsOf(scatter) : SmallVector<ReadOp>())
    if (std::optional<unsigned> own = axisWalkedBy(read, moving.find_first());
        own && outerOf(read))
      wishes[outerOf(read)] = *own;
}

void LayoutAssigner::noteRows(KernelOp kernel) {
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  if (int64_t length = parts ? rowLengthOf(*parts) : 0)
    for (Value tensor :
         llvm::concat<Value>(kernel->getOperands(), kernel->getResults()))
      if (shapeOf(tensor).size() > 1 && shapeOf(tensor).back() == length)
        ofRows.insert(tensor);
}

/// A product can store its result either way round, and a kernel of rows reads
/// only one of them well.
void LayoutAssigner::noteTurnedRows(ReduceOp reduce) {
  unsigned term = reduce.getDomain().size();
  SmallVector<ReadOp> reads = readsOf(reduce);
  llvm::erase_if(reads, [&](ReadOp read) {
    return !outerOf(read) || !isAffine(read) ||
           elementsTouched(read) < product(iterationShapeOf(reduce));
  });
  if (reduce.getInner().size() != 1 || llvm::none_of(reads, [&](ReadOp read) {
        return strideAlong(read, term) == 1;
      }))
    return;
  for (ReadOp read : reads) {
    auto source = outerOf(read).getDefiningOp<KernelOp>();
    if (!source || source.getOps<ContractOp>().empty() ||
        strideAlong(read, term) == 1)
      continue;
    if (std::optional<unsigned> axis = axisWalkedBy(read, term))
      wishes[outerOf(read)] = *axis;
  }
}

void LayoutAssigner::noteWish(const Factor &factor) {
  if (!factor.isCopyable() || !outerOf(factor.read))
    return;
  Value tensor = outerOf(factor.read);
  TensorSpec own = specOf(tensor.getType()), layout = own;
  if (tensor.getDefiningOp() && followed.contains(tensor))
    layout = withInnermost(tensor, followed.lookup(tensor));
  if (std::optional<unsigned> axis = wishOf(factor, layout))
    wishes[tensor] = *axis;
  else if (factor.vectorBytesIn(own) > factor.vectorBytesIn(layout))
    followed.erase(tensor);
}

void LayoutAssigner::noteWishes(KernelOp kernel) {
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  for (OpResult result : kernel->getResults()) {
    if (ofRows.contains(result))
      wishes.erase(result);
    if (auto map = innerOf(result).getDefiningOp<MapOp>();
        map && wishes.contains(result))
      passOn(map, wishes.lookup(result));
    if (auto scatter = innerOf(result).getDefiningOp<ScatterOp>();
        scatter && !scatter.getCombiner() && wishes.contains(result))
      passOn(scatter, wishes.lookup(result));
  }
  if (parts && parts->chain)
    return;
  if (parts && rowLengthOf(*parts) > 0)
    noteTurnedRows(cast<ReduceOp>(parts->anchors[0]));
  for (ContractOp contract : kernel.getOps<ContractOp>())
    for (unsigned region : {0U, 1U})
      noteWish(Factor(contract, region));
}

/// A long concatenation is scatters, each into the result of the one before.
/// This gives their results, or none if one has a layout that must stay.
static Values filledInTurn(Value first) {
  Values all = {first};
  for (size_t next = 0; next < all.size(); ++next) {
    auto owner = all[next].getDefiningOp<KernelOp>();
    if (owner.getConfig() || makesDense(innerOf(all[next]).getDefiningOp()))
      return {};
    for (OpOperand &use : all[next].getUses()) {
      auto user = dyn_cast<KernelOp>(use.getOwner());
      if (!user || user.getConfig())
        return {};
      Value argument = user.getBody()->getArgument(use.getOperandNumber());
      for (auto [inner, outer] :
           llvm::zip_equal(yieldedBy(*user.getBody()), user.getResults()))
        if (llvm::is_contained(argument.getUsers(), inner.getDefiningOp()))
          all.push_back(outer);
    }
  }
  return all;
}

void LayoutAssigner::assignToScatters(Value first) {
  Values all = filledInTurn(first);
  for (Value tensor : llvm::reverse(all)) {
    const auto &axes = wishes.contains(tensor) ? wishes : followed;
    if (!axes.contains(tensor))
      continue;
    Type type = tensorTypeFor(withInnermost(tensor, axes.lookup(tensor)),
                              tensor.getContext());
    for (Value each : all)
      setResultType(each, type);
    return;
  }
}

void LayoutAssigner::assign(OpResult result) {
  Value inner = innerOf(result);
  if (auto scatter = inner.getDefiningOp<ScatterOp>();
      scatter && !scatter.getInit())
    return assignToScatters(result);
  auto isOnlyRead = [](OpOperand &use) {
    auto user = dyn_cast<KernelOp>(use.getOwner());
    return user && !user.getConfig() &&
           llvm::all_of(
               user.getBody()->getArgument(use.getOperandNumber()).getUsers(),
               llvm::IsaPred<ReadOp>);
  };
  auto map = inner.getDefiningOp<MapOp>();
  if ((!map && !inner.getDefiningOp<ContractOp>()) ||
      product(shapeOf(result)) == 0 ||
      cast<KernelOp>(result.getOwner()).getConfig() ||
      !llvm::all_of(result.getUses(), isOnlyRead))
    return;
  if (wishes.contains(result) &&
      withInnermost(result, wishes.lookup(result)) !=
          specOf(result.getType()) &&
      !decide(inner.getDefiningOp(), "layout", true))
    wishes.erase(result);
  std::optional<TensorSpec> spec;
  if (wishes.contains(result))
    spec = withInnermost(result, wishes.lookup(result));
  else if (map)
    spec = likeInputs(map);
  if (auto axis = followed.find(result);
      axis != followed.end() && !wishes.contains(result) &&
      (!spec || spec->strides[axis->second] != 1))
    spec = withInnermost(result, axis->second);
  if (spec)
    setResultType(result, tensorTypeFor(*spec, result.getContext()));
}

void LayoutAssigner::run(Block &block) {
  for (KernelOp kernel : block.getOps<KernelOp>())
    noteRows(kernel);
  followed = spreadInnermostAxes(block, ofRows);
  for (Operation &op : llvm::reverse(block))
    if (auto kernel = dyn_cast<KernelOp>(op))
      noteWishes(kernel);
  for (KernelOp kernel : block.getOps<KernelOp>())
    for (OpResult result : kernel->getResults())
      assign(result);
  for (KernelOp kernel : block.getOps<KernelOp>())
    if (!kernel.getConfig() && kernel.getOps<ContractOp>().empty())
      for (MapOp map : kernel.getOps<MapOp>())
        turnFilters(kernel, map);
}

namespace {
struct AssignLayoutPass : kb::impl::AssignLayoutBase<AssignLayoutPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        LayoutAssigner().run(function.front());
  }
};
} // namespace
