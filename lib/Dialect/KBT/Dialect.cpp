// Registers the kbt dialect.

#include "kb/Dialect/KBT/KBT.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kb;
using namespace kb::kbt;

#include "kb/Dialect/KBT/KBTDialect.cpp.inc"
#include "kb/Dialect/KBT/KBTEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "kb/Dialect/KBT/KBTAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "kb/Dialect/KBT/KBTTypes.cpp.inc"
#define GET_OP_CLASSES
#include "kb/Dialect/KBT/KBTOps.cpp.inc"

void KBTDialect::initialize() {
  addAttributes<GridAttr>();
  addTypes<TensorMapType>();
  addOperations<
#define GET_OP_LIST
#include "kb/Dialect/KBT/KBTOps.cpp.inc"
      >();
}

bool kbt::isShared(Type buffer) {
  auto space = llvm::dyn_cast_or_null<IntegerAttr>(
      cast<MemRefType>(buffer).getMemorySpace());
  return space && space.getInt() == kSharedSpace;
}

GridAttr kbt::gridOf(Operation *op) {
  for (; op; op = op->getParentOp())
    if (auto grid =
            llvm::dyn_cast_or_null<GridAttr>(op->getDiscardableAttr(kGridAttr)))
      return grid;
  return {};
}

void LoadOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  effects.emplace_back(MemoryEffects::Read::get());
  // Another block may write meanwhile, so no such load is merged or dropped.
  if (getCoherent())
    effects.emplace_back(MemoryEffects::Write::get());
}

/// In the order of `MmaType`.
static constexpr std::array<MmaInfo, getMaxEnumValForMmaType() + 1> kMmas = {
    {{DType::F16, "f16"}, {DType::BF16, "bf16"}, {DType::F32, "tf32"}}};

const MmaInfo &kbt::infoOf(MmaType type) {
  return kMmas[static_cast<size_t>(type)];
}

std::optional<MmaType> kbt::mmaTypeFor(DType operand, bool allowsTf32) {
  for (auto [row, mma] : llvm::enumerate(kMmas))
    if (mma.operand == operand && (operand != DType::F32 || allowsTf32))
      return static_cast<MmaType>(row);
  return std::nullopt;
}
