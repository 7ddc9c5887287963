// Pooling over windows, and its gradients. A gradient gathers from the windows
// that lie on each pixel, so nothing is zeroed or added atomically.

#include "Pool.h"
#include "RowView.h"

using namespace kb;
using namespace kb::ops;

static Tensor maxPool(const Pool &pool) {
  DType dtype = pool.x.dtype();
  Tensor greatest = reduce(Combiner::Max, pool.shape, pool.taps,
                           computedIn(dtype), [&](Idxs window, Idxs tap) {
                             auto [at, exists] = pool.pixelUnder(window, tap);
                             return pool.x.where(exists, at, lowest(dtype));
                           });
  return convert(greatest, dtype);
}

/// Where each window's first greatest pixel is in its image, in row-major
/// order. A window that holds only padding gives the size of the image.
static Extremes maxPoolPlaces(const Pool &pool) {
  DType dtype = pool.x.dtype();
  int64_t pixels = product(pool.image());
  DType counter = pixels < INT32_MAX ? DType::I32 : DType::I64;
  Tensors found =
      reduce({{Combiner::Max, computedIn(dtype)}, {Combiner::Arg, counter}},
             pool.shape, pool.taps, [&](Idxs window, Idxs tap) {
               auto [at, exists] = pool.pixelUnder(window, tap);
               Val place = flatten(pool.inImage(at), pool.image()).to(counter);
               return Vals{pool.x.where(exists, at, lowest(dtype)),
                           select(exists, place, pixels)};
             });
  return {convert(found[0], dtype), found[1]};
}

static Expected<Tensors> onnxMaxPool(const Call &call) {
  KB_ASSIGN(Pool pool, Pool::ofOnnx(call));
  // The indices cost more than the values, so they must be asked for.
  if (call.wanted.size() < 2)
    return Tensors{maxPool(pool)};
  Extremes found = maxPoolPlaces(pool);
  int64_t pixels = product(pool.image());
  Tensor indices = map(pool.shape, call.indexType(1), [&](Idxs i) {
    Val place = found.places(i);
    Idx inImage = clampedIndex(place, pixels);
    if (call.flag("storage_order"))
      inImage =
          flatten(IdxList(llvm::reverse(unflatten(inImage, pool.image()))),
                  Shape(llvm::reverse(pool.image())));
    Idx index = (i[0] * pool.x.size(1) + i[1]) * pixels + inImage;
    return select(place < pixels, index.to(DType::I64), -1);
  });
  return Tensors{found.values, indices};
}

static Expected<Tensors> atenMaxPool(const Call &call, const Pool &pool) {
  return Tensors{maxPool(pool)};
}

static Expected<Tensors> atenMaxPoolWithIndices(const Call &call,
                                                const Pool &pool) {
  Extremes found = maxPoolPlaces(pool);
  return Tensors{found.values,
                 map(pool.shape, call.indexType(1), found.places)};
}

/// Each pixel's sum of `term` over the windows that lie on it.
static Expected<Tensors>
gatherGradient(const Call &call, const Pool &pool,
               function_ref<Val(Idxs pixel, const Pool::Place &window,
                                const Val &gradient)>
                   term) {
  DType dtype = pool.x.dtype();
  KB_TRY(call.requireFloat("self"));
  KB_TRY(call.requireType("grad_output", dtype));
  KB_TRY(call.requireShape("grad_output", pool.shape));
  Tensor gradient = call.tensor("grad_output");
  Tensor sums =
      sum(pool.x.shape(), pool.windowsOnPixel, dtype, [&](Idxs pixel, Idxs n) {
        Pool::Place window = pool.windowOn(pixel, n);
        return term(pixel, window, gradient.where(window.exists, window.at));
      });
  return Tensors{convert(sums, dtype)};
}

static Expected<Tensors> maxPoolGradient(const Call &call, const Pool &pool) {
  KB_TRY(call.requireInteger("indices"));
  KB_TRY(call.requireShape("indices", pool.shape));
  Shape extents(llvm::map_range(pool.axes, std::mem_fn(&WindowAxis::extent)));
  DType counter = product(extents) <= UINT8_MAX ? DType::U8 : DType::I64;
  auto placeIn = [&](Idxs window, Idxs pixelInImage) {
    IdxList offsets;
    for (auto [axis, w, at] :
         llvm::zip_equal(pool.axes, pool.inImage(window), pixelInImage))
      offsets.push_back(at - axis.startOf(w));
    return flatten(offsets, extents).to(counter);
  };
  // Each window's index is checked and cut up once, not once for each pixel.
  Tensor winners = map(pool.shape, counter, [&](Idxs window) {
    Val index = call.tensor("indices")(window).to(DType::I64);
    Idx place = clampedIndex(index, product(pool.image()));
    IdxList winner = unflatten(place, pool.image());
    // No pixel outside the window would look here for its gradient.
    Val isInWindow =
        place.to(DType::I64) == index && pool.covers(window, winner);
    check(isInWindow || !pool.hasPixel(window),
          "'indices' holds a position outside its own window");
    return placeIn(window, winner);
  });
  return gatherGradient(
      call, pool,
      [&](Idxs pixel, const Pool::Place &window, const Val &gradient) {
        Val winner = winners.where(window.exists, window.at);
        return select(winner == placeIn(window.at, pool.inImage(pixel)),
                      gradient, 0);
      });
}

/// What a window's sum is multiplied by.
using Share = std::function<Val(Idxs window)>;

static Tensors averagePool(const Pool &pool, const Share &share) {
  DType dtype = pool.x.dtype();
  Tensor sums = sum(pool.shape, pool.taps, dtype, [&](Idxs window, Idxs tap) {
    auto [at, exists] = pool.pixelUnder(window, tap);
    return pool.x.where(exists, at);
  });
  return {map(pool.shape, dtype, [&](Idxs i) { return sums(i) * share(i); })};
}

static Expected<Tensors> onnxAveragePool(const Call &call) {
  KB_TRY(call.requireFloat("X"));
  KB_ASSIGN(Pool pool, Pool::ofOnnx(call));
  return averagePool(pool, [&](Idxs window) {
    return pool.shareOfTap(window, call.flag("count_include_pad"));
  });
}

static Expected<Share> atenShare(const Call &call, const Pool &pool) {
  KB_TRY(call.requireFloat("self"));
  if (call.integer("divisor_override", 1) == 0)
    return invalid("'divisor_override' must not be 0");
  if (pool.axes.size() == 3 &&
      !llvm::all_of_zip(pool.taps, pool.image(), std::less_equal()))
    return invalid("'kernel_size' is {0}, must fit in the image of {1}",
                   toString(pool.taps), toString(pool.image()));
  return [&](Idxs window) {
    if (!call.has("divisor_override"))
      return pool.shareOfTap(window, call.flag("count_include_pad", true));
    return constant(1 / call.real("divisor_override"),
                    computedIn(pool.x.dtype()));
  };
}

static Expected<Tensors> atenAveragePool(const Call &call, const Pool &pool) {
  KB_ASSIGN(Share share, atenShare(call, pool));
  return averagePool(pool, share);
}

static Expected<Tensors> averagePoolGradient(const Call &call,
                                             const Pool &pool) {
  KB_ASSIGN(Share share, atenShare(call, pool));
  return gatherGradient(
      call, pool, [&](Idxs, const Pool::Place &window, const Val &gradient) {
        return gradient * share(window.at);
      });
}

static Expected<Tensors> lpPool(const Call &call) {
  KB_TRY(call.requireFloat("X"));
  KB_ASSIGN(Pool pool, Pool::ofOnnx(call));
  double p = call.real("p", 2);
  if (p <= 0)
    return invalid("'p' is {0}, must be positive", call.integer("p"));
  DType dtype = pool.x.dtype();
  Tensor sums = sum(pool.shape, pool.taps, dtype, [&](Idxs window, Idxs tap) {
    auto [at, exists] = pool.pixelUnder(window, tap);
    return magnitudeToThe(pool.x.where(exists, at).wide(), p);
  });
  return Tensors{
      map(pool.shape, dtype, [&](Idxs i) { return root(sums(i), p); })};
}

static Body overImage(size_t rank,
                      Expected<Tensors> (*body)(const Call &, const Pool &)) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Pool pool, Pool::ofAten(call, rank));
    return body(call, pool);
  };
}

void ops::registerPooling(Registry &registry) {
  std::string onnx = "X, auto_pad: string?, ceil_mode: int?, dilations: ints?, "
                     "kernel_shape: ints, pads: ints?, strides: ints?, ";
  registry.add("onnx.MaxPool", onnx + "storage_order: int? -> Y, Indices",
               onnxMaxPool);
  registry.add("onnx.AveragePool", onnx + "count_include_pad: int? -> Y",
               onnxAveragePool);
  registry.add("onnx.LpPool", onnx + "p: int? -> Y", lpPool);

  std::string aten = "self, kernel_size: ints, stride: ints?, padding: ints?, ";
  std::string greatest = aten + "dilation: ints?, ceil_mode: int?";
  std::string average =
      aten + "ceil_mode: int?, count_include_pad: int?, divisor_override: int?";
  for (size_t rank : {2, 3}) {
    std::string max = llvm::formatv("aten.max_pool{0}d", rank);
    std::string avg = llvm::formatv("aten.avg_pool{0}d", rank);
    registry.add(max, greatest + " -> output", overImage(rank, atenMaxPool));
    registry.add(max + "_with_indices", greatest + " -> output, indices",
                 overImage(rank, atenMaxPoolWithIndices));
    registry.add(max + "_with_indices_backward",
                 "grad_output, " + greatest + ", indices -> grad_input",
                 overImage(rank, maxPoolGradient));
    registry.add(avg, average + " -> output", overImage(rank, atenAveragePool));
    registry.add(avg + "_backward",
                 "grad_output, " + average + " -> grad_input",
                 overImage(rank, averagePoolGradient));
  }
}
