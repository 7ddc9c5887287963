// Finds the matrix products that can share a launch and a config: those of one
// input, whose operands are aligned rows of 16 bits, of bytes or of codes.
// Where one's epilogue needs the other's result, as in a gated layer, the two
// become a pair with one epilogue.

#include "../Fuse/Remarks.h"
#include "Draft.h"
#include "Siblings.h"

#include "kb/Analysis/Codes.h"
#include "kb/Analysis/Factor.h"
#include "kb/Analysis/Neighbours.h"

using namespace mlir;
using namespace kb;
using namespace kb::siblings;

/// The offset of an operand's matrix and its strides along m, n and k, if that
/// is all there is to its addresses.
static std::optional<Shape> stridesOf(const Factor &factor,
                                      ArrayRef<int64_t> sizes) {
  ReadOp read = factor.read;
  if (!read || !factor.isPlain() || read.getGuard() ||
      byteWidth(read.getType()) > 2 ||
      factor.vectorBytesIn(specOf(read.getSource().getType())) != kVectorBytes)
    return std::nullopt;
  IndexPool pool;
  Indices point = anyPointOf(sizes, pool);
  Index address = addressAt(read, point);
  Shape strides = {address.constant()};
  for (const Index &axis : point)
    strides.push_back(address.factorOf(axis));
  // One row, which only quantised weights leave to a contraction.
  if (sizes[0] == 1 && strides[2] == 0)
    strides[1] = sizes[2];
  bool isMatrix = address.isLinear() && strides[3] > 0 &&
                  (strides[3] == 1 || byteWidth(read.getType()) == 2) &&
                  (strides[1] > 0) != (strides[2] > 0) &&
                  *llvm::min_element(strides) == 0;
  return isMatrix ? std::optional(strides) : std::nullopt;
}

/// The bytes of a code and its terms, if a right operand of 16 bits is decoded
/// from aligned rows along k. Those are evenly spaced, or else
/// `areInterleaved`.
static std::optional<Shape>
packingOf(const Factor &factor, ArrayRef<int64_t> sizes, bool areInterleaved) {
  std::optional<Codes> codes = Codes::of(factor.element);
  if (!codes || codes->run > 1 || byteWidth(factor.element.getType()) != 2)
    return std::nullopt;
  IndexPool pool;
  Index column = pool.below(sizes[1]),
        code = pool.below(sizes[2] / codes->pack);
  Index start = addressAt(codes->read,
                          {pool.below(sizes[0]), column, code * codes->pack}) -
                code;
  int64_t bytes = byteWidth(codes->read.getType());
  bool isRows =
      areInterleaved
          ? !start.dependsOn(code)
          : start.factorOf(column) > 0 &&
                (start - column * start.factorOf(column)).isConstant();
  return isRows && start.isMultipleOf(kVectorBytes / bytes)
             ? std::optional(Shape{bytes, codes->pack})
             : std::nullopt;
}

/// Their left operand, its strides and sizes, which way the rows of the
/// right one run, and how that is scaled and packed.
static std::optional<Kinship> kinshipOf(KernelOp kernel) {
  auto contract = dyn_cast<ContractOp>(kernel.getBody()->front());
  if (!contract || kernel.getConfig() || contract.getDomain().size() != 2 ||
      contract.getInner().size() != 1 || contract->hasAttr(kRepeatAttr) ||
      contract->hasAttr(kPiecesAttr))
    return std::nullopt;
  std::optional<KernelParts> parts = KernelParts::match(kernel);
  if (!parts || parts->anchors.size() != 1 || parts->statistics)
    return std::nullopt;
  Shape sizes = iterationShapeOf(contract);
  Factor left(contract, 0), right(contract, 1);
  std::optional<Shape> ofLeft = stridesOf(left, sizes),
                       ofRight = stridesOf(right, sizes);
  // Interleaved columns have no one stride, and are copied row by row.
  if (neighboursOf(contract) && strideAlong(right.read, 2) == 1 &&
      right.vectorBytesIn(specOf(right.read.getSource().getType())) ==
          kVectorBytes)
    ofRight = Shape{0, 0, sizes[2], 1};
  std::optional<Shape> packing =
      packingOf(right, sizes, neighboursOf(contract) != nullptr);
  if (packing)
    ofRight = Shape{0, 0, sizes[2], 1};
  if (!ofLeft || !ofRight || (*ofLeft)[1] == 0 || (*ofRight)[2] == 0)
    return std::nullopt;
  ofLeft->append({sizes[0], sizes[2], (*ofRight)[3] == 1,
                  numberOn(contract, kScaledAttr)});
  ofLeft->append(packing.value_or(Shape()));
  auto inner = cast<BlockArgument>(left.read.getSource());
  return Kinship{kernel.getOperand(inner.getArgNumber()), *ofLeft};
}

/// A pair of plain operands runs only on wgmma and with no split of k, which
/// must suit its size.
static bool suitsPair(ArrayRef<int64_t> sizes) {
  constexpr int64_t kLeastSide = 256, kLeastTiles = 64, kLeastWithFewRows = 64;
  int64_t m = sizes[0], n = sizes[1], k = sizes[2];
  // One row has no tensor copy.
  if (m <= kFewRows)
    return m > 1 && std::min(n, k) >= kLeastWithFewRows && k <= 4 * n;
  return *llvm::min_element(sizes) >= kLeastSide &&
         m * n >= kLeastTiles * 128 * 64;
}

/// This gives false, and changes nothing, unless `second` alone reads `first`,
/// element for element.
static bool pair(KernelOp first, KernelOp second) {
  auto isSimple = [](KernelOp kernel) {
    Operation *last = kernel.getBody()->back().getPrevNode();
    return kernel.getBody()->getOperations().size() == 3 && isa<MapOp>(last) &&
           yieldedBy(*kernel.getBody()) == Values(last->getResults());
  };
  auto contract = cast<ContractOp>(first.getBody()->front());
  Shape sizes = iterationShapeOf(contract);
  FailureOr<Target> target = targetOf(first);
  if (failed(target) || !isSimple(first) || !isSimple(second) ||
      !Draft::canStart(first, second))
    return false;
  bool decodes = !Factor(contract, 1).isPlain();
  if (decodes ? sizes[0] > kFewRows
              : !target->hasWarpGroups() || !suitsPair(sizes)) {
    remarkRefusal(
        second, "paired with", first,
        decodes ? "a pair of quantised products needs few rows"
                : "a pair needs sm_90a, and enough tiles with no split of k");
    return false;
  }
  Draft draft(first, second);
  // With one row, a bias is as large as the product.
  int64_t large = std::max<int64_t>(sizes[0], 2) * sizes[1];
  return llvm::count_if(readsOf(draft.result),
                        [&](ReadOp read) {
                          return isPrimitive(
                                     read.getSource().getDefiningOp()) ||
                                 elementsTouched(read) >= large;
                        }) == 2 &&
         draft.commit({draft.anchors[0], draft.anchors[1], draft.result});
}

void siblings::mergeProducts(func::FuncOp graph) {
  mergeFamilies(graph, kMostProducts, kinshipOf, pair);
}
