#include "kb/Analysis/KernelParts.h"
#include "kb/Analysis/Codes.h"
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

/// Whether `op` reduces short rows of a tensor that `other` loads alike.
static bool sharesLoads(Operation *op, Operation *other) {
  if (!isa<ReduceOp>(op) || !isa<ReduceOp>(other) ||
      domainOf(op) != domainOf(other) ||
      iterationShapeOf(op) != iterationShapeOf(other) ||
      product(cast<ReduceOp>(op).getInner()) > kLongestRowInRegisters)
    return false;
  IndexPool pool;
  Indices point = anyPointOf(iterationShapeOf(op), pool);
  return llvm::any_of(readsOf(op), [&](ReadOp own) {
    return isAffine(own) &&
           elementsTouched(own) >= product(iterationShapeOf(op)) &&
           llvm::any_of(readsOf(other), [&](ReadOp read) {
             return read.getSource() == own.getSource() && isAffine(read) &&
                    elementAt(read, point) == elementAt(own, point);
           });
  });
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

/// Fills in the kind of statistics that have `kShortAttr`, if they have one.
static bool chooseShortKind(Statistics &statistics, ContractOp contract,
                            ArrayRef<unsigned> reduced) {
  constexpr int64_t kLongestRow = 256;
  ReduceOp reduce = statistics.reduce;
  if (byteWidth(contract.getType()) != 4 ||
      llvm::any_of(reduce.getResultTypes(),
                   [](Type type) { return byteWidth(type) != 4; }))
    return false;
  if (statistics.batchAxes.empty()) {
    statistics.kind = Statistics::Kind::Rows;
    return product(reduce.getInner()) <= kLongestRow;
  }
  statistics.kind = Statistics::Kind::Windows;
  statistics.batchAxes.assign(reduced);
  return reduce.getNumResults() == 1 &&
         scalarTypeOf(reduce.getType(0)) == scalarTypeOf(contract.getType()) &&
         contract.getDomain() == ArrayRef(iterationShapeOf(reduce)) &&
         reduced.front() >= reduce.getDomain().size() &&
         llvm::all_of(contract->getUsers(), llvm::IsaPred<ReadOp>);
}

static std::optional<Statistics> statisticsOf(ReduceOp reduce,
                                              ContractOp contract) {
  std::optional<Partition> partition = Partition::match(reduce, contract);
  if (!partition || llvm::any_of(reduce.getResultTypes(),
                                 [](Type type) { return byteWidth(type) < 4; }))
    return std::nullopt;
  for (unsigned kept : {0U, 1U}) {
    llvm::SmallBitVector own =
        axesUsedBy(yieldedBy(contract->getRegion(1 - kept).front())[0]);
    own.reset(axesUsedBy(yieldedBy(contract->getRegion(kept).front())[0]));
    Statistics found{
        .reduce = reduce, .partition = *partition, .keptRegion = kept};
    SmallVector<unsigned> reduced;
    for (auto [axis, size] : llvm::enumerate(contract.getDomain()))
      if (size > 1 && (own[axis] || !partition->keeps(axis)))
        (partition->keeps(axis) ? found.batchAxes : reduced).push_back(axis);
    if (!reduced.empty() &&
        llvm::all_of(reduced, [&](unsigned axis) { return own[axis]; }) &&
        (reduce->hasAttr(kShortAttr)
             ? chooseShortKind(found, contract, reduced)
             : found.batchAxes.empty() || found.batchAxes.back() < reduced[0]))
      return found;
  }
  return std::nullopt;
}

/// Whether `op`, which reads the contraction at `pointAt` of each element,
/// reads the passes only at that element's row.
static bool readsOwnRows(const Statistics &statistics, Operation *op,
                         ContractOp contract,
                         function_ref<Indices(const Indices &)> pointAt) {
  IndexPool pool;
  Indices element = anyPointOf(contract.getDomain(), pool);
  ArrayRef<int64_t> rows = domainOf(statistics.reduce);
  Index row = linearize(
      ArrayRef(statistics.partition.termOf(element)).take_front(rows.size()),
      rows);
  return llvm::all_of(readsOf(op), [&](ReadOp read) {
    auto pass = read.getSource().getDefiningOp<ReduceOp>();
    return !llvm::is_contained(statistics.passes(), pass) ||
           (isAffine(read) && !read.getGuard() &&
            linearize(elementAt(read, pointAt(element)),
                      shapeOf(read.getSource())) == row);
  });
}

/// Adds a further pass over a tile's rows, or a map of them and their results.
static bool addOverRows(KernelParts &parts, Operation *op) {
  Statistics &statistics = *parts.statistics;
  auto contract = cast<ContractOp>(parts.anchors[0]);
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    std::optional<Statistics> own = statisticsOf(reduce, contract);
    if (!own || own->kind != Statistics::Kind::Rows ||
        own->keptRegion != statistics.keptRegion ||
        iterationShapeOf(op) != iterationShapeOf(statistics.reduce) ||
        domainOf(op) != domainOf(statistics.reduce) ||
        !readsOwnRows(statistics, op, contract, [&](const Indices &element) {
          return statistics.partition.termOf(element);
        }))
      return false;
    statistics.later.push_back(reduce);
    return true;
  }
  std::optional<Attachment> attachment =
      isa<MapOp>(op) ? Attachment::match(op, contract) : std::nullopt;
  if (!attachment || attachment->fanOut() != 1 || attachment->crops() ||
      !readsOwnRows(statistics, op, contract, [&](const Indices &element) {
        return attachment->point(element, 0);
      }))
    return false;
  parts.consumers.push_back({op, *attachment});
  return true;
}

/// Adds `op` to the statistics of a contraction, if it is a reduction of that
/// or reads them.
static bool addToStatistics(KernelParts &parts, Operation *op,
                            ArrayRef<Operation *> ops) {
  llvm::SmallSetVector<Operation *, 2> sources = sourcesOf(op, ops);
  bool readsProduct = sources.remove(parts.anchors[0]);
  if (!parts.statistics) {
    parts.statistics =
        statisticsOf(cast<ReduceOp>(op), cast<ContractOp>(parts.anchors[0]));
    return parts.statistics && sources.empty() &&
           (parts.statistics->kind != Statistics::Kind::Windows ||
            parts.consumers.empty());
  }
  if (!llvm::all_of(sources, llvm::IsaPred<ReduceOp>))
    return false;
  if (readsProduct)
    return parts.statistics->kind == Statistics::Kind::Rows &&
           addOverRows(parts, op);
  std::optional<Attachment> attachment =
      isa<MapOp>(op) ? attachmentOf(op, ops) : std::nullopt;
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
        (parts.statistics->kind == Statistics::Kind::Windows ||
         llvm::any_of(sourcesOf(op, ops), llvm::IsaPred<ReduceOp>)))))
    return addToStatistics(parts, op, ops);
  if (isa<MapOp>(op) && sourcesOf(op, ops).empty())
    return addBeside(parts, cast<MapOp>(op));
  if (sourcesOf(op, ops).empty()) {
    bool shares = llvm::any_of(parts.anchors, [&](Operation *anchor) {
      return sharesLoads(op, anchor);
    });
    parts.anchors.push_back(op);
    return shares && !parts.producer;
  }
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

/// What a copy takes of an operand that is unguarded elements of an input, or
/// is decoded from whole codes. `pack` is 0 for the former.
static std::optional<Codes> storedFormOf(const Factor &factor) {
  std::optional<Codes> stored =
      factor.isPlain() ? Codes{factor.read, 0} : Codes::of(factor.element);
  return stored && stored->run == 1 && !factor.scale &&
                 isa<BlockArgument>(stored->read.getSource()) &&
                 (stored->pack > 0 || !stored->read.getGuard())
             ? stored
             : std::nullopt;
}

static bool areTwins(ContractOp one, ContractOp other) {
  if (iterationShapeOf(one) != iterationShapeOf(other) ||
      one.getDomain() != other.getDomain())
    return false;
  IndexPool pool;
  Indices point = anyPointOf(iterationShapeOf(one), pool);
  return llvm::all_of(std::array{0U, 1U}, [&](unsigned side) {
    std::optional<Codes> a = storedFormOf(Factor(one, side)),
                         b = storedFormOf(Factor(other, side));
    return a && b && a->pack == b->pack &&
           a->read.getType() == b->read.getType() &&
           addressAt(a->read, point) == addressAt(b->read, point) &&
           (side == 1 ||
            (a->pack == 0 && a->read.getSource() == b->read.getSource()));
  });
}

/// Null unless `ops` are two contractions that differ only in the tensors of
/// their right operands, and one map that alone uses both.
static std::optional<KernelParts> matchPair(ArrayRef<Operation *> ops) {
  if (ops.size() != 3 || !isa<MapOp>(ops[2]) ||
      !llvm::all_of(ops.take_front(2),
                    [](Operation *op) {
                      return isa<ContractOp>(op) &&
                             llvm::all_of(op->getUsers(),
                                          llvm::IsaPred<ReadOp>);
                    }) ||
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
