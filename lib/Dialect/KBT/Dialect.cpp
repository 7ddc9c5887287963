// Registers the kbt dialect.

#include "kb/Dialect/KBT/KBT.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kb;
using namespace kb::kbt;

/// The sums that are given, if any, have the types of the results.
static ParseResult parseSumTypes(OpAsmParser &parser,
                                 ArrayRef<OpAsmParser::UnresolvedOperand> sums,
                                 SmallVectorImpl<Type> &given,
                                 SmallVectorImpl<Type> &results) {
  if (parser.parseTypeList(results))
    return failure();
  given.assign(sums.size(), results[0]);
  return success();
}

static void printSumTypes(OpAsmPrinter &printer, Operation *, OperandRange,
                          TypeRange, TypeRange results) {
  llvm::interleaveComma(results, printer);
}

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
    {{DType::F16, DType::F16, DType::F32},
     {DType::BF16, DType::BF16, DType::F32},
     {DType::F32, DType::F32, DType::F32},
     {DType::E4M3, DType::E4M3, DType::F32},
     {DType::E5M2, DType::E5M2, DType::F32},
     {DType::E4M3, DType::E5M2, DType::F32},
     {DType::E5M2, DType::E4M3, DType::F32},
     {DType::I8, DType::I8, DType::I32},
     {DType::F64, DType::F64, DType::F64}}};

const MmaInfo &kbt::infoOf(MmaType type) {
  return kMmas[static_cast<size_t>(type)];
}

std::optional<MmaType> kbt::mmaTypeFor(DType a, DType b, bool allowsTf32) {
  for (auto [row, mma] : llvm::enumerate(kMmas))
    if (mma.a == a && mma.b == b && (a != DType::F32 || allowsTf32))
      return static_cast<MmaType>(row);
  return std::nullopt;
}

StringRef kbt::ptxNameOf(DType operand) {
  switch (operand) {
  case DType::F16:
    return "f16";
  case DType::BF16:
    return "bf16";
  case DType::F32:
    return "tf32";
  case DType::E4M3:
    return "e4m3";
  case DType::E5M2:
    return "e5m2";
  case DType::I8:
    return "s8";
  default:
    return "f64";
  }
}
