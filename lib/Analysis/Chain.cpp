#include "kb/Analysis/Chain.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace kb;

static Value yieldOf(Region &region) { return yieldedBy(region.front())[0]; }

/// The primitive of the kernel that `value` is an element of, or null.
static Operation *sourceOf(Value value) {
  auto read = value.getDefiningOp<ReadOp>();
  Operation *source = read ? read.getSource().getDefiningOp() : nullptr;
  return source && source->getBlock() == read->getParentOp()->getBlock()
             ? source
             : nullptr;
}

/// The primitives of the kernel that `value` depends on.
static llvm::SmallPtrSet<Operation *, 4> membersIn(Value value) {
  llvm::SmallPtrSet<Operation *, 4> members;
  for (Operation *op : sliceOf(value))
    if (Operation *source = sourceOf(op->getResult(0)))
      members.insert(source);
  return members;
}

/// Whether `read` takes the element `expected`, where its body has `point`.
static bool readsAt(ReadOp read, ArrayRef<Index> point,
                    ArrayRef<Index> expected) {
  ArrayRef<int64_t> domain = domainOf(read.getSource().getDefiningOp());
  auto positions = TensorSpec::rowMajor(DType::U8, shapeOf(read.getSource()));
  return isAffine(read) && !read.getGuard() &&
         addressAt(read, point, positions) ==
             linearize(expected, domain).recombined();
}

namespace {
class ChainMatcher {
public:
  explicit ChainMatcher(ArrayRef<Operation *> ops) : ops(ops) {}
  bool run();

  Chain chain;

private:
  bool findAxes();
  bool addFirst(ContractOp contract);
  bool addSecond(ContractOp contract);
  bool addReduction(ReduceOp reduce);
  bool addMap(MapOp map);
  bool addExponentials(MapOp map);
  bool addEpilogue(MapOp map);
  bool addTerm(Value value, Combiner combiner);
  Value unmasked(Value value, Combiner combiner) const;
  bool readsOwnPoints(Region &body, ArrayRef<Index> point) const;
  bool needsOnlyFirsts(Value value) const;
  bool isRowResult(Operation *op) const {
    return isa<ReduceOp>(op) && llvm::is_contained(ops, op);
  }

  ArrayRef<Operation *> ops;
  IndexPool pool;
  /// Any row, and any point of the first products in it.
  Indices row, point;
  Shape all;
  SmallVector<ChainTerm> secondTerms;
};
} // namespace

bool ChainMatcher::findAxes() {
  auto last = llvm::find_if(llvm::reverse(ops), isAnchor);
  if (last == ops.rend() || isa<ScanOp>(*last) || domainOf(*last).empty())
    return false;
  ArrayRef<int64_t> domain = domainOf(*last);
  all = iterationShapeOf(*last);
  chain.rows = Shape(domain.drop_back(isa<ContractOp>(*last)));
  chain.stream = Shape(ArrayRef(all).drop_front(domain.size()));
  all = chain.rows;
  all.append(chain.stream);
  point = anyPointOf(all, pool);
  row = Indices(ArrayRef(point).take_front(chain.rows.size()));
  return !chain.stream.empty() && product(all) > 0;
}

bool ChainMatcher::readsOwnPoints(Region &body, ArrayRef<Index> at) const {
  return llvm::all_of(body.getOps<ReadOp>(), [&](ReadOp read) {
    Operation *source = sourceOf(read);
    return !source || readsAt(read, at, isRowResult(source) ? row : point);
  });
}

bool ChainMatcher::needsOnlyFirsts(Value value) const {
  return llvm::all_of(membersIn(value), [&](Operation *member) {
    return llvm::is_contained(chain.firsts, member);
  });
}

static bool isOperand(Region &body) {
  return byteWidth(yieldOf(body).getType()) == 2 &&
         membersIn(yieldOf(body)).empty();
}

bool ChainMatcher::addFirst(ContractOp contract) {
  llvm::SmallBitVector uses = axesUsedBy(yieldOf(contract.getLhs()));
  chain.firsts.push_back(contract);
  return contract.getDomain() == ArrayRef(all) &&
         contract.getInner().size() == 1 && contract.getInner()[0] > 0 &&
         contract.getInner()[0] <= kLargestChainWidth &&
         isOperand(contract.getLhs()) && isOperand(contract.getRhs()) &&
         llvm::none_of(llvm::seq(row.size(), all.size()),
                       [&](size_t axis) { return uses[axis]; });
}

/// Null if the chain has a mask, and `value` does not end with it.
Value ChainMatcher::unmasked(Value value, Combiner combiner) const {
  if (!chain.visible)
    return value;
  auto select = value.getDefiningOp<arith::SelectOp>();
  Attribute other;
  if (!select || sourceOf(select.getCondition()) != chain.visible ||
      !matchPattern(select.getFalseValue(), m_Constant(&other)) ||
      other != identityOf(combiner, value.getType()))
    return {};
  return select.getTrueValue();
}

bool ChainMatcher::addTerm(Value value, Combiner combiner) {
  auto isExponential = [&](Value each) {
    return chain.exponentials && sourceOf(each) == chain.exponentials;
  };
  ChainTerm term{value, combiner, isExponential(value), isExponential(value)};
  if (!term.isExponential) {
    Value rest = term.value = unmasked(value, combiner);
    auto multiply = rest ? rest.getDefiningOp<arith::MulFOp>() : nullptr;
    if (multiply && isExponential(multiply.getLhs())) {
      term.isScaled = true;
      rest = multiply.getRhs();
    }
    if (!rest || !needsOnlyFirsts(rest))
      return false;
  }
  chain.terms.push_back(term);
  return value.getType().isF32() &&
         (!term.isScaled || combiner == Combiner::Add);
}

bool ChainMatcher::addSecond(ContractOp contract) {
  auto round = yieldOf(contract.getLhs()).getDefiningOp<arith::TruncFOp>();
  Indices at = point;
  at.insert(at.begin() + row.size(), 0);
  if (!round || contract.getDomain().size() != row.size() + 1 ||
      contract.getDomain().drop_back() != ArrayRef(chain.rows) ||
      contract.getInner() != ArrayRef(chain.stream) ||
      axesUsedBy(round)[row.size()] || !isOperand(contract.getRhs()) ||
      !readsOwnPoints(contract.getLhs(), at) ||
      !addTerm(round.getIn(), Combiner::Add))
    return false;
  secondTerms.push_back(chain.terms.pop_back_val());
  chain.seconds.push_back(contract);
  chain.epilogues.emplace_back();
  return true;
}

bool ChainMatcher::addReduction(ReduceOp reduce) {
  if (reduce.getNumResults() != 1 ||
      reduce.getDomain() != ArrayRef(chain.rows) ||
      reduce.getInner() != ArrayRef(chain.stream) ||
      !readsOwnPoints(reduce.getRegion(), point))
    return false;
  Combiner combiner = combinersOf(reduce.getCombiners())[0];
  Value term = yieldOf(reduce.getRegion());
  if (chain.scores && !chain.maximum && sourceOf(term) == chain.scores) {
    chain.maximum = reduce;
    return combiner == Combiner::Max;
  }
  chain.reductions.push_back(reduce);
  return addTerm(term, combiner);
}

bool ChainMatcher::addExponentials(MapOp map) {
  auto power = yieldOf(map.getRegion()).getDefiningOp<math::ExpOp>();
  Value exponent = power ? power.getOperand() : Value();
  APFloat number(0.0F);
  if (auto times = power ? exponent.getDefiningOp<arith::MulFOp>() : nullptr;
      times && matchPattern(times.getRhs(), m_ConstantFloat(&number))) {
    chain.scale = number.convertToDouble();
    exponent = times.getLhs();
  }
  auto less = power ? exponent.getDefiningOp<arith::SubFOp>() : nullptr;
  auto finite =
      less ? less.getRhs().getDefiningOp<arith::MaximumFOp>() : nullptr;
  chain.exponentials = map;
  return finite && chain.scale > 0 && sourceOf(less.getLhs()) == chain.scores &&
         sourceOf(finite.getLhs()) == chain.maximum &&
         matchPattern(finite.getRhs(), m_ConstantFloat(&number)) &&
         number.isLargest() && number.isNegative();
}

bool ChainMatcher::addEpilogue(MapOp map) {
  SmallVector<ReadOp> reads = readsOf(map);
  llvm::erase_if(reads, [](ReadOp read) { return !sourceOf(read); });
  auto readsRows = [&](ArrayRef<Index> at, Operation *except) {
    return llvm::all_of(reads, [&](ReadOp read) {
      return sourceOf(read) == except ||
             (isRowResult(sourceOf(read)) && readsAt(read, at, row));
    });
  };
  for (auto [second, epilogue] :
       llvm::zip_equal(chain.seconds, chain.epilogues)) {
    std::optional<Attachment> attachment = Attachment::match(map, second);
    if (!attachment || attachment->crops())
      continue;
    Indices at = row;
    at.push_back(pool.below(second.getDomain().back()));
    epilogue.push_back({map, *attachment});
    return attachment->fanOut() == 1 &&
           readsRows(attachment->point(at, 0), second);
  }
  chain.rowMaps.push_back(map);
  return map.getDomain() == ArrayRef(chain.rows) && readsRows(row, nullptr);
}

bool ChainMatcher::addMap(MapOp map) {
  if (llvm::all_of(map->getUsers(), llvm::IsaPred<YieldOp>))
    return addEpilogue(map);
  Value value = yieldOf(map.getRegion());
  if (map.getDomain() != ArrayRef(all) ||
      !readsOwnPoints(map.getRegion(), point) ||
      llvm::any_of(map->getUsers(), llvm::IsaPred<YieldOp>))
    return false;
  if (value.getType().isInteger(1)) {
    bool isFirst = !chain.visible && !chain.scores && chain.terms.empty() &&
                   chain.seconds.empty();
    chain.visible = map;
    return isFirst && membersIn(value).empty();
  }
  if (chain.scores)
    return chain.maximum && !chain.exponentials && addExponentials(map);
  chain.scores = map;
  chain.score = unmasked(value, Combiner::Max);
  return value.getType().isF32() && chain.score && needsOnlyFirsts(chain.score);
}

bool ChainMatcher::run() {
  if (!findAxes())
    return false;
  for (Operation *op : ops) {
    auto contract = dyn_cast<ContractOp>(op);
    bool fits = false;
    if (contract && membersIn(yieldOf(contract.getLhs())).empty())
      fits = addFirst(contract) &&
             llvm::none_of(op->getUsers(), llvm::IsaPred<YieldOp>);
    else if (contract)
      fits = addSecond(contract);
    else if (auto reduce = dyn_cast<ReduceOp>(op))
      fits = addReduction(reduce);
    else if (auto map = dyn_cast<MapOp>(op))
      fits = addMap(map);
    if (!fits)
      return false;
  }
  chain.terms.append(secondTerms);
  if (chain.firsts.empty() || (chain.scores && !chain.exponentials))
    return false;
  int64_t columns = 0;
  for (ContractOp second : chain.seconds)
    columns += second.getDomain().back();
  Type type = yieldOf(chain.firsts[0].getLhs()).getType();
  return columns <= kLargestChainWidth &&
         llvm::all_of(llvm::concat<ContractOp>(chain.firsts, chain.seconds),
                      [&](ContractOp each) {
                        return yieldOf(each.getLhs()).getType() == type &&
                               product(each.getDomain()) > 0;
                      });
}

std::optional<Chain> Chain::match(ArrayRef<Operation *> ops) {
  ChainMatcher matcher(ops);
  return matcher.run() ? std::optional(matcher.chain) : std::nullopt;
}
