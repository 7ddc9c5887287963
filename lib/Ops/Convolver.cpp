// The group is an axis of its own in each sum, so that both factors use it and
// it becomes a contraction's batch. Narrow groups would fill neither a tile nor
// a line of the cache, so neighbours are bundled: they count as one group,
// whose filter is zero off its diagonal blocks.

#include "Convolver.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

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

Tensor Convolver::sumOfProducts(ArrayRef<int64_t> shape,
                                ArrayRef<int64_t> inner, DType dtype,
                                function_ref<Term(Idxs, Idxs)> termAt) const {
  DType wide = accumulatorFor(dtype);
  Tensor sums = sum(shape, inner, dtype, [&](Idxs i, Idxs k) {
    Term term = termAt(i, k);
    Val both = term.left.to(wide) * term.right.to(wide);
    bool isPlain =
        !isFloat(dtype) || matchPattern(term.exists.value, mlir::m_One());
    return isPlain ? both : select(term.exists, both, 0);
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

/// A bundle's channels take at most `bytes`. Without tensor cores its zeros
/// would cost too much.
Convolver Convolver::bundled(DType dtype, int64_t bytes) const {
  Convolver wide = *this;
  bool isFast = isFloat(dtype) &&
                (byteWidth(dtype) == 2 || (dtype == DType::F32 && allowsTf32));
  if (!isFast || std::min(inputs, outputs) < 2)
    return wide;
  int64_t chunk = 16 / byteWidth(dtype);
  for (int64_t count = bytes / byteWidth(dtype) / std::max(inputs, outputs);
       count > 1; --count) {
    if (groups % count != 0 || std::gcd(inputs, outputs) * count % chunk != 0)
      continue;
    wide.bundle = count;
    wide.groups /= count;
    wide.inputs *= count;
    wide.outputs *= count;
    break;
  }
  return wide;
}

Val Convolver::shareGroup(const Idx &output, const Idx &input) const {
  return bundle == 1 ? always()
                     : output / (outputs / bundle) == input / (inputs / bundle);
}

Idx Convolver::inGroup(const Idx &input) const {
  return bundle == 1 ? input : input % (inputs / bundle);
}

/// Half a line is enough for TMA where the channels are summed over.
static constexpr int64_t kSummedBundleBytes = 64, kKeptBundleBytes = 128;

Tensor Convolver::response(const Tensor &image, const Tensor &filter,
                           const Tensor &bias) const {
  return bundled(image.dtype(), kSummedBundleBytes)
      .responseByBundles(image, filter, bias);
}

Tensor Convolver::responseByBundles(const Tensor &image, const Tensor &filter,
                                    const Tensor &bias) const {
  Tensor sums = sumOfProducts(
      joined(Shape{batch, groups, outputs}, windows()),
      joined(Shape{inputs}, taps()), image.dtype(), [&](Idxs i, Idxs k) {
        Idxs tap = k.drop_front();
        Val exists = shareGroup(i[2], k[0]);
        IdxList at = joined(IdxList{i[1] * outputs + i[2], inGroup(k[0])}, tap);
        return Term{
            filter.where(exists, at),
            pixelUnder(image, i[0], i[1] * inputs + k[0], i.drop_front(3), tap),
            exists};
      });
  return map(responseShape(), image.dtype(), [&](Idxs i) {
    Val total = sums(joined(joined(IdxList{i[0]}, splitChannel(i[1], outputs)),
                            i.drop_front(2)));
    return bias ? total + bias(i[1]) : total;
  });
}

namespace {
/// One axis of an image as steps of the stride, each of several phases. Pixel
/// `p` is phase `r` of step `q`, where `p + shift = q * count + r`.
struct Phases {
  Phases(const WindowAxis &axis, int64_t size, bool mayShare);

  int64_t count, steps, shift = 0;
  /// The windows that a pixel sums over.
  int64_t sources;
  /// Whether all phases of a step sum over the same windows, of which the last
  /// lies `ahead` of the step.
  bool isShared = false;
  int64_t ahead = 0;
};
} // namespace

// With 4 taps, stride 2 and a padding of 1, pixels 0 and 1 take the windows -1
// to 1 between them. Pixels -1 and 0 take only -1 and 0, so the shift is 1.
Phases::Phases(const WindowAxis &axis, int64_t size, bool mayShare)
    : count(std::clamp<int64_t>(size, 1, axis.stride)),
      steps(llvm::divideCeilSigned(size, count)), sources(axis.tapsOnPixel()) {
  if (!mayShare || count != axis.stride || count == 1)
    return;
  int64_t mostSources = sources + sources / 2;
  for (int64_t each : {int64_t(0), axis.pad % count}) {
    int64_t first = llvm::divideFloorSigned(each - axis.pad, count),
            last = llvm::divideFloorSigned(each - axis.pad + axis.extent() - 1,
                                           count);
    int64_t needed = last - first + 1,
            length = llvm::divideCeilSigned(size + each, count);
    if (needed > mostSources ||
        (isShared && product({needed, length}) >= product({sources, steps})))
      continue;
    isShared = true;
    shift = each;
    steps = length;
    sources = needed;
    ahead = -first;
  }
}

/// Only every `spacing`-th pixel has taps on it, as with stride 2 and a single
/// tap, or a dilation of 2.
static int64_t spacingOf(const WindowAxis &axis) {
  return axis.taps == 1 ? axis.stride : std::gcd(axis.stride, axis.dilation);
}

/// The image of only those pixels, unless that is all of them or saves little.
/// A short sum takes less time than storing its result twice.
std::optional<Convolver> Convolver::withoutBarePixels() const {
  constexpr int64_t kFewestTerms = 256;
  Convolver dense = *this;
  Shape terms = {outputs};
  for (auto [axis, size] : llvm::zip_equal(dense.axes, dense.pixels)) {
    int64_t spacing = spacingOf(axis), first = llvm::mod(-axis.pad, spacing);
    size = llvm::divideCeilSigned(size - first, spacing);
    axis.pad = (axis.pad + first) / spacing;
    axis.stride /= spacing;
    axis.dilation = axis.taps == 1 ? 1 : axis.dilation / spacing;
    terms.push_back(axis.tapsOnPixel());
  }
  if (dense.pixels == pixels || product(dense.pixels) == 0 ||
      product(terms) < kFewestTerms)
    return std::nullopt;
  return dense;
}

Tensor Convolver::image(const Tensor &response, const Tensor &filter,
                        const Tensor &bias) const {
  Convolver wide = bundled(response.dtype(), kSummedBundleBytes);
  std::optional<Convolver> dense = wide.withoutBarePixels();
  if (!dense)
    return wide.imageByPhases(response, filter, bias);
  Tensor sums = dense->imageByPhases(response, filter, bias);
  return map(imageShape(), sums.dtype(), [&](Idxs i) {
    IdxList at(i.take_front(2));
    Val hasTaps = always();
    for (auto [axis, pixel] : llvm::zip_equal(axes, i.drop_front(2))) {
      int64_t spacing = spacingOf(axis);
      at.push_back(pixel / spacing);
      hasTaps =
          hasTaps && pixel % spacing == Idx(llvm::mod(-axis.pad, spacing));
    }
    Val sum = sums.where(hasTaps, at);
    return bias ? select(hasTaps, sum, bias(i[1])) : sum;
  });
}

// A phase meets the same taps at every step. With both as axes, the filter's
// factor does not depend on the step, and no product is spent on the zeros
// between strides. Where the phases share their windows, they are just more
// channels, and one thread holds neighbouring pixels.
Tensor Convolver::imageByPhases(const Tensor &response, const Tensor &filter,
                                const Tensor &bias) const {
  Shape domain = {batch, groups, inputs}, inner = {outputs};
  SmallVector<Phases> phases;
  // With fewer channels it is no product, and each pixel skips its own zeros.
  bool mayShare = std::max(inputs, outputs) > 4;
  for (auto [axis, size] : llvm::zip_equal(axes, pixels)) {
    const Phases &own = phases.emplace_back(axis, size, mayShare);
    domain.append({own.steps, own.count});
    inner.push_back(own.sources);
  }
  DType dtype = response.dtype();
  Tensor sums = sumOfProducts(domain, inner, dtype, [&](Idxs i, Idxs k) {
    Idx channel = i[1] * outputs + k[0];
    IdxList tap = {channel, inGroup(i[2])}, window = {i[0], channel};
    Val hasTap = shareGroup(k[0], i[2]), hasWindow = always();
    for (auto [d, axis, own] : llvm::enumerate(axes, phases)) {
      Idx phase = i[4 + 2 * d], n = k[1 + d];
      WindowAxis::Source source =
          own.isShared ? axis.tapOf(Idx(own.ahead) - n, phase - own.shift)
                       : axis.tapOn(phase, n);
      tap.push_back(source.tap);
      window.push_back(i[3 + 2 * d] + source.window);
      hasTap = hasTap && source.exists;
      hasWindow = hasWindow && inside(window.back(), axis.windows);
      if (!own.isShared)
        hasWindow = hasWindow && source.exists;
    }
    return Term{response.where(hasWindow, window), filter.where(hasTap, tap),
                hasWindow && hasTap};
  });
  return map(imageShape(), dtype, [&](Idxs i) {
    IdxList at = joined(IdxList{i[0]}, splitChannel(i[1], inputs));
    for (auto [pixel, own] : llvm::zip_equal(i.drop_front(2), phases))
      at.append(
          {(pixel + own.shift) / own.count, (pixel + own.shift) % own.count});
    return bias ? sums(at) + bias(i[1]) : sums(at);
  });
}

/// The windows along each axis that one term of a filter's gradient takes. Four
/// in a row make aligned vectors; a wide filter gains more from a longer row.
static Shape patchOf(ArrayRef<WindowAxis> axes) {
  const WindowAxis &last = axes.back();
  Shape patch(axes.size(), 1),
      lengths = last.taps > 3 ? Shape{7, 6, 4, 5} : Shape{4, 7, 6, 5};
  const int64_t *length = llvm::find_if(
      lengths, [&](int64_t each) { return last.windows % each == 0; });
  patch.back() = length != lengths.end() && last.windows > 0
                     ? *length
                     : std::clamp<int64_t>(last.windows, 1, 4);
  if (axes.size() > 1 && axes.end()[-2].windows % 2 == 0)
    patch.end()[-2] = 2;
  return patch;
}

// Each tap is a result of one reduction, and a term is a patch of windows, so
// that neighbouring taps and windows share their loads. Of a large filter, one
// reduction takes only the last axes.
Tensor Convolver::depthwiseFilter(const Tensor &image,
                                  const Tensor &response) const {
  constexpr int64_t kMostResults = 49;
  Shape all = taps(), patch = patchOf(axes), inner = {batch};
  ArrayRef<int64_t> together = all;
  while (product(together) > kMostResults && together.size() > 1)
    together = together.drop_front();
  size_t numApart = all.size() - together.size();
  for (auto [axis, length] : llvm::zip_equal(axes, patch))
    inner.push_back(llvm::divideCeilSigned(axis.windows, length));
  DType wide = computedIn(image.dtype());
  auto terms = [&](Idxs i, Idxs k) {
    Vals totals(product(together), constant(0, wide));
    for (int64_t step = 0; step < product(patch); ++step) {
      IdxList window = unflatten(step, patch);
      for (auto [at, first, length] :
           llvm::zip_equal(window, k.drop_front(), patch))
        at = first * length + at;
      Val hasWindow = inside(window.back(), axes.back().windows);
      Val outer =
          response.where(hasWindow, joined(IdxList{k[0], i.back()}, window))
              .to(wide);
      for (auto [which, total] : llvm::enumerate(totals)) {
        IdxList tap = joined(IdxList(i.drop_back()),
                             unflatten(static_cast<int64_t>(which), together));
        Val pixel = pixelUnder(image, k[0], i.back() / outputs, window, tap);
        Val next{create<mlir::math::FmaOp>(outer.value, pixel.to(wide).value,
                                           total.value),
                 wide};
        total = select(hasWindow, next, total);
      }
    }
    return totals;
  };
  Shape domain(ArrayRef(all).take_front(numApart));
  domain.push_back(groups * outputs);
  Tensors sums =
      reduce(SmallVector<Fold>(product(together), {Combiner::Add, wide}),
             domain, inner, terms);
  return map(filterShape(), image.dtype(), [&](Idxs i) {
    IdxList at(i.slice(2, numApart));
    at.push_back(i[0]);
    Idx place = flatten(i.drop_front(2 + numApart), together);
    Val chosen = sums[0](at);
    for (int64_t which = 1; which < std::ssize(sums); ++which)
      chosen = select(place == Idx(which), sums[which](at), chosen);
    return chosen;
  });
}

Tensor Convolver::filter(const Tensor &image, const Tensor &response) const {
  constexpr int64_t kWidest = 16, kFewOutputs = 4;
  if (inputs == 1 && outputs > 0 && outputs <= kFewOutputs && groups > 1 &&
      axes.back().taps <= kWidest && isFloat(image.dtype()))
    return depthwiseFilter(image, response);
  Convolver wide = bundled(image.dtype(), kKeptBundleBytes);
  Tensor sums = sumOfProducts(
      joined(Shape{wide.groups, wide.outputs, wide.inputs}, taps()),
      joined(Shape{batch}, windows()), image.dtype(), [&](Idxs i, Idxs k) {
        Idxs window = k.drop_front();
        return Term{
            response(joined(IdxList{k[0], i[0] * wide.outputs + i[1]}, window)),
            pixelUnder(image, k[0], i[0] * wide.inputs + i[2], window,
                       i.drop_front(3))};
      });
  return map(filterShape(), image.dtype(), [&](Idxs i) {
    IdxList at = joined(splitChannel(i[0], wide.outputs), i.drop_front());
    if (wide.bundle > 1)
      at[2] = at[1] / outputs * inputs + at[2];
    return sums(at);
  });
}
