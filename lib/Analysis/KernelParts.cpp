#include "kb/Analysis/KernelParts.h"
#include "kb/Analysis/Factor.h"
#include "kb/Analysis/Neighbours.h"

#include "llvm/ADT/SetVector.h"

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
        isAnchor(source) || source == neighboursOf(ops[0])
            ? Attachment::match(op, source)
            : std::nullopt;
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
  Indices row = anyPointOf(domainOf(first), pool);
  Indices point = attachment.point(row, 0);
  return ArrayRef(point).take_front(row.size()) == ArrayRef(row);
}

static bool fanOutFits(const KernelParts &parts, Operation *op,
                       const Attachment &attachment) {
  Operation *anchor = parts.anchors.front();
  int64_t fanOut = attachment.fanOut();
  if (auto reduce = dyn_cast<ReduceOp>(anchor))
    return fanOut == 1 ||
           (fanOut == product(reduce.getInner()) && !parts.producer);
  if (isa<ContractOp>(anchor))
    return fanOut == 1;
  if (attachment.readsTotal())
    return fanOut == 1 && isa<MapOp>(op);
  return llvm::all_of(parts.consumers, [&](const Consumer &other) {
    return other.attachment.readsTotal() || other.attachment.fanOut() == fanOut;
  });
}

/// Those of `ops` that `op` reads.
static llvm::SmallSetVector<Operation *, 2>
sourcesOf(Operation *op, ArrayRef<Operation *> ops) {
  llvm::SmallSetVector<Operation *, 2> sources;
  for (ReadOp read : readsOf(op))
    if (llvm::is_contained(ops, read.getSource().getDefiningOp()))
      sources.insert(read.getSource().getDefiningOp());
  return sources;
}

static std::optional<Statistics> statisticsOf(ReduceOp reduce,
                                              ContractOp contract) {
  std::optional<Partition> partition = Partition::match(reduce, contract);
  if (!partition || llvm::any_of(reduce.getResultTypes(),
                                 [](Type type) { return byteWidth(type) < 4; }))
    return std::nullopt;
  for (unsigned kept : {0U, 1U}) {
    llvm::SmallBitVector reduced =
        axesUsedBy(yieldedBy(contract->getRegion(1 - kept).front())[0]);
    reduced.reset(axesUsedBy(yieldedBy(contract->getRegion(kept).front())[0]));
    if (llvm::all_of(llvm::enumerate(contract.getDomain()), [&](auto axis) {
          return axis.value() == 1 ||
                 partition->keeps(axis.index()) != reduced[axis.index()];
        }))
      return Statistics{reduce, *partition, kept};
  }
  return std::nullopt;
}

/// Adds `op` to the statistics of a contraction, if it is their reduction or
/// reads nothing else of `ops`.
static bool addToStatistics(KernelParts &parts, Operation *op,
                            ArrayRef<Operation *> ops) {
  if (sourcesOf(op, ops).size() != 1)
    return false;
  if (!parts.statistics) {
    parts.statistics =
        statisticsOf(cast<ReduceOp>(op), cast<ContractOp>(parts.anchors[0]));
    return parts.statistics.has_value();
  }
  std::optional<Attachment> attachment =
      isa<MapOp>(op) ? Attachment::match(op, parts.statistics->reduce)
                     : std::nullopt;
  if (!attachment || attachment->fanOut() != 1)
    return false;
  parts.statistics->consumers.push_back({op, *attachment});
  return true;
}

/// Makes `map` the producer of the reduction, if they read one tensor alike.
static bool addBeside(KernelParts &parts, MapOp map) {
  auto reduce = dyn_cast<ReduceOp>(parts.anchors[0]);
  if (!reduce || parts.producer || parts.anchors.size() > 1 ||
      llvm::any_of(parts.consumers, [](const Consumer &consumer) {
        return consumer.attachment.fanOut() > 1;
      }))
    return false;
  IndexPool pool;
  Indices point = anyPointOf(map.getDomain(), pool);
  auto positions = TensorSpec::rowMajor(DType::U8, shapeOf(map));
  for (ReadOp read : readsOf(map)) {
    if (shapeOf(read.getSource()) != shapeOf(map) ||
        addressAt(read, point, positions) != linearize(point, map.getDomain()))
      continue;
    if (auto partition = Partition::match(reduce, read.getSource())) {
      parts.producer = {map, *partition};
      return true;
    }
  }
  return false;
}

/// Whether the initial tensor of a scatter is an input of its kernel, and
/// nothing else there needs that.
static bool overwritesInput(Operation *op) {
  auto scatter = cast<ScatterOp>(op);
  return isa<KernelOp>(op->getParentOp()) &&
         isa<BlockArgument>(scatter.getInit()) && scatter.getInit().hasOneUse();
}

static bool attach(KernelParts &parts, Operation *op,
                   ArrayRef<Operation *> ops) {
  if (isa<SortOp>(op) || product(iterationShapeOf(op)) == 0 ||
      (op->getNumOperands() > 0 &&
       (!overwritesInput(op) || cast<ScatterOp>(op).getCombiner() ||
        isa<ScanOp>(parts.anchors[0]))))
    return false;
  if (MapOp neighbours = neighboursOf(parts.anchors[0])) {
    if (op == neighbours)
      return !parts.producer;
    if (isAnchor(op))
      return false;
  }
  if (isa<ContractOp>(parts.anchors[0]) &&
      (isa<ReduceOp>(op) ||
       (parts.statistics &&
        sourcesOf(op, ops).contains(parts.statistics->reduce))))
    return addToStatistics(parts, op, ops);
  if (isa<MapOp>(op) && sourcesOf(op, ops).empty())
    return addBeside(parts, cast<MapOp>(op));
  std::optional<Attachment> attachment = attachmentOf(op, ops);
  if (!attachment)
    return false;
  if (isAnchor(op)) {
    parts.anchors.push_back(op);
    return !parts.producer && sharesRows(op, parts.anchors[0], *attachment);
  }
  if (!fanOutFits(parts, op, *attachment))
    return false;
  parts.consumers.push_back({op, *attachment});
  return true;
}

std::optional<KernelParts> KernelParts::match(ArrayRef<Operation *> ops) {
  KernelParts parts;
  if (ops.size() == 1 && !isAnchor(ops[0])) {
    parts.lone = ops[0];
    return parts;
  }
  if (llvm::all_of(ops, [&](Operation *op) {
        return isa<MapOp>(op) && sourcesOf(op, ops).empty();
      })) {
    for (Operation *op : ops)
      parts.siblings.push_back(cast<MapOp>(op));
    return parts;
  }
  ArrayRef<Operation *> rest = ops;
  if (auto map = dyn_cast<MapOp>(ops[0]); map && isa<ReduceOp>(ops[1])) {
    std::optional<Partition> partition =
        Partition::match(cast<ReduceOp>(ops[1]), map);
    if (!partition)
      return std::nullopt;
    parts.producer = {map, *partition};
    rest = rest.drop_front();
  }
  if (!isAnchor(rest[0]) || product(iterationShapeOf(rest[0])) == 0)
    return std::nullopt;
  parts.anchors.push_back(rest[0]);
  for (Operation *op : rest.drop_front())
    if (!attach(parts, op, ops))
      return std::nullopt;
  return parts;
}

static bool areTwins(ContractOp one, ContractOp other) {
  if (iterationShapeOf(one) != iterationShapeOf(other) ||
      one.getDomain() != other.getDomain())
    return false;
  IndexPool pool;
  Indices point = anyPointOf(iterationShapeOf(one), pool);
  return llvm::all_of(std::array{0U, 1U}, [&](unsigned side) {
    Factor a(one, side), b(other, side);
    return a.isPlain() && b.isPlain() && !a.scale && !b.scale &&
           !a.read.getGuard() && !b.read.getGuard() &&
           a.read.getType() == b.read.getType() &&
           isa<BlockArgument>(a.read.getSource()) &&
           isa<BlockArgument>(b.read.getSource()) &&
           addressAt(a.read, point) == addressAt(b.read, point) &&
           (side == 1 || a.read.getSource() == b.read.getSource());
  });
}

/// Null unless `ops` are two contractions that differ only in the tensor of
/// their right operands, and one map of both.
static std::optional<KernelParts> matchPair(ArrayRef<Operation *> ops) {
  if (ops.size() != 3 || !isa<MapOp>(ops[2]) ||
      !llvm::all_of(ops.take_front(2), llvm::IsaPred<ContractOp>) ||
      sourcesOf(ops[2], ops).size() != 2 ||
      !areTwins(cast<ContractOp>(ops[0]), cast<ContractOp>(ops[1])))
    return std::nullopt;
  std::optional<Attachment> attachment = attachmentOf(ops[2], ops);
  if (!attachment || attachment->fanOut() != 1)
    return std::nullopt;
  return KernelParts{.anchors = {ops[0], ops[1]},
                     .consumers = {{ops[2], *attachment}}};
}

/// Null unless `ops` are unrelated members of one kind: contractions or
/// reductions, each followed by its own epilogue; or maps and scatters.
static std::optional<KernelParts> matchProducts(ArrayRef<Operation *> ops) {
  auto kindOf = [](Operation *op) {
    return isa<MapOp, ScatterOp>(op) ? TypeID::get<MapOp>()
                                     : op->getName().getTypeID();
  };
  auto startsMember = [&](Operation *op) { return sourcesOf(op, ops).empty(); };
  KernelParts parts;
  for (ArrayRef<Operation *> rest = ops; !rest.empty();) {
    ArrayRef<Operation *> own =
        rest.take_front(1 + rest.drop_front().take_until(startsMember).size());
    std::optional<KernelParts> each = KernelParts::match(own);
    if (!each || isa<ScanOp, SortOp>(own[0]) ||
        kindOf(own[0]) != kindOf(ops[0]) || each->statistics ||
        each->producer || product(iterationShapeOf(own[0])) == 0 ||
        llvm::any_of(own, [&](Operation *op) {
          return sourcesOf(op, ops).size() != sourcesOf(op, own).size() ||
                 (op->getNumOperands() > 0 && !overwritesInput(op));
        }))
      return std::nullopt;
    parts.products.push_back(std::move(*each));
    rest = rest.drop_front(own.size());
  }
  return parts;
}

std::optional<KernelParts> KernelParts::match(KernelOp kernel) {
  SmallVector<Operation *> ops;
  for (Operation &op : kernel.getBody()->without_terminator())
    ops.push_back(&op);
  if (std::optional<KernelParts> parts = match(ops))
    return parts;
  if (std::optional<KernelParts> parts = matchPair(ops))
    return parts;
  std::optional<Chain> chain = Chain::match(ops);
  return chain ? std::optional(KernelParts{.chain = std::move(chain)})
               : matchProducts(ops);
}

bool kb::isInChain(Operation *op) {
  auto kernel = dyn_cast<KernelOp>(op->getParentOp());
  if (!kernel || llvm::count_if(*kernel.getBody(), [](Operation &each) {
                   return isAnchor(&each);
                 }) < 2)
    return false;
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  return parts && parts->chain;
}
