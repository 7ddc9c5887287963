// The group is an axis of its own in each sum, so that both factors use it and
// it becomes a contraction's batch.

#include "Convolver.h"

using namespace kb;
using namespace kb::ops;

template <typename List, typename Tail>
static List joined(List head, const Tail &tail) {
  llvm::append_range(head, tail);
  return head;
}

Shape Convolver::taps() const {
  return Shape(llvm::map_range(axes, std::mem_fn(&WindowAxis::taps)));
}

Shape Convolver::windows() const {
  return Shape(llvm::map_range(axes, std::mem_fn(&WindowAxis::windows)));
}

Shape Convolver::imageShape() const {
  return joined(Shape{batch, groups * inputs}, pixels);
}

Shape Convolver::filterShape() const {
  return joined(Shape{groups * outputs, inputs}, taps());
}

Shape Convolver::responseShape() const {
  return joined(Shape{batch, groups * outputs}, windows());
}

Val Convolver::pixelUnder(const Tensor &image, const Idx &sample,
                          const Idx &channel, Idxs window, Idxs tap) const {
  IdxList at = {sample, channel};
  Val exists = always();
  for (auto [axis, size, w, k] : llvm::zip_equal(axes, pixels, window, tap)) {
    at.push_back(axis.startOf(w) + k * axis.dilation);
    exists = exists && inside(at.back(), size);
  }
  return image.where(exists, at);
}

Tensor Convolver::sumOfProducts(
    ArrayRef<int64_t> shape, ArrayRef<int64_t> inner, DType dtype,
    function_ref<std::pair<Val, Val>(Idxs, Idxs)> factors) const {
  DType wide = accumulatorFor(dtype);
  Tensor sums = sum(shape, inner, dtype, [&](Idxs i, Idxs k) {
    auto [left, right] = factors(i, k);
    return left.to(wide) * right.to(wide);
  });
  if (allowsTf32)
    sums.value.getDefiningOp()->setAttr(
        kTf32Attr, mlir::UnitAttr::get(sums.value.getContext()));
  return sums;
}

/// The group of a channel, and its place there.
static IdxList splitChannel(const Idx &channel, int64_t perGroup) {
  perGroup = std::max<int64_t>(perGroup, 1);
  return {channel / perGroup, channel % perGroup};
}

Tensor Convolver::response(const Tensor &image, const Tensor &filter,
                           const Tensor &bias) const {
  Tensor sums = sumOfProducts(
      joined(Shape{batch, groups, outputs}, windows()),
      joined(Shape{inputs}, taps()), image.dtype(), [&](Idxs i, Idxs k) {
        Idxs tap = k.drop_front();
        return std::pair(
            filter(joined(IdxList{i[1] * outputs + i[2], k[0]}, tap)),
            pixelUnder(image, i[0], i[1] * inputs + k[0], i.drop_front(3),
                       tap));
      });
  return map(responseShape(), image.dtype(), [&](Idxs i) {
    Val total = sums(joined(joined(IdxList{i[0]}, splitChannel(i[1], outputs)),
                            i.drop_front(2)));
    return bias ? total + bias(i[1]) : total;
  });
}

// Pixel `q * stride + r` meets the same taps for every `q`. With both as axes,
// the filter's factor does not depend on `q`, and no product is spent on the
// zeros between strides.
Tensor Convolver::image(const Tensor &response, const Tensor &filter,
                        const Tensor &bias) const {
  Shape domain = {batch, groups, inputs}, inner = {outputs};
  Shape covered = {batch, groups * inputs}, phases;
  for (auto [axis, size] : llvm::zip_equal(axes, pixels)) {
    phases.push_back(std::clamp<int64_t>(size, 1, axis.stride));
    domain.append({llvm::divideCeilSigned(size, phases.back()), phases.back()});
    covered.push_back(product(ArrayRef(domain).take_back(2)));
    inner.push_back(axis.tapsOnPixel());
  }
  DType dtype = response.dtype();
  Tensor sums = sumOfProducts(domain, inner, dtype, [&](Idxs i, Idxs k) {
    Idx channel = i[1] * outputs + k[0];
    IdxList tap = {channel, i[2]}, window = {i[0], channel};
    Val hasTap = always(), hasWindow = always();
    for (auto [d, axis] : llvm::enumerate(axes)) {
      WindowAxis::Source source = axis.tapOn(i[4 + 2 * d], k[1 + d]);
      tap.push_back(source.tap);
      window.push_back(i[3 + 2 * d] + source.window);
      hasTap = hasTap && source.exists;
      hasWindow = hasWindow && inside(window.back(), axis.windows);
    }
    return std::pair(filter.where(hasTap, tap),
                     response.where(hasTap && hasWindow, window));
  });
  Tensor whole = map(covered, dtype, [&](Idxs i) {
    IdxList at = joined(IdxList{i[0]}, splitChannel(i[1], inputs));
    for (auto [pixel, count] : llvm::zip_equal(i.drop_front(2), phases))
      at.append({pixel / count, pixel % count});
    return bias ? sums(at) + bias(i[1]) : sums(at);
  });
  return covered == imageShape() ? whole : map(imageShape(), dtype, whole);
}

Tensor Convolver::filter(const Tensor &image, const Tensor &response) const {
  Tensor sums = sumOfProducts(
      joined(Shape{groups, outputs, inputs}, taps()),
      joined(Shape{batch}, windows()), image.dtype(), [&](Idxs i, Idxs k) {
        Idxs window = k.drop_front();
        return std::pair(
            response(joined(IdxList{k[0], i[0] * outputs + i[1]}, window)),
            pixelUnder(image, k[0], i[0] * inputs + i[2], window,
                       i.drop_front(3)));
      });
  return map(filterShape(), image.dtype(), [&](Idxs i) {
    return sums(joined(splitChannel(i[0], outputs), i.drop_front()));
  });
}
