#include "kb/Analysis/KernelParts.h"

using namespace mlir;
using namespace kb;

/// How `op` reads the anchors, if it reads no other of `ops` and all alike.
static std::optional<Attachment> attachmentOf(Operation *op,
                                              ArrayRef<Operation *> ops) {
  std::optional<Attachment> common;
  for (ReadOp read : readsOf(op)) {
    Operation *source = read.getSource().getDefiningOp();
    if (!llvm::is_contained(ops, source))
      continue;
    std::optional<Attachment> each =
        isAnchor(source) ? Attachment::match(op, source) : std::nullopt;
    if (!each || (common && *common != *each))
      return std::nullopt;
    common = std::move(each);
  }
  return common;
}

/// Whether `op` reduces the rows of `first` again, reading each row's own
/// result.
static bool sharesRows(Operation *op, Operation *first,
                       const Attachment &attachment) {
  if (!isa<ReduceOp>(op) || !isa<ReduceOp>(first) ||
      domainOf(op) != domainOf(first) ||
      iterationShapeOf(op) != iterationShapeOf(first))
    return false;
  IndexPool pool;
  Indices row;
  for (int64_t size : domainOf(first))
    row.push_back(pool.below(size));
  Indices point = attachment.point(row, 0);
  return ArrayRef(point).take_front(row.size()) == ArrayRef(row);
}

static bool fanOutFits(const KernelParts &parts, Operation *op,
                       const Attachment &attachment) {
  Operation *anchor = parts.anchors.front();
  int64_t fanOut = attachment.fanOut();
  if (auto reduce = dyn_cast<ReduceOp>(anchor))
    return fanOut == 1 || fanOut == product(reduce.getInner());
  if (isa<ContractOp>(anchor) || attachment.readsTotal())
    return fanOut == 1 && isa<MapOp>(op);
  return llvm::all_of(parts.consumers, [&](const Consumer &other) {
    return other.attachment.readsTotal() || other.attachment.fanOut() == fanOut;
  });
}

std::optional<KernelParts> KernelParts::match(ArrayRef<Operation *> ops) {
  KernelParts parts;
  if (!isAnchor(ops.front())) {
    parts.lone = ops.front();
    return ops.size() == 1 ? std::optional(parts) : std::nullopt;
  }
  if (product(iterationShapeOf(ops.front())) == 0)
    return std::nullopt;
  parts.anchors.push_back(ops.front());
  for (Operation *op : ops.drop_front()) {
    // A sort has its own schedule, and an initial tensor is written in place.
    if (isa<SortOp>(op) || op->getNumOperands() > 0)
      return std::nullopt;
    std::optional<Attachment> attachment = attachmentOf(op, ops);
    if (!attachment || product(iterationShapeOf(op)) == 0)
      return std::nullopt;
    if (isAnchor(op) ? !sharesRows(op, ops.front(), *attachment)
                     : !fanOutFits(parts, op, *attachment))
      return std::nullopt;
    if (isAnchor(op))
      parts.anchors.push_back(op);
    else
      parts.consumers.push_back({op, *attachment});
  }
  return parts;
}

std::optional<KernelParts> KernelParts::match(KernelOp kernel) {
  SmallVector<Operation *> ops;
  for (Operation &op : kernel.getBody()->without_terminator())
    ops.push_back(&op);
  return match(ops);
}
