// The three sums that every convolution and its gradients are made of.

#ifndef KB_LIB_OPS_CONVOLVER_H
#define KB_LIB_OPS_CONVOLVER_H

#include "WindowAxis.h"

namespace kb::ops {

/// Relates an image [batch, groups * inputs, image...], a filter
/// [groups * outputs, inputs, taps...] and a response
/// [batch, groups * outputs, windows...]. Each follows from the other two. A
/// transposed convolution gives the image.
struct Convolver {
  Shape imageShape() const;
  Shape filterShape() const;
  Shape responseShape() const;

  /// `bias` has an element for each channel of the result, or is null.
  Tensor response(const Tensor &image, const Tensor &filter,
                  const Tensor &bias = {}) const;
  Tensor image(const Tensor &response, const Tensor &filter,
               const Tensor &bias = {}) const;
  Tensor filter(const Tensor &image, const Tensor &response) const;

  int64_t batch = 0, groups = 1, inputs = 0, outputs = 0;
  Shape pixels;
  SmallVector<WindowAxis> axes;
  bool allowsTf32 = false;
  /// How many of the caller's groups each of `groups` stands for.
  int64_t bundle = 1;

private:
  Convolver bundled(DType dtype, int64_t bytes) const;
  /// For an output and an input of one bundle.
  Val shareGroup(const Idx &output, const Idx &input) const;
  Idx inGroup(const Idx &input) const;
  Tensor responseByBundles(const Tensor &image, const Tensor &filter,
                           const Tensor &bias) const;
  Shape taps() const;
  Shape windows() const;
  Val pixelUnder(const Tensor &image, const Idx &sample, const Idx &channel,
                 Idxs window, Idxs tap) const;
  /// Two factors, of which one is 0 unless the term `exists`.
  struct Term {
    Val left, right, exists = always();
  };
  Tensor sumOfProducts(ArrayRef<int64_t> shape, ArrayRef<int64_t> inner,
                       DType dtype,
                       function_ref<Term(Idxs, Idxs)> termAt) const;
  std::optional<Convolver> withoutBarePixels() const;
  Tensor imageByPhases(const Tensor &response, const Tensor &filter,
                       const Tensor &bias) const;
  Tensor depthwiseFilter(const Tensor &image, const Tensor &response) const;
};

} // namespace kb::ops

#endif // KB_LIB_OPS_CONVOLVER_H
