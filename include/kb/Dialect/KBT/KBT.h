// The kbt dialect.

#ifndef KB_DIALECT_KBT_KBT_H
#define KB_DIALECT_KBT_KBT_H

#include "kb/Dialect/KB/KB.h"

#include "mlir/IR/SymbolTable.h"

namespace kb::kbt {

constexpr int64_t kWarpSize = 32;
constexpr unsigned kSharedSpace = 3;
/// On a kernel: its GridAttr, and the schedule and config that it came from.
constexpr llvm::StringLiteral kGridAttr = "kbt.grid";
constexpr llvm::StringLiteral kScheduleAttr = "kbt.schedule";
constexpr llvm::StringLiteral kConfigAttr = "kbt.config";
/// On a kernel whose indices take 64 bits, whatever their ranges.
constexpr llvm::StringLiteral kWideAttr = "kbt.wide";
/// On a kernel, or on the module for the others: see `Kernel::dependent`.
constexpr llvm::StringLiteral kDependentAttr = "kbt.dependent";
/// Its value for a kernel that waits for the earlier launch only as it ends.
constexpr llvm::StringLiteral kWaitAtEnd = "at-end";
/// And for one that is no dependent, and only lets the next launch be one.
constexpr llvm::StringLiteral kPrimary = "primary";
/// On a launch: the number of the input whose buffer its result takes over.
constexpr llvm::StringLiteral kIntoAttr = "kbt.into";

bool isShared(Type buffer);

} // namespace kb::kbt

#include "kb/Dialect/KBT/KBTDialect.h.inc"
#include "kb/Dialect/KBT/KBTEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "kb/Dialect/KBT/KBTAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "kb/Dialect/KBT/KBTTypes.h.inc"
#define GET_OP_CLASSES
#include "kb/Dialect/KBT/KBTOps.h.inc"

namespace kb::kbt {

/// The grid of the kernel that is, or holds, `op`; null outside a kernel.
GridAttr gridOf(Operation *op);

/// A row of the table of tensor-core multiplies. Each takes 32 bytes of k.
struct MmaInfo {
  DType a, b, sums;

  int64_t depth() const { return 32 / byteWidth(a); }
  bool hasWgmma() const { return a != DType::F64; }
  /// Whether `wgmma` takes operands whose rows run along m or n.
  bool transposes() const { return byteWidth(a) == 2; }
};
const MmaInfo &infoOf(MmaType type);
/// Null where no tensor core takes these operands. f32 needs `allowsTf32`.
std::optional<MmaType> mmaTypeFor(DType a, DType b, bool allowsTf32);
inline std::optional<MmaType> mmaTypeFor(DType both, bool allowsTf32) {
  return mmaTypeFor(both, both, allowsTf32);
}
/// PTX's name for the type of an operand.
StringRef ptxNameOf(DType operand);

} // namespace kb::kbt

#endif // KB_DIALECT_KBT_KBT_H
