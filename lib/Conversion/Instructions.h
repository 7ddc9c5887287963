// The instructions that kb writes as inline assembly, because the nvvm dialect
// lacks them or cannot tie their operands. kbt-to-nvvm spells an instruction
// from its row, and kb-nvvm-to-sim calls the model that the same row names:
//
//   llvm.inline_asm {kbt.instruction = "tma_load", kbt.variant = array<i64: 2,
//   0>}
//       "cp.async.bulk.tensor.2d...", "r,l,r,h,r,r" ...
//
// Operands are in the order that the model takes them, so some of them are
// constants that the text does not mention.

#ifndef KB_LIB_CONVERSION_INSTRUCTIONS_H
#define KB_LIB_CONVERSION_INSTRUCTIONS_H

#include "kb/Program/SimAbi.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace kb {

struct Instruction {
  /// PTX, and LLVM's constraints on its operands.
  struct Spelling {
    std::string text, constraints;
  };
  /// The numbers that pick one form of the instruction, such as a rank.
  using Variant = llvm::ArrayRef<int64_t>;

  llvm::StringLiteral name;
  SimInstruction model;
  size_t variantSize;
  Spelling (*spell)(Variant);
  /// Whether it only computes its result, and so may be moved or dropped.
  bool isPure = false;

  /// `name` must be that of a row.
  static const Instruction &named(llvm::StringRef name);
  /// Null unless `op` names a row and is spelt as that row says.
  static const Instruction *of(mlir::LLVM::InlineAsmOp op);

  /// `result` is null, a scalar or a struct.
  mlir::LLVM::InlineAsmOp create(mlir::OpBuilder &builder, mlir::Location loc,
                                 Variant variant, mlir::Type result,
                                 mlir::ValueRange operands) const;
};

} // namespace kb

#endif // KB_LIB_CONVERSION_INSTRUCTIONS_H
