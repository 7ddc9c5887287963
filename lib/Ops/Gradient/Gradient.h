// Reverse-mode differentiation of primitives, which gives every operator in
// index notation its gradient, and that gradient its own.

#ifndef KB_LIB_OPS_GRADIENT_GRADIENT_H
#define KB_LIB_OPS_GRADIENT_GRADIENT_H

#include "../Definition.h"

namespace kb::gradient {

constexpr llvm::StringLiteral kPrefix = "kb.gradient.";

/// Adds `kPrefix + name`. It has the `parameters` of `name`, and then:
///
///   kb.seeds   the gradients of results
///   kb.flags   a flag for each result that has a seed, and then one for each
///              tensor argument whose gradient is wanted
///
/// It gives the wanted gradients, and computes what it needs of the operator
/// again. More flags differentiate that in turn, as a function of the arguments
/// and the seeds so far. So for f(a, b) -> y, the flags [1, 0, 1] give db.
void addOperator(ops::Registry &registry, StringRef name, StringRef parameters);

/// The gradient of each of `inputs`, in its own type, given a seed for each of
/// `results`. `primitives` compute those, in order. With `isOrdered`, no sum's
/// order varies between runs.
Expected<ops::Tensors> differentiate(ArrayRef<Operation *> primitives,
                                     ArrayRef<ops::Tensor> inputs,
                                     ArrayRef<ops::Tensor> results,
                                     ArrayRef<ops::Tensor> seeds,
                                     bool isOrdered);

} // namespace kb::gradient

#endif // KB_LIB_OPS_GRADIENT_GRADIENT_H
