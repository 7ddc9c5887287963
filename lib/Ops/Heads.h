// Scaled dot-product attention and its gradient, for ONNX and aten alike. As in
// hand-written kernels, scores stay in f32, and what is multiplied again is
// first rounded to the inputs' type, so that every product can use the tensor
// cores.

#ifndef KB_LIB_OPS_HEADS_H
#define KB_LIB_OPS_HEADS_H

#include "Random.h"

namespace kb::ops {

/// The queries, keys and values of an attention, each [batch, heads, positions,
/// size]. Several heads of the query may share one of the key and the value.
struct Heads {
  Tensor query, key, value;

  /// Of the weights, each with the probability `p`.
  struct Dropout {
    Philox philox;
    double p;
  };
  std::optional<Dropout> dropout;

  /// [batch, heads, queries, keys].
  Shape scoreShape() const {
    return {query.size(0), query.size(1), query.size(2), key.size(2)};
  }
  /// The type of scores.
  DType wide() const { return computedIn(query.dtype()); }
  /// The call's `scale`, or that which the size of a head implies.
  double scaleOf(const Call &call) const;

  /// The product of each query with each key.
  Tensor dots() const;

  /// `logits` are the scores, with minus infinity for a key that is hidden. A
  /// query that sees no key has `weights`, an `output` and a `logSumExp` of 0.
  struct Attended {
    Tensor weights, output, logSumExp;
  };
  Attended attend(const Tensor &logits, bool wantsLogSumExp) const;

  /// The gradients of the query, the key and the value, given that of the
  /// output. The `logits` are `scale` times the dots, and masks. With
  /// `wantsLogits`, their own gradient follows.
  Tensors gradients(const Tensor &logits, double scale, const Attended &saved,
                    const Tensor &gradient, bool wantsLogits = false) const;
};

/// aten's part of the attention family.
void registerScaledAttention(Registry &registry);

} // namespace kb::ops

#endif // KB_LIB_OPS_HEADS_H
