// The configs of some families of products differ in other things than most do,
// so each has weights of its own.

#include "CostModel.h"

using namespace kb;
using namespace kb::contraction;

bool contraction::isThin(const Gemm &gemm) {
  constexpr int64_t kMostRows = 64, kLeastSide = 1024;
  return gemm.batch == 1 && gemm.mma && gemm.pieceRun == 0 &&
         std::min(gemm.m, gemm.n) <= kMostRows &&
         std::min(std::max(gemm.m, gemm.n), gemm.k) >= kLeastSide &&
         llvm::all_of(gemm.operands, [](const Matrix &operand) {
           return operand.alongK && operand.bytes <= 2 && !operand.windows &&
                  (operand.strided || !operand.live.empty());
         });
}

/// A convolution over few channels, whose copies mostly hit the L1.
static bool isNarrow(const Gemm &gemm) {
  // Statistics change what a config costs, and the weights were fitted without.
  return !gemm.keptSide &&
         (gemm.operands[A].isNarrow || gemm.operands[B].isNarrow);
}

/// A shallow convolution of TF32 whose kernel also takes a pool.
static bool isPooled(const Gemm &gemm) {
  constexpr int64_t kDeepest = 160;
  return gemm.window > 1 && gemm.mma == kbt::MmaType::TF32 &&
         gemm.k <= kDeepest;
}

static bool isPlain16Bit(const Gemm &gemm) {
  return gemm.operands[A].bytes == 2 && gemm.operands[B].bytes == 2 &&
         !gemm.promotes() && !gemm.decodes() && !gemm.keptSide &&
         !gemm.reducesRows && gemm.window == 1 && !gemm.isGrouped();
}

/// Many small matrices, which wait for memory.
static bool isBatched(const Gemm &gemm) {
  return gemm.batch > 1 && isPlain16Bit(gemm) && gemm.operands[A].strided &&
         gemm.operands[B].strided && gemm.result.strided &&
         !gemm.hasBatchInRows() && !isComputeBound(gemm);
}

/// The gradient of a weight, where the blocks share the terms of a few tiles.
static bool isDeep(const Gemm &gemm) {
  constexpr int64_t kLeastTerms = 2048, kMostResults = 5 << 20;
  return gemm.batch == 1 && isPlain16Bit(gemm) && gemm.k >= kLeastTerms &&
         gemm.m * gemm.n <= kMostResults && !gemm.operands[A].alongK &&
         !gemm.operands[B].alongK;
}

using Weight = std::pair<double CostWeights::*, double>;

/// `own` are the weights that differ from the general ones.
static constexpr Family familyWith(llvm::StringLiteral name,
                                   std::initializer_list<Weight> own) {
  Family family = {name, {}};
  for (auto [weight, value] : own)
    family.weights.*weight = value;
  return family;
}

// clang-format off
#define KB_WEIGHT(name, value) {&CostWeights::name, value},
static constexpr Family kThin = familyWith("thin", {
#include "ThinWeights.def"
});
static constexpr Family kNarrow = familyWith("narrow", {
#include "NarrowWeights.def"
});
static constexpr Family kPooled = familyWith("pooled", {
#include "PooledWeights.def"
});
static constexpr Family kBatched = familyWith("batched", {
#include "BatchedWeights.def"
});
static constexpr Family kDeep = familyWith("deep", {
#include "DeepWeights.def"
});
#undef KB_WEIGHT
// clang-format on
static constexpr Family kGeneral = familyWith("contraction", {});

const Family &contraction::familyOf(const Gemm &gemm) {
  return isPooled(gemm)    ? kPooled
         : isThin(gemm)    ? kThin
         : isNarrow(gemm)  ? kNarrow
         : isBatched(gemm) ? kBatched
         : isDeep(gemm)    ? kDeep
                           : kGeneral;
}
