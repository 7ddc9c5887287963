#include "Reasons.h"
#include "Columns.h"
#include "Inlining.h"

#include "kb/Analysis/Factor.h"

using namespace mlir;
using namespace kb;

bool kb::hasLongRows(ReduceOp reduce) {
  return product(reduce.getInner()) > kLongestRowInRegisters;
}

bool kb::isUnrelated(const KernelParts &parts) {
  if (parts.statistics)
    return false;
  // A map that the reduction does not read is left to `joinBeside`.
  return !parts.siblings.empty() ||
         (isa<ReduceOp>(parts.anchors[0]) && parts.producer &&
          !llvm::is_contained(inputsOf(parts.anchors[0]),
                              parts.producer->map->getResult(0)));
}

bool kb::isBurden(Operation *last, const KernelParts &parts) {
  constexpr int64_t kLight = 12;
  auto map = dyn_cast<MapOp>(last);
  return map ? isa<ContractOp>(parts.anchors[0]) && costOf(map) >= kLight
             : isa<ReduceOp>(last) && (parts.statistics || parts.producer);
}

static bool hasLongEpilogue(const KernelParts &parts) {
  return isa<ContractOp>(parts.anchors[0]) &&
         llvm::any_of(parts.consumers, [](const Consumer &consumer) {
           auto map = dyn_cast<MapOp>(consumer.op);
           return map && isLongForEpilogue(map, costOf(map));
         });
}

static int64_t largeReadsIn(Operation *op, ReduceOp reduce) {
  return llvm::count_if(readsOf(op), [&](ReadOp read) {
    return isLarge(read, product(iterationShapeOf(reduce)));
  });
}

const char *kb::whyApart(const KernelParts &parts) {
  if (hasLongEpilogue(parts))
    return "so long an epilogue would hold up the product";
  if (parts.statistics && parts.statistics->kind != Statistics::Kind::Long)
    return nullptr;
  // Statistics rule out a split of k, which deep products need more.
  constexpr int64_t kDeepest = 2048;
  constexpr const char *kShortRows =
      "its rows are short enough to stay in registers in a kernel of its own";
  if (parts.statistics && !hasLongRows(parts.statistics->reduce))
    return kShortRows;
  if (parts.statistics)
    return product(cast<ContractOp>(parts.anchors[0]).getInner()) > kDeepest
               ? "the product is too deep to do without a split of k"
               : nullptr;
  auto reduce = dyn_cast<ReduceOp>(parts.anchors[0]);
  if (!reduce)
    return nullptr;
  auto slidesWindow = [](const Consumer &consumer) {
    auto map = dyn_cast<MapOp>(consumer.op);
    return map && consumer.attachment.fanOut() > 1 && hasLargeWindow(map);
  };
  if ((parts.producer && hasLargeWindow(parts.producer->map) &&
       hasFewLongColumns(reduce)) ||
      (llvm::any_of(parts.consumers, slidesWindow) && readsColumns(reduce)))
    return "neighbouring windows would no longer share their loads";
  if (parts.producer)
    return hasLongRows(reduce) ? nullptr : kShortRows;
  bool walksAgain = parts.anchors.size() > 1 ||
                    llvm::any_of(parts.consumers, [](const Consumer &consumer) {
                      return consumer.attachment.fanOut() > 1;
                    });
  if (walksAgain && hasFewLongColumns(reduce) && !fitsInClusters(reduce))
    return "a column that is walked twice takes one block, and the columns "
           "are too long and too few";
  // A window over the terms takes as long as a longer row.
  int64_t loads = 0;
  for (const Consumer &consumer : parts.consumers)
    loads += largeReadsIn(consumer.op, reduce);
  loads = std::max(loads, largeReadsIn(reduce, reduce));
  return walksAgain &&
                 product(reduce.getInner()) * std::max<int64_t>(loads / 2, 1) >
                     std::max<int64_t>(16384,
                                       1024 * product(reduce.getDomain()))
             ? "a row that is walked twice takes one block, and the rows are "
               "too long and too few"
             : nullptr;
}

const char *kb::whyNoSchedule(Operation *op) {
  if (op->getNumOperands() > 0)
    return "it writes into another tensor";
  if (isa<ContractOp, ScanOp, SortOp>(op))
    return "a product, a scan or a sort starts a kernel of its own";
  return isa<ReduceOp>(op)
             ? "it does not run over that kernel's rows"
             : "it does not read that kernel's results element for element";
}
