// Tensors that a map or a reduction walks in step should lie alike in memory.

#ifndef KB_LIB_TRANSFORMS_ASSIGNLAYOUT_COMPANIONS_H
#define KB_LIB_TRANSFORMS_ASSIGNLAYOUT_COMPANIONS_H

#include "kb/Dialect/KB/KB.h"

namespace kb {

/// Spreads the innermost axis of each image that the graph takes or gives with
/// channels last, or whose channels are the rows of a norm, from companion to
/// companion. Gives that axis for each tensor that it reaches. It passes no
/// other input or result, and no other tensor `ofRows`.
llvm::DenseMap<Value, unsigned>
spreadInnermostAxes(Block &graph, const llvm::DenseSet<Value> &ofRows);

} // namespace kb

#endif // KB_LIB_TRANSFORMS_ASSIGNLAYOUT_COMPANIONS_H
