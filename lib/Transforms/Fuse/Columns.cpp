#include "Columns.h"

#include "kb/Analysis/Access.h"
#include "kb/Analysis/Places.h"

using namespace mlir;
using namespace kb;

/// Layouts are assigned after fusion. A tensor tends to get that of the graph's
/// inputs and results of its shape.
static TensorSpec likelyLayoutOf(Value tensor, func::FuncOp graph) {
  TensorSpec own = specOf(tensor.getType());
  auto isAlike = [&](Type type) {
    auto other = dyn_cast<RankedTensorType>(type);
    return other && other.getShape() == shapeOf(tensor);
  };
  if (!tensor.getDefiningOp())
    return own;
  for (Type type : graph.getArgumentTypes())
    if (isAlike(type) && !specOf(type).isContiguous())
      return specOf(type);
  // kb-place-results reports a place that is wrong.
  if (auto places = llvm::expectedToOptional(placesOf(graph)))
    for (auto [place, type] : llvm::zip_equal(*places, graph.getResultTypes()))
      if (TensorSpec spec = isAlike(type) ? specOf(typeIn(place, tensor)) : own;
          !spec.isContiguous())
        return spec;
  return own;
}

/// The bytes of the columns that `reduce` reads side by side, or 0 if it has
/// rows.
static int64_t bytesAcrossColumns(ReduceOp reduce) {
  int64_t columns = product(reduce.getDomain()),
          terms = product(reduce.getInner());
  // A concatenation has a read for each part.
  int64_t inColumns = 0, narrowest = 8;
  for (ReadOp read : readsOf(reduce)) {
    if (!isAffine(read) || elementsTouched(read) < terms)
      continue;
    TensorSpec layout = likelyLayoutOf(read.getSource(),
                                       reduce->getParentOfType<func::FuncOp>());
    if (llvm::none_of(llvm::seq(reduce.getDomain().size()), [&](size_t axis) {
          return stepAlong(read, axis, layout) == 1;
        }))
      continue;
    inColumns += std::min(elementsTouched(read), kMaxElements);
    narrowest = std::min(narrowest, byteWidth(read.getType()));
  }
  return inColumns >= product({columns, terms}) ? columns * narrowest : 0;
}

bool kb::readsColumns(ReduceOp reduce) {
  return bytesAcrossColumns(reduce) > 0;
}

bool kb::hasFewLongColumns(ReduceOp reduce) {
  // Two sectors for each multiprocessor.
  constexpr int64_t kWidestBytes = 8192, kShortest = 2048;
  if (product(reduce.getInner()) < kShortest)
    return false;
  int64_t bytes = bytesAcrossColumns(reduce);
  return bytes > 0 && bytes < kWidestBytes;
}

bool kb::fitsInClusters(ReduceOp reduce) {
  constexpr int64_t kNarrowestBytes = 256, kLongest = 8192,
                    kMostBytes = 16 << 20;
  int64_t bytes = bytesAcrossColumns(reduce),
          terms = product(reduce.getInner());
  FailureOr<Target> target = targetOf(reduce);
  return succeeded(target) && target->hasClusters() &&
         bytes >= kNarrowestBytes && terms <= kLongest &&
         bytes * terms <= kMostBytes;
}

bool kb::hasLargeWindow(MapOp map) {
  constexpr int64_t kFewestTaps = 9;
  llvm::SmallDenseMap<Value, int64_t> taps;
  return llvm::any_of(readsOf(map), [&](ReadOp read) {
    return ++taps[read.getSource()] == kFewestTaps;
  });
}

bool kb::turnsRows(const KernelParts &parts) {
  constexpr int64_t kShortest = 32, kFewest = 1 << 18;
  auto reduce = dyn_cast<ReduceOp>(parts.anchors[0]);
  if (!reduce || parts.consumers.empty() || reduce.getInner().size() != 1)
    return false;
  const auto &[op, attachment] = parts.consumers.back();
  auto map = dyn_cast<MapOp>(op);
  auto graph = op->getParentOfType<func::FuncOp>();
  size_t rank = reduce.getDomain().size();
  if (!map || attachment.fanOut() < kShortest ||
      product(map.getDomain()) < kFewest ||
      llvm::none_of(readsOf(reduce), [&](ReadOp read) {
        return stepAlong(read, rank, likelyLayoutOf(read.getSource(), graph)) ==
               1;
      }))
    return false;
  TensorSpec layout = likelyLayoutOf(map, graph);
  auto addressOfTerm = [&](int64_t term) {
    Index position =
        linearize(attachment.point(Indices(rank), term), map.getDomain());
    return addressOf(layout, delinearize(position, layout.shape)).constant();
  };
  return addressOfTerm(1) - addressOfTerm(0) >= kShortest;
}
