// Operators over windows that slide across an image.

#include "Definition.h"
#include "WindowAxis.h"

using namespace kb;
using namespace kb::ops;

namespace {
/// The blocks that tile an image.
struct Blocks {
  StringRef tapsName;
  Shape image, taps, windows;
  SmallVector<WindowAxis> axes;
};
} // namespace

/// `names` are the parameters with the taps, strides, dilations and pads. With
/// `padsEachEnd`, an axis has two pads.
static Expected<Blocks> blocksOf(const Call &call, ArrayRef<int64_t> image,
                                 ArrayRef<StringRef> names, bool padsEachEnd) {
  size_t rank = image.size(), ends = padsEachEnd ? rank : 0;
  KB_ASSIGN(Shape taps, call.sizes(names[0], rank, 1));
  KB_ASSIGN(Shape strides, call.sizes(names[1], rank, 1, 1));
  KB_ASSIGN(Shape dilations, call.sizes(names[2], rank, 1, 1));
  KB_ASSIGN(Shape pads, call.sizes(names[3], rank + ends, 0));
  Blocks blocks{names[0], Shape(image), taps};
  for (size_t d = 0; d < rank; ++d) {
    int64_t slack =
        image[d] + pads[d] + pads[ends + d] - (taps[d] - 1) * dilations[d] - 1;
    blocks.windows.push_back(slack < 0 ? 0 : slack / strides[d] + 1);
    blocks.axes.push_back(
        {taps[d], strides[d], dilations[d], pads[d], blocks.windows[d]});
  }
  return blocks;
}

/// Each pixel gathers the taps that lie on it, so nothing is zeroed or added
/// atomically.
static Expected<Tensors> addBlocks(const Call &call, StringRef name,
                                   StringRef imageName, const Blocks &blocks) {
  KB_ASSIGN(Tensor input, call.tensorOfRank(name, 3));
  ArrayRef<int64_t> taps = blocks.taps, windows = blocks.windows;
  if (input.size(1) % product(taps) != 0)
    return invalid("'{0}' is {1}, whose product must divide the {2} rows of "
                   "'{3}'",
                   blocks.tapsName, toString(taps), input.size(1), name);
  if (input.size(2) != product(windows))
    return invalid("'{0}' has the shape {1}, must end in {2}: the image "
                   "holds {3} blocks",
                   name, toString(input.shape()), product(windows),
                   toString(windows));

  Shape shape = {input.size(0), input.size(1) / product(taps)};
  shape.append(blocks.image);
  KB_TRY(withContext(("'" + imageName + "'").str(),
                     TensorSpec::rowMajor(input.dtype(), shape).validate()));
  Shape inner(
      llvm::map_range(blocks.axes, std::mem_fn(&WindowAxis::tapsOnPixel)));
  Tensor sums = sum(shape, inner, input.dtype(), [&](Idxs i, Idxs n) {
    IdxList tap, window;
    Val exists = always();
    for (auto [d, axis] : llvm::enumerate(blocks.axes)) {
      WindowAxis::Source source = axis.sourceOf(i[2 + d], n[d]);
      tap.push_back(source.tap);
      window.push_back(source.window);
      exists = exists && source.exists;
    }
    return input.where(exists, {i[0], i[1] * product(taps) + flatten(tap, taps),
                                flatten(window, windows)});
  });
  return Tensors{convert(sums, input.dtype())};
}

static Expected<Tensors> onnxCol2Im(const Call &call) {
  KB_TRY(call.tensorOfRank("input", 3).takeError());
  size_t rank = call.integers("image_shape").size();
  if (rank == 0 || rank + 2 > kMaxRank)
    return invalid("'image_shape' has {0} entries, must have from 1 to {1}",
                   rank, kMaxRank - 2);
  KB_ASSIGN(Shape image, call.sizes("image_shape", rank, 0));
  KB_ASSIGN(Blocks blocks,
            blocksOf(call, image,
                     {"block_shape", "strides", "dilations", "pads"},
                     /*padsEachEnd=*/true));
  return addBlocks(call, "input", "image_shape", blocks);
}

static Expected<Blocks> atenBlocks(const Call &call, ArrayRef<int64_t> image) {
  KB_ASSIGN(Blocks blocks,
            blocksOf(call, image,
                     {"kernel_size", "stride", "dilation", "padding"},
                     /*padsEachEnd=*/false));
  if (product(blocks.windows) == 0 || product(image) == 0)
    return invalid(
        "'kernel_size' is {0}, which fits nowhere in an image of {1}",
        toString(blocks.taps), toString(image));
  return blocks;
}

static Body atenCol2Im(StringRef name, StringRef imageName) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Shape image, call.sizes(imageName, 2, 0));
    KB_ASSIGN(Blocks blocks, atenBlocks(call, image));
    return addBlocks(call, name, imageName, blocks);
  };
}

static Body atenIm2Col(StringRef name) {
  return [=](const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Tensor x, call.tensorOfRank(name, 4));
    KB_ASSIGN(Blocks blocks, atenBlocks(call, x.shape().take_back(2)));
    Shape domain = {x.size(0), x.size(1)};
    domain.append(blocks.taps);
    domain.append(blocks.windows);
    KB_TRY(checkShape("kernel_size", domain));
    Tensor taps = map(domain, x.dtype(), [&](Idxs i) {
      IdxList from(i.take_front(2));
      Val exists = always();
      for (auto [d, axis] : llvm::enumerate(blocks.axes)) {
        from.push_back(i[4 + d] * axis.stride + i[2 + d] * axis.dilation -
                       axis.pad);
        exists = exists && inside(from.back(), blocks.image[d]);
      }
      return x.where(exists, from);
    });
    return Tensors{
        reshape(taps, {x.size(0), product(ArrayRef(domain).slice(1, 3)),
                       product(blocks.windows)})};
  };
}

void ops::registerWindows(Registry &registry) {
  registry.add("onnx.Col2Im",
               "input, image_shape: const ints, block_shape: const ints, "
               "dilations: ints?, pads: ints?, strides: ints? -> output",
               onnxCol2Im);
  std::string rest = ", kernel_size: ints, dilation: ints, padding: ints, "
                     "stride: ints -> output";
  registry.add("aten.col2im", "self, output_size: ints" + rest,
               atenCol2Im("self", "output_size"));
  registry.add("aten.im2col_backward", "grad_output, input_size: ints" + rest,
               atenCol2Im("grad_output", "input_size"));
  registry.add("aten.im2col", "self" + rest, atenIm2Col("self"));
  registry.add("aten.col2im_backward", "grad_output" + rest,
               atenIm2Col("grad_output"));
}
