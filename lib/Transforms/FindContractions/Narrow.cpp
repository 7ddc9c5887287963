// Products of quantised factors. The maps that decode an input of codes are
// inlined, so that no wide copy is stored. The factors then take the type of a
// tensor-core instruction that holds them exactly, and scales that are the same
// over blocks of k are set apart, to be applied to the blocks' sums.
//
// Before:  kb.reduce add { extf(x[i, k]) * sitofp(q[j, k]) * s[j, k / 128] }
// After:   kb.contract {kb.scaled = 128} { extf(x[i, k]) }
//          times { extf(truncf(sitofp(q[j, k]))) * s[j, k / 128] }

#include "Products.h"

#include "kb/Analysis/Codes.h"
#include "kb/Analysis/Factor.h"
#include "kb/Emit/Float8.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace kb;
using namespace kb::products;

static constexpr int64_t kShortestBlock = 32, kLongestBlock = 512;

/// The operands of the tree of multiplies that gives `term`.
static void collectLeaves(Value term, Values &leaves) {
  constexpr size_t kMost = 8;
  Operation *op = term.getDefiningOp();
  if (!llvm::isa_and_nonnull<arith::MulFOp, arith::MulIOp>(op) ||
      !term.hasOneUse() || leaves.size() >= kMost)
    return leaves.push_back(term);
  for (Value operand : op->getOperands())
    collectLeaves(operand, leaves);
}

/// What `value` was widened from, or null.
static Value narrowOf(Value value) {
  Operation *op = value.getDefiningOp();
  return llvm::isa_and_nonnull<arith::ExtFOp, arith::ExtSIOp>(op)
             ? op->getOperand(0)
             : Value();
}

namespace {
/// The maps that make a tensor of `size` elements from inputs of codes, and
/// from tensors that are small beside it.
struct Decoding {
  int64_t size;
  llvm::SmallPtrSet<Operation *, 8> maps;
  bool hasCodes = false;

  /// Gives false if anything else is needed.
  bool follow(Value tensor);
};
} // namespace

bool Decoding::follow(Value tensor) {
  constexpr size_t kMostMaps = 64;
  auto map = tensor.getDefiningOp<MapOp>();
  int64_t elements = product(shapeOf(tensor));
  bool isCodes = holdsCodes(tensor.getType());
  int64_t bits = 8 * byteWidth(tensor.getType()) * elements;
  // What reads nothing, such as a list of shifts, folds into its reader.
  if ((isCodes ? bits < size : 4 * elements < size) &&
      !(map && readsOf(map).empty()))
    return true;
  if (!map) {
    hasCodes = true;
    return isCodes && isa<BlockArgument>(tensor) && bits <= 8 * size;
  }
  return !maps.insert(map).second ||
         (maps.size() < kMostMaps &&
          llvm::all_of(inputsOf(map),
                       [&](Value input) { return follow(input); }));
}

/// The tensors that a float `leaf` is made of, unless it is codes as they are.
static Values tensorsOf(Value leaf) {
  Value element = narrowOf(leaf) ? narrowOf(leaf) : leaf;
  Values tensors;
  if (!isa<FloatType>(leaf.getType()) ||
      (element.getDefiningOp<ReadOp>() && holdsCodes(element.getType())))
    return tensors;
  for (Operation *op : sliceOf(element))
    if (auto read = dyn_cast<ReadOp>(op))
      tensors.push_back(read.getSource());
  return tensors;
}

/// The maps that decode the largest such matrix that `leaves` read. Only one
/// operand can be decoded in registers.
static llvm::SmallPtrSet<Operation *, 8> decodersOf(ArrayRef<Value> leaves) {
  Decoding largest{0};
  for (Value leaf : leaves) {
    Values tensors = tensorsOf(leaf);
    Decoding decoding{0};
    for (Value tensor : tensors)
      decoding.size = std::max(decoding.size, product(shapeOf(tensor)));
    if (decoding.size >= largest.size &&
        llvm::all_of(tensors,
                     [&](Value each) { return decoding.follow(each); }) &&
        decoding.hasCodes && !decoding.maps.empty())
      largest = std::move(decoding);
  }
  return largest.maps;
}

/// The longest blocks of k over which `value` is the same; 0 if they are short.
static int64_t blockOf(ReduceOp reduce, Value value) {
  int64_t depth = product(reduce.getInner());
  for (int64_t block = kLongestBlock; block >= kShortestBlock; block /= 2) {
    IndexPool pool;
    Indices first = anyPointOf(reduce.getDomain(), pool), any = first;
    Index start = pool.below(llvm::divideCeilSigned(depth, block)) * block;
    first.append(delinearize(start, reduce.getInner()));
    any.append(delinearize(start + pool.below(block), reduce.getInner()));
    if (isSameAt(value, first, any))
      return block;
  }
  return 0;
}

/// Two values that a tensor core multiplies, and that equal `leaves`. The short
/// sums of FP8 are only for those who have asked for a product of FP8.
static std::optional<std::array<Value, 2>>
instructionOperands(ArrayRef<Value> leaves, bool allowsFloat8) {
  std::array narrow = {narrowOf(leaves[0]), narrowOf(leaves[1])};
  auto bothAre = [&](auto test) {
    return llvm::all_of(
        narrow, [&](Value each) { return each && test(each.getType()); });
  };
  Type sum = leaves[0].getType();
  if (sum.isInteger(32) && bothAre([](Type type) { return type.isInteger(8); }))
    return narrow;
  if (!sum.isF32())
    return std::nullopt;
  if (allowsFloat8 && bothAre([](Type type) { return isFloat8(type); }))
    return narrow;
  for (size_t side : {0, 1}) {
    if (!narrow[side] || byteWidth(narrow[side].getType()) != 2)
      continue;
    Type type = narrow[side].getType();
    Value &other = narrow[1 - side], wide = leaves[1 - side];
    if (other && other.getType() == type)
      return narrow;
    if ((other && isFloat8(other.getType())) || isWholeIn(wide, type)) {
      OpBuilder builder(&wide.getParentBlock()->back());
      other = arith::TruncFOp::create(builder, wide.getLoc(), type, wide);
      return narrow;
    }
  }
  return std::nullopt;
}

namespace {
struct Product {
  /// What the instruction takes, and what the bodies yield.
  std::array<Value, 2> elements, factors;
  int64_t scaleBlock = 0;
  bool hasInstruction = false;
};
} // namespace

static bool usesOnlyAxesOf(Value value, Value factor) {
  return !axesUsedBy(value).test(axesUsedBy(factor));
}

static std::optional<Product> productForTensorCores(ReduceOp reduce,
                                                    bool allowsFloat8) {
  Values leaves, varying, scales;
  collectLeaves(yieldedBy(*reduce.getBody())[0], leaves);
  int64_t block = kLongestBlock;
  for (Value leaf : leaves) {
    int64_t own =
        leaves.size() > 2 && leaf.getType().isF32() ? blockOf(reduce, leaf) : 0;
    (own > 0 ? scales : varying).push_back(leaf);
    block = own > 0 ? std::min(block, own) : block;
  }
  std::optional<std::array<Value, 2>> elements =
      varying.size() == 2 ? instructionOperands(varying, allowsFloat8)
                          : std::nullopt;
  if (!elements)
    return std::nullopt;
  Product found{*elements, *elements, scales.empty() ? 0 : block, true};
  if (scales.empty())
    return found;
  OpBuilder builder(&reduce.getBody()->back());
  for (auto [factor, leaf] : llvm::zip_equal(found.factors, varying)) {
    factor =
        arith::ExtFOp::create(builder, leaf.getLoc(), leaf.getType(), factor);
    Value all;
    llvm::erase_if(scales, [&, own = leaf](Value scale) {
      if (!usesOnlyAxesOf(scale, own))
        return false;
      all = all ? arith::MulFOp::create(builder, scale.getLoc(), all, scale)
                : scale;
      return true;
    });
    if (all)
      factor = arith::MulFOp::create(builder, leaf.getLoc(), factor, all);
  }
  return scales.empty() ? std::optional(found) : std::nullopt;
}

/// The leaves as two products, for any type.
static std::optional<Product> plainProduct(ReduceOp reduce) {
  Value term = yieldedBy(*reduce.getBody())[0];
  Values leaves;
  collectLeaves(term, leaves);
  if (byteWidth(term.getType()) < 4 || leaves.size() < 2)
    return std::nullopt;
  if (leaves.size() == 2)
    return Product{{leaves[0], leaves[1]}, {leaves[0], leaves[1]}};
  std::swap(leaves[0], *llvm::max_element(leaves, [](Value a, Value b) {
              return axesUsedBy(a).count() < axesUsedBy(b).count();
            }));
  std::array<Value, 2> factors = {leaves[0], Value()};
  OpBuilder builder(&reduce.getBody()->back());
  for (Value leaf : ArrayRef(leaves).drop_front()) {
    Value &factor = factors[!usesOnlyAxesOf(leaf, leaves[0])];
    factor = !factor
                 ? leaf
                 : builder
                       .create(leaf.getLoc(),
                               term.getDefiningOp()->getName().getIdentifier(),
                               {factor, leaf}, leaf.getType())
                       ->getResult(0);
  }
  return factors[1] ? std::optional(Product{factors, factors}) : std::nullopt;
}

/// A matrix of codes times a vector has more to decode than a reduction's
/// threads could keep up with.
static bool isWorthTiles(ReduceOp reduce, const Product &found) {
  constexpr int64_t kLeastSide = 64;
  auto [m, n, k] = sizesOf(reduce, found.factors);
  return hasReuse(reduce, found.factors) ||
         (found.hasInstruction && product(reduce.getDomain()) > 0 &&
          std::min(std::max(m, n), k) >= kLeastSide &&
          Codes::of(found.elements[m < n]));
}

/// Null if a check belongs to neither factor.
static ContractOp buildContraction(ReduceOp reduce, const Product &found,
                                   bool allowsTf32) {
  auto sideOf = [&](CheckOp check) {
    return llvm::find_if(found.factors,
                         [&](Value factor) {
                           return usesOnlyAxesOf(check.getCondition(), factor);
                         }) -
           found.factors.begin();
  };
  if (llvm::any_of(reduce.getOps<CheckOp>(),
                   [&](CheckOp check) { return sideOf(check) == 2; }))
    return {};
  OpBuilder builder(reduce);
  auto contract =
      ContractOp::create(builder, reduce.getLoc(), reduce.getType(0),
                         reduce.getDomain(), reduce.getInner(),
                         allowsTf32 && !found.hasInstruction &&
                             gainsFromTf32(reduce, found.factors));
  if (found.scaleBlock > 0)
    contract->setAttr(kScaledAttr, builder.getI64IntegerAttr(found.scaleBlock));
  for (auto [side, factor] : llvm::enumerate(found.factors)) {
    IRMapping copies;
    reduce.getRegion().cloneInto(&contract->getRegion(side), copies);
    for (CheckOp check : reduce.getOps<CheckOp>())
      if (std::cmp_not_equal(sideOf(check), side))
        copies.lookup(check.getOperation())->erase();
    Block &body = contract->getRegion(side).front();
    body.back().setOperands(copies.lookup(factor));
    eraseDeadOps(body);
  }
  return contract;
}

bool products::convertNarrow(ReduceOp old, bool allowsTf32) {
  if (combinersOf(old.getCombiners()) != SmallVector{Combiner::Add} ||
      isa<KernelOp>(old->getParentOp()) || product(iterationShapeOf(old)) == 0)
    return false;
  Values leaves;
  collectLeaves(yieldedBy(*old.getBody())[0], leaves);
  if (leaves.size() < 2)
    return false;
  // A convolution's filters are few, and each is used by many tiles.
  llvm::SmallPtrSet<Operation *, 8> decoders;
  if (old.getInner().size() == 1)
    decoders = decodersOf(leaves);
  if (decoders.empty() && llvm::none_of(leaves, [&](Value leaf) {
        ReadOp read = codeReadOf(leaf);
        return read &&
               (byteWidth(read.getType()) == 1 ||
                isa<FloatType>(leaf.getType())) &&
               elementsTouched(read) > product(old.getInner());
      }))
    return false;
  ReduceOp reduce =
      inlineAll(old, [&](MapOp map) { return decoders.contains(map); });
  foldByRanges(*reduce.getBody());
  std::optional<Product> found =
      productForTensorCores(reduce, decoders.empty());
  if (!found)
    found = plainProduct(reduce);
  ContractOp contract =
      found && isWorthTiles(reduce, *found)
          ? buildContraction(reduce, *found,
                             allowsTf32 || old->hasAttr(kTf32Attr))
          : ContractOp();
  if (!contract && decoders.empty()) {
    reduce.erase();
    return false;
  }
  old->replaceAllUsesWith(contract ? contract.getOperation() : reduce);
  old.erase();
  if (contract)
    reduce.erase();
  else
    eraseDeadOps(*reduce.getBody());
  return true;
}
