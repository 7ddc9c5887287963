#include "Inlining.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Factor.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace kb;

static constexpr int64_t kCheap = 24, kReadCost = 4;

/// Other indices are mostly shared by a thread's points, or cancel.
static bool dividesData(IndexOp op) {
  bool divides = false;
  op.getMap().walkExprs([&](AffineExpr part) {
    divides |= part.getKind() == AffineExprKind::FloorDiv ||
               part.getKind() == AffineExprKind::Mod;
  });
  return divides && llvm::any_of(op.getInputs(), [](Value input) {
           return input.getDefiningOp<AsIndexOp>();
         });
}

static int64_t arithmeticOf(Operation &op) {
  if (auto index = dyn_cast<IndexOp>(op))
    return dividesData(index) ? 8 : 0;
  // No instruction helps with these, and they branch.
  if (isa<math::SinOp, math::CosOp, math::TanOp, math::PowFOp, math::Log1pOp>(
          op))
    return 32;
  if (isa<math::MathDialect>(op.getDialect()) || isa<arith::DivFOp>(op))
    return isa<math::FmaOp, math::AbsFOp>(op) ? 1 : 12;
  return !isa<ReadOp, SizeOp, arith::ConstantOp, YieldOp>(op);
}

/// A view of a tensor whose sizes vary has such a guard, and is still a view.
static bool onlyGuardsBySizes(Operation *op) {
  return isa<arith::CmpIOp, arith::AndIOp>(op) &&
         isSizeCondition(op->getResult(0)) &&
         llvm::all_of(op->getUsers(), [](Operation *user) {
           return isa<ReadOp>(user) || onlyGuardsBySizes(user);
         });
}

static int64_t arithmeticOf(MapOp map) {
  int64_t cost = 0;
  bool hasSizes = !map.getOps<SizeOp>().empty();
  for (Operation &op : *map.getBody())
    cost += hasSizes && onlyGuardsBySizes(&op) ? 0 : arithmeticOf(op);
  return cost;
}

/// Whether `map` has long rows, loads only once for each, and does little for
/// each element, as the gradient of a loss does.
static bool isCheapAlongRows(MapOp map) {
  constexpr int64_t kLongRow = 256, kFew = 8;
  if (map.getDomain().empty() || map.getDomain().back() < kLongRow)
    return false;
  llvm::DenseSet<Value> varying = {map.getBody()->getArguments().back()};
  int64_t cost = 0;
  for (Operation &op : *map.getBody()) {
    if (llvm::none_of(op.getOperands(),
                      [&](Value input) { return varying.contains(input); }))
      continue;
    if (isa<ReadOp>(op))
      return false;
    varying.insert_range(op.getResults());
    cost += arithmeticOf(op);
  }
  return cost > 0 && cost <= kFew;
}

int64_t kb::costOf(MapOp map) {
  return arithmeticOf(map) +
         kReadCost * std::max<int64_t>(std::ssize(readsOf(map)) - 1, 0);
}

/// The bytes that `map` reads for each that it gives: 2 for a sum of two
/// tensors, and little more than 1 for a scale by channel.
static double bytesReadPerByte(MapOp map) {
  llvm::SmallDenseMap<Value, int64_t> touched;
  for (ReadOp read : readsOf(map))
    touched[read.getSource()] += std::min(elementsTouched(read), kMaxElements);
  int64_t bytes = 0;
  for (auto [tensor, elements] : touched)
    bytes += std::min(elements, product(shapeOf(tensor))) *
             byteWidth(tensor.getType());
  return static_cast<double>(bytes) /
         static_cast<double>(std::max<int64_t>(
             product(map.getDomain()) * byteWidth(map.getType()), 1));
}

/// A factor moves by asynchronous copies, which may be worked on in shared
/// memory. That takes one large read, and is done again for each tile.
static bool suitsFactor(MapOp map, ContractOp contract) {
  constexpr int64_t kTile = 128, kOperationsPerByte = 10;
  if (!map->hasOneUse() || costOf(map) > kCheap ||
      !map.getOps<CheckOp>().empty())
    return false;
  int64_t size = product(map.getDomain()), bytes = byteWidth(map.getType());
  SmallVector<ReadOp> large = readsOf(map);
  llvm::erase_if(large, [&](ReadOp read) { return !isLarge(read, size); });
  if (large.size() != 1 || byteWidth(large[0].getType()) != bytes ||
      !isAffine(large[0]))
    return false;
  Factor factor(contract,
                map->user_begin()->getParentRegion()->getRegionNumber());
  return factor.elements <= size &&
         arithmeticOf(map) * llvm::divideCeilSigned(factor.reuse, kTile) <=
             kOperationsPerByte * bytes;
}

/// Each comes once, though a window reads a tensor for each of its taps.
static llvm::SmallSetVector<Operation *, 4> readersOf(MapOp map) {
  llvm::SmallSetVector<Operation *, 4> readers;
  for (OpOperand &use : map->getUses())
    readers.insert(readerOf(use));
  return readers;
}

static int64_t countReads(MapOp map, Operation *reader) {
  return llvm::count_if(
      map->getUses(), [&](OpOperand &use) { return readerOf(use) == reader; });
}

/// Whether something needs all of `map` in memory, if only through views.
static bool isStoredAnyway(MapOp map, MapOp view, int depth = 4) {
  return llvm::any_of(readersOf(view), [&](Operation *reader) {
    if (auto next = dyn_cast<MapOp>(reader))
      return depth > 0 && costOf(next) == 0 &&
             isStoredAnyway(map, next, depth - 1);
    return isa<ContractOp>(reader) || (!isPrimitive(reader) && view == map);
  });
}

/// Whether an index has grown too long to be substituted into others. Divisions
/// that do not cancel can double its length with each map of a chain.
static bool hasLongIndex(MapOp map) {
  constexpr int64_t kLongest = 256;
  llvm::DenseMap<Value, int64_t> lengths;
  for (IndexOp op : map.getOps<IndexOp>()) {
    int64_t length = 1;
    for (Value input : op.getInputs())
      length += lengths.lookup(input);
    if (length > kLongest)
      return true;
    lengths[op] = length;
  }
  return false;
}

static bool isReturned(Value tensor) {
  return llvm::any_of(tensor.getUsers(), llvm::IsaPred<func::ReturnOp>);
}

const char *kb::whyNotInlined(MapOp map, Operation *reader) {
  if (hasLongIndex(map))
    return "its indices have grown too long";
  int64_t cost = costOf(map);
  if (cost == 0 || readsOf(map).empty())
    return nullptr;
  if (auto contract = dyn_cast<ContractOp>(reader))
    return suitsFactor(map, contract)
               ? nullptr
               : "a product's operand must be a cheap function of one large "
                 "read, with no other reader";
  llvm::SmallSetVector<Operation *, 4> readers = readersOf(map);
  int64_t readsHere = countReads(map, reader);
  if (auto view = dyn_cast<MapOp>(reader);
      view && costOf(view) == 0 &&
      product(shapeOf(view)) == product(shapeOf(map)) &&
      (llvm::any_of(readers, llvm::IsaPred<ContractOp>) ||
       (isReturned(map) && !isReturned(view) && isStoredAnyway(map, view))))
    return "it is stored anyway, and its view would be stored as well";
  if (cost * readsHere > kLargestBody)
    return "the reader's body would grow too large";
  if (readers.size() > 1 && bytesReadPerByte(map) > 1.5 &&
      isStoredAnyway(map, map))
    return "it is stored anyway, and reads more than it gives";
  // A pool that many concatenations take.
  constexpr size_t kManyReaders = 6;
  constexpr int64_t kLarge = 1 << 18;
  if (readers.size() >= kManyReaders && product(map.getDomain()) >= kLarge &&
      bytesReadPerByte(map) > 3.5)
    return "each of many readers would read far more than it gives";
  double repeats =
      static_cast<double>(product(iterationShapeOf(reader))) *
      static_cast<double>(readsHere) /
      static_cast<double>(std::max<int64_t>(product(map.getDomain()), 1));
  constexpr double kSmallWindow = 4, kLargeWindow = 16;
  if (repeats > kSmallWindow && repeats <= static_cast<double>(readsHere) &&
      isStoredAnyway(map, map))
    return "it is stored anyway, and each tap of a window would compute it";
  if (repeats > kLargeWindow && repeats <= static_cast<double>(readsHere) &&
      bytesReadPerByte(map) > 1.5)
    return "each tap of a large window would read several tensors";
  return cost <= kCheap || (repeats <= 1 &&
                            (readers.size() == 1 || isCheapAlongRows(map)))
             ? nullptr
             : "it is costly, and would be computed more than once";
}

bool kb::isInliningInDoubt(MapOp map, Operation *reader) {
  int64_t cost = costOf(map);
  int64_t readsHere = countReads(map, reader);
  if (cost == 0 || cost * readsHere > kLargestBody || readsOf(map).empty() ||
      hasLongIndex(map))
    return false;
  if (auto contract = dyn_cast<ContractOp>(reader))
    return suitsFactor(map, contract);
  return cost > kReadCost &&
         (!map->hasOneUse() ||
          product(iterationShapeOf(reader)) > product(map.getDomain()));
}

bool kb::needsStoring(MapOp map) {
  int64_t cost = costOf(map);
  return cost > 0 &&
         (isReturned(map) || (isStoredAnyway(map, map) &&
                              (cost > kCheap || bytesReadPerByte(map) > 1.5)));
}

bool kb::isMatrixTimesVector(Operation *op) {
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && product(reduce.getDomain()) > 1 &&
         llvm::any_of(readsOf(op),
                      [&](ReadOp read) {
                        return elementsTouched(read) ==
                               product(reduce.getInner());
                      }) &&
         yieldedBy(*reduce.getBody())[0].getDefiningOp<arith::MulFOp>();
}

bool kb::isReadSparsely(Operation *op) {
  constexpr int64_t kFewest = 1 << 16, kSparse = 64;
  auto map = dyn_cast<MapOp>(op);
  if (!map || product(map.getDomain()) < kFewest || costOf(map) > kCheap)
    return false;
  int64_t touched = 0;
  for (OpOperand &use : map->getUses()) {
    if (!isa<ReadOp>(use.getOwner()))
      return false;
    touched += std::min(product(iterationShapeOf(readerOf(use))), kMaxElements);
  }
  return touched <= product(map.getDomain()) / kSparse;
}

/// Whether a reduction of short rows reads `map`, if only through another.
static bool feedsShortRows(MapOp map, int depth = 1) {
  return llvm::any_of(readersOf(map), [&](Operation *reader) {
    if (auto next = dyn_cast<MapOp>(reader))
      return depth > 0 && feedsShortRows(next, depth - 1);
    auto reduce = dyn_cast<ReduceOp>(reader);
    return reduce && product(reduce.getInner()) <= kLongestRowInRegisters;
  });
}

/// Whether a reader takes a part of each row, as a rotation of heads does.
static bool hasRowsCutUp(MapOp view) {
  ArrayRef<int64_t> shape = shapeOf(view);
  return llvm::any_of(readersOf(view), [&](Operation *reader) {
    auto slice = dyn_cast<MapOp>(reader);
    return slice && shape.size() > 1 && costOf(slice) == 0 &&
           shapeOf(slice).size() == shape.size() &&
           shapeOf(slice).drop_back() == shape.drop_back() &&
           shapeOf(slice).back() < shape.back();
  });
}

/// A thread's part of a tile is unrolled, so a long epilogue outgrows the
/// instruction cache. Results of 16 bits take the GPU's short functions.
bool kb::isLongForEpilogue(MapOp map, int64_t cost) {
  constexpr int64_t kLong = 60, kLarge = 1 << 22;
  return byteWidth(map.getType()) >= 4 && product(map.getDomain()) >= kLarge &&
         cost >= kLong;
}

/// Whether `map` leads, by maps that nothing else reads, to one that reads
/// `source` again and is too long for an epilogue. A part of such a series
/// would be stored beside `source`.
static bool rejoinsTooLate(MapOp map, MapOp source) {
  constexpr int kMostMaps = 6;
  int64_t cost = costOf(source) + costOf(map);
  for (int count = 0; count < kMostMaps; ++count) {
    llvm::SmallSetVector<Operation *, 4> readers = readersOf(map);
    map = readers.size() == 1 ? dyn_cast<MapOp>(readers[0]) : MapOp();
    if (!map || map.getDomain() != source.getDomain())
      return false;
    cost += costOf(map);
    if (llvm::is_contained(inputsOf(map), source.getResult()))
      return isLongForEpilogue(map, cost);
  }
  return false;
}

bool kb::isBetterInReaders(Operation *op,
                           function_ref<bool(Operation *)> followsProduct) {
  auto map = dyn_cast<MapOp>(op);
  if (!map || readsOf(map).empty() ||
      !llvm::all_of(map->getUsers(), llvm::IsaPred<ReadOp>))
    return false;
  Value source = readsOf(map)[0].getSource();
  if (!source.getDefiningOp<MapOp>())
    return false;
  if (costOf(map) == 0 && !source.hasOneUse())
    return true;
  if (!followsProduct(source.getDefiningOp()))
    return false;
  if (costOf(map) == 0)
    return hasRowsCutUp(map);
  if (llvm::hasSingleElement(inputsOf(map)) &&
      rejoinsTooLate(map, source.getDefiningOp<MapOp>()))
    return true;
  // A norm that begins by widening its input, or a loss whose logits are saved.
  return costOf(map) == 1 &&
         byteWidth(map.getType()) > byteWidth(source.getType()) &&
         (isReturned(source) || feedsShortRows(map));
}

bool kb::isWorthRepeating(ContractOp contract, Value stored) {
  // Less than this is read back from the L2.
  constexpr double kLeastBytes = 32e6;
  auto real = [](int64_t count) { return static_cast<double>(count); };
  double results = real(product(contract.getDomain())),
         storedBytes = results * real(byteWidth(stored.getType())),
         factorBytes = 0;
  Type type = yieldedBy(contract.getLhs().front())[0].getType();
  for (unsigned region : {0U, 1U})
    factorBytes +=
        real(Factor(contract, region).elements) * real(byteWidth(type));
  // The multiplies that take as long as moving a byte.
  double perByte = byteWidth(type) == 2 ? 64 : contract.getTf32() ? 32 : 4;
  double multiplies = results * real(product(contract.getInner()));
  // The first run no longer hides its arithmetic behind its stores.
  return storedBytes >= kLeastBytes &&
         factorBytes + 2 * multiplies / perByte < 2 * storedBytes;
}
