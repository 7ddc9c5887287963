// Tensors that a map or a reduction walks in step should lie alike in memory.

#ifndef KB_LIB_TRANSFORMS_ASSIGNLAYOUT_COMPANIONS_H
#define KB_LIB_TRANSFORMS_ASSIGNLAYOUT_COMPANIONS_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

/// Spreads the innermost axis of each image that the graph takes or gives with
/// channels last, from companion to companion. Gives that axis for each tensor
/// that it reaches. It passes no tensor that `isSettled` otherwise.
llvm::DenseMap<Value, unsigned>
spreadInnermostAxes(Block &graph, function_ref<bool(Value)> isSettled);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_ASSIGNLAYOUT_COMPANIONS_H
