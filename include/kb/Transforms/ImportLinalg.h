// Upstream linalg, tensor and arith on static tensors, as input.

#ifndef KB_TRANSFORMS_IMPORTLINALG_H
#define KB_TRANSFORMS_IMPORTLINALG_H

#include "kb/Analysis/Lowerable.h"

namespace kb {

/// On an argument that was a constant tensor: its elements.
constexpr llvm::StringLiteral kValueAttr = "kb.value";

/// Those that only the input may hold. A context loads them as it meets them.
void registerInputDialects(mlir::DialectRegistry &registry);

/// Replaces their operations in `graph` by primitives. After a refusal, the
/// operations before it have been replaced.
std::optional<Refusal> importLinalg(mlir::func::FuncOp graph);

/// The elements of a `kValueAttr` as they lie in memory. Nothing if its file
/// left them out.
std::optional<std::string> bytesOfValue(mlir::Attribute value);

} // namespace kb

#endif // KB_TRANSFORMS_IMPORTLINALG_H
