// Sizes that follow from others, such as a view's or those of a pool's
// gradient. When a call is shrunk they are worked out again. The original call
// is legal, and the compiler has the last word on the twin.

#include "Sizes.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

using namespace kb;
using namespace kb::reader;

namespace {
struct Twins {
  CallView before, after;
  Graph &twin;

  /// An argument that the call lacks, or gives as None, stays so.
  void set(const std::string &name, ArrayRef<int64_t> list) {
    if (!before.integers(name).empty())
      twin.nodes[0].attrs[name] = list.vec();
  }
  void setInteger(const std::string &name, int64_t value) {
    if (!before.integers(name).empty())
      twin.nodes[0].attrs[name] = value;
  }
  void keep(StringRef names) {
    for (const auto &[name, value] : before.graph.nodes[0].attrs)
      if (isAmong(name, names))
        twin.nodes[0].attrs[name] = value;
  }
  /// `axis` is negative, and counts from the end.
  void setSize(StringRef input, int64_t axis, int64_t size) {
    std::optional<size_t> place = after.find(input);
    if (place && after.size(input, axis) > 0)
      twin.inputs[*place].spec.shape.end()[axis] = std::max<int64_t>(size, 1);
  }
};

struct Rule {
  StringRef operators;
  void (*apply)(Twins &);
};
} // namespace

/// `size`, changed in the ratio of `to` to `from`.
static int64_t scaled(int64_t size, int64_t from, int64_t to) {
  return from == 0 ? size
                   : static_cast<int64_t>(static_cast<double>(size) *
                                          static_cast<double>(to) /
                                          static_cast<double>(from));
}

/// Inner axes keep what still divides the count, and the first takes the rest.
static void mendView(Twins &twins) {
  for (const char *name : {"size", "shape"}) {
    Shape sizes = twins.after.integers(name);
    int64_t rest = product(twins.after.shape("self"));
    if (sizes.empty() || rest == 0)
      continue;
    for (int64_t &size : llvm::reverse(sizes)) {
      size = std::gcd(size, rest);
      rest /= size;
    }
    auto *longAxis = llvm::find_if(sizes, [](int64_t n) { return n > 1; });
    *(longAxis == sizes.end() ? sizes.begin() : longAxis) *= rest;
    twins.set(name, sizes);
  }
}

/// The slice keeps its start and what follows it.
static void mendSliceBackward(Twins &twins) {
  Shape sizes = twins.after.shape("grad_output");
  int64_t dim = twins.before.integer("dim");
  int64_t was = twins.before.size("grad_output", dim);
  Shape whole = twins.before.integers("input_sizes");
  if (was == 0 || whole.size() != sizes.size())
    return;
  dim += dim < 0 ? static_cast<int64_t>(sizes.size()) : 0;
  int64_t less = (was - sizes[dim]) * twins.before.integer("step", 1);
  sizes[dim] = whole[dim] - less;
  twins.set("input_sizes", sizes);
  if (int64_t start = twins.before.integer("start"); start < 0)
    twins.setInteger("start", start + less);
  if (int64_t end = twins.before.integer("end"); end > 0 && end <= whole[dim])
    twins.setInteger("end", end - less);
}

static void mendSplit(Twins &twins) {
  int64_t dim = twins.before.integer("dim");
  int64_t from = twins.before.size("self", dim);
  int64_t to = twins.after.size("self", dim);
  twins.setInteger(
      "split_size",
      std::max<int64_t>(
          scaled(std::min(twins.before.integer("split_size"), from), from, to),
          1));
  Shape sizes = twins.before.integers("split_sizes");
  int64_t rest = to;
  for (int64_t &size : sizes) {
    size = scaled(size, from, to);
    rest -= size;
  }
  if (!sizes.empty())
    sizes.back() += rest;
  twins.set("split_sizes", sizes);
}

static void mendGroupNorm(Twins &twins) {
  Shape shape = twins.after.shape("input");
  if (shape.size() < 2)
    return;
  twins.setInteger("N", shape[0]);
  twins.setInteger("C", shape[1]);
  twins.setInteger("HxW", product(ArrayRef(shape).drop_front(2)));
}

/// The gradient loses a row for each stride of rows that the image lost.
static void mendWindows(Twins &twins) {
  twins.keep("kernel_size stride padding dilation");
  Shape strides = twins.before.integers("stride");
  if (strides.empty())
    strides = twins.before.integers("kernel_size");
  if (strides.empty())
    strides = {1};
  for (int64_t axis : {-2, -1}) {
    int64_t lost =
        twins.before.size("self", axis) - twins.after.size("self", axis);
    int64_t stride = axis == -2 ? strides.front() : strides.back();
    for (StringRef input : {"grad_output", "indices"})
      twins.setSize(input, axis,
                    twins.before.size(input, axis) -
                        (lost / std::max<int64_t>(stride, 1)));
  }
}

/// The ratio of the sizes stays, since it decides the kernel's code.
static void mendUpsampling(Twins &twins) {
  auto imageOf = [](const CallView &call) {
    return call.find("grad_output") ? call.integers("input_size")
                                    : call.graph.inputs[0].spec.shape;
  };
  Shape from = imageOf(twins.before), to = imageOf(twins.after);
  Shape sizes = twins.before.integers("output_size");
  if (from.size() != 4)
    return;
  for (int64_t axis : {-2, -1}) {
    auto follow = [&](int64_t size) {
      return std::max<int64_t>(scaled(size, from.end()[axis], to.end()[axis]),
                               1);
    };
    if (sizes.size() == 2)
      sizes.end()[axis] = follow(sizes.end()[axis]);
    twins.setSize("grad_output", axis,
                  follow(twins.before.size("grad_output", axis)));
  }
  twins.set("output_size", sizes);
}

static void mendTopK(Twins &twins) {
  int64_t dim = twins.before.integer("dim", -1), k = twins.before.integer("k");
  int64_t length = twins.after.size("self", dim);
  if (length != twins.before.size("self", dim))
    twins.setInteger("k", std::min(k, length / 2));
}

static constexpr Rule kRules[] = {
    {"topk", mendTopK},
    {"_unsafe_view view reshape", mendView},
    {"slice_backward", mendSliceBackward},
    {"split split_with_sizes", mendSplit},
    {"native_group_norm native_group_norm_backward", mendGroupNorm},
    {"avg_pool2d avg_pool2d_backward max_pool2d_with_indices "
     "max_pool2d_with_indices_backward reflection_pad2d "
     "reflection_pad2d_backward",
     mendWindows},
    {"upsample_nearest2d upsample_nearest2d_backward upsample_bilinear2d "
     "upsample_bilinear2d_backward upsample_bicubic2d",
     mendUpsampling},
    {"constant_pad_nd", [](Twins &twins) { twins.keep("pad"); }},
};

void reader::mendSizes(const Graph &original, Graph &twin) {
  Twins twins{CallView(original), CallView(twin), twin};
  for (const Rule &rule : kRules)
    if (isAmong(twins.before.atenName(), rule.operators))
      rule.apply(twins);
}
