// A trace gives types and no values. This table draws them from where each
// operator is defined. It reads only the graph, so a shrunk twin is filled
// anew.

#include "Domains.h"

#include "CallView.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace kb;
using namespace kb::reader;

namespace {
/// One input while its fill is chosen.
struct Input {
  CallView call;
  StringRef name;
  const TensorSpec &spec;
  Fill fill;

  void below(int64_t bound) {
    if (!isFloat(spec.dtype) && spec.dtype != DType::Bool)
      fill.range = std::max<int64_t>(bound, 1);
  }
  void summedOver(int64_t terms);
};

struct Domain {
  /// As `CallView::atenName` gives them, and parameters of aten's schemas.
  StringRef operators, parameters;
  void (*apply)(Input &);
};
} // namespace

/// Terms from [0, 1) would overflow f16. Around zero, their sum grows only as a
/// square root, but for the repeats along axes of stride 0.
void Input::summedOver(int64_t terms) {
  if (spec.dtype != DType::F16 || terms <= 1 << 16)
    return;
  int64_t repeats = 1;
  for (auto [size, stride] : llvm::zip_equal(spec.shape, spec.strides))
    repeats *= stride == 0 ? size : 1;
  double growth = std::sqrt(static_cast<double>(terms) *
                            static_cast<double>(std::min(repeats, terms)));
  fill.scale = std::min(1.0, 0x1p13 / growth);
  fill.offset = -fill.scale / 2;
}

static void awayFromZero(Input &input) {
  if (isFloat(input.spec.dtype))
    input.fill.offset = 0.5;
  else if (input.spec.dtype != DType::Bool)
    input.fill.min = 1;
}

/// "indices_1" is the second tensor of the list, and each None skips an axis.
static void belowIndexedAxis(Input &input) {
  Shape present = input.call.integers("indices");
  int64_t axis = 0;
  if (!llvm::to_integer(input.name.rsplit('_').second, axis))
    return;
  for (int64_t k = 0; k <= axis && std::cmp_less(k, present.size()); ++k)
    axis += present[k] == 0 ? 1 : 0;
  input.below(input.call.size("self", axis));
}

static void risingOffsets(Input &input) {
  int64_t bags = std::max<int64_t>(input.spec.numElements(), 1);
  int64_t each = product(input.call.shape("indices")) / bags;
  input.fill.kind = Fill::Kind::Linspace;
  input.fill.end = static_cast<double>(each * (bags - 1));
}

namespace {
/// A pool's windows along the height (0) or the width (1).
struct Windows {
  int64_t size, taps, stride, padding, dilation;

  Windows(const CallView &call, int axis) : size(call.size("self", axis - 2)) {
    auto setting = [&](const std::string &name, int64_t least,
                       int64_t otherwise) {
      Shape pair = call.integers(name);
      return pair.empty()
                 ? otherwise
                 : std::clamp<int64_t>(axis ? pair.back() : pair.front(), least,
                                       INT32_MAX);
    };
    taps = setting("kernel_size", 1, 1);
    stride = setting("stride", 1, taps);
    padding = setting("padding", 0, 0);
    dilation = setting("dilation", 1, 1);
  }

  int64_t pixelIn(int64_t window, uint64_t random) const {
    int64_t start = (window * stride) - padding;
    int64_t first =
        llvm::divideCeilSigned(std::max<int64_t>(-start, 0), dilation);
    int64_t end =
        std::min(taps, llvm::divideCeilSigned(size - start, dilation));
    uint64_t count = std::max<int64_t>(end - first, 1);
    return start + ((first + static_cast<int64_t>(random % count)) * dilation);
  }
};
} // namespace

/// A few planes of winners, which repeat.
static void insideOwnWindow(Input &input) {
  constexpr int64_t kLargestPlane = 1 << 24, kEnough = 1 << 12;
  int64_t height = input.call.size(input.name, -2);
  int64_t width = input.call.size(input.name, -1);
  if (input.spec.numElements() == 0 || height == 0 ||
      height * width > kLargestPlane)
    return;
  int64_t count =
      height * width * std::max<int64_t>(kEnough / height / width, 1);
  int64_t bytes = byteWidth(input.spec.dtype);
  Windows rows(input.call, 0), columns(input.call, 1);
  input.fill.kind = Fill::Kind::Values;
  input.fill.values.resize(count * bytes);
  for (int64_t i = 0; i < count; ++i) {
    uint64_t y = rows.pixelIn(i / width % height, streamSeed(i, 0));
    uint64_t x = columns.pixelIn(i % width, streamSeed(i, 1));
    encodeInteger(input.spec.dtype,
                  static_cast<int64_t>((y * columns.size) + x),
                  &input.fill.values[i * bytes]);
  }
}

/// At least as many terms as a convolution, or either gradient, sums for one
/// element: those of `input` that share a channel.
static int64_t termsOfChannel(const CallView &call, StringRef input, int axis) {
  return product(call.shape(input)) /
         std::max<int64_t>(call.size(input, axis), 1);
}

static void convolvedWeight(Input &input) {
  bool transposed = input.call.integer("transposed") != 0 ||
                    input.call.atenName().contains("transpose");
  input.summedOver(termsOfChannel(input.call, "weight", transposed ? 1 : 0));
}

/// It is a factor of every term, of all three gradients.
static void convolvedGradient(Input &input) {
  bool transposed = input.call.integer("transposed") != 0;
  input.summedOver(
      std::max(termsOfChannel(input.call, "grad_output", 1),
               termsOfChannel(input.call, "weight", transposed ? 0 : 1)));
}

static constexpr Domain kDomains[] = {
    {"embedding _embedding_bag", "indices",
     [](Input &in) { in.below(in.call.size("weight", 0)); }},
    {"embedding_dense_backward", "indices",
     [](Input &in) { in.below(in.call.integer("num_weights")); }},
    {"_embedding_bag", "offsets", risingOffsets},
    {"gather index_select index_add index_copy scatter scatter_add", "index",
     [](Input &in) { in.below(in.call.size("self", in.call.integer("dim"))); }},
    {"index index_put _index_put_impl", "indices", belowIndexedAxis},
    {"nll_loss_forward nll_loss_backward", "target",
     [](Input &in) { in.below(in.call.size("self", -1)); }},
    {"max_pool2d_with_indices_backward", "indices", insideOwnWindow},

    {"native_batch_norm native_batch_norm_backward native_layer_norm_backward "
     "native_group_norm_backward",
     "running_var save_invstd rstd", awayFromZero},
    {"nll_loss_backward", "total_weight", awayFromZero},
    {"div floor_divide fmod remainder", "other", awayFromZero},
    {"log log2 log10 reciprocal rsqrt", "self", awayFromZero},

    {"sum cumsum", "self",
     [](Input &in) { in.summedOver(in.spec.numElements()); }},
    {"native_batch_norm_backward native_layer_norm_backward "
     "native_group_norm_backward embedding_dense_backward",
     "grad_out grad_output",
     [](Input &in) { in.summedOver(in.spec.numElements()); }},
    {"_softmax_backward_data _log_softmax_backward_data", "grad_output",
     [](Input &in) {
       in.summedOver(in.call.size(in.name, in.call.integer("dim")));
     }},
    {"mm bmm addmm", "mat2",
     [](Input &in) { in.summedOver(in.call.size(in.name, -2)); }},
    {kAtenConvolutions, "weight", convolvedWeight},
    {"convolution_backward", "grad_output", convolvedGradient},
};

std::vector<Fill> reader::fillsForTrace(const Graph &graph) {
  CallView call(graph);
  SmallVector<const Domain *> domains;
  for (const Domain &domain : kDomains)
    if (isAmong(call.atenName(), domain.operators))
      domains.push_back(&domain);

  std::vector<Fill> fills;
  for (auto [place, each] : llvm::enumerate(graph.inputs)) {
    Input input{call, each.name, each.spec, {.seed = streamSeed(0, place)}};
    if (!isFloat(each.spec.dtype)) {
      input.fill.kind = Fill::Kind::Integer;
      input.fill.range = each.spec.dtype == DType::Bool ? 2 : 100;
    }
    StringRef parameter = input.name.rtrim("0123456789");
    if (!parameter.consume_back("_"))
      parameter = input.name;
    for (const Domain *domain : domains)
      if (isAmong(parameter, domain->parameters))
        domain->apply(input);
    fills.push_back(std::move(input.fill));
  }
  return fills;
}
