// Makes a workload smaller, so that the simulator can run it, while it keeps
// what decides the kernel's code: the order of strides, and alignment.

#include "kb/Workload/Workload.h"

#include "Domains.h"
#include "Sizes.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>
#include <set>

using namespace kb;
using namespace kb::reader;

static constexpr int64_t kAlignmentBytes = 16;

/// The least number from `least` on that is `model` modulo `period`.
static int64_t nextLike(int64_t least, int64_t model, int64_t period) {
  return least + ((((model - least) % period) + period) % period);
}

/// What `size` becomes, where the rising `sizes` take the new `values`.
static int64_t resized(ArrayRef<FreeSize> sizes, ArrayRef<int64_t> values,
                       int64_t size) {
  const auto *found =
      std::ranges::lower_bound(sizes, size, {}, &FreeSize::value);
  return found != sizes.end() && found->value == size
             ? values[found - sizes.begin()]
             : size;
}

// Goes from the innermost axis outwards. An axis that followed the last one
// with no gap still does, and one that left a gap leaves the least gap with the
// same alignment: f16 [512, 64] with strides (2304, 1) may become [32, 16] with
// (24, 1), as 2304 and 24 are both multiples of 8.
static TensorSpec resized(const TensorSpec &spec, const Shape &shape) {
  int64_t period = kAlignmentBytes / byteWidth(spec.dtype);
  TensorSpec twin = spec;
  twin.offset %= period;
  twin.shape = shape;

  SmallVector<size_t> order(spec.shape.size());
  std::iota(order.begin(), order.end(), 0);
  llvm::sort(order, [&](size_t a, size_t b) {
    return std::tie(spec.strides[a], spec.shape[a]) <
           std::tie(spec.strides[b], spec.shape[b]);
  });
  // The stride of the last axis and how far the axes so far reach, in both.
  int64_t stride = 0, reach = 1, twinStride = 0, twinReach = 1;
  for (size_t axis : order) {
    int64_t next = spec.strides[axis];
    if (next != stride) {
      int64_t least = twinStride + 1;
      if (next >= reach)
        least = std::max(least, twinReach + (next > reach ? 1 : 0));
      twinStride = nextLike(least, next, period);
      stride = next;
    }
    twin.strides[axis] = twinStride;
    reach = std::max(reach, product({stride, spec.shape[axis]}));
    twinReach = std::max(twinReach, product({twinStride, twin.shape[axis]}));
  }
  return twin;
}

/// The arguments that are sizes themselves, or may repeat a tensor's.
static SmallVector<int64_t *> sizesInAttrs(Graph &graph, bool repeatsToo) {
  SmallVector<int64_t *> sizes;
  for (Node &node : graph.nodes)
    for (auto &[name, value] : node.attrs) {
      bool isSize = isAmong(name, "size input_size input_sizes num_weights");
      auto *list = std::get_if<std::vector<int64_t>>(&value);
      auto *one = std::get_if<int64_t>(&value);
      if (list && (isSize || repeatsToo))
        llvm::append_range(sizes, llvm::make_pointer_range(*list));
      else if (one && (isSize || (repeatsToo && isAmong(name, "group groups"))))
        sizes.push_back(one);
    }
  return sizes;
}

/// Each distinct size of `graph` is free, so equal sizes stay equal.
static SizeModel modelOfEqualSizes(const Graph &graph, int64_t period) {
  std::set<int64_t> distinct;
  for (const GraphInput &input : graph.inputs)
    distinct.insert(input.spec.shape.begin(), input.spec.shape.end());
  Graph copy = graph;
  for (int64_t *size : sizesInAttrs(copy, /*repeatsToo=*/false))
    if (*size > 0)
      distinct.insert(*size);
  std::vector<FreeSize> sizes;
  sizes.reserve(distinct.size());
  for (int64_t size : distinct)
    sizes.push_back({size, period});
  return {sizes, [&graph, sizes](ArrayRef<int64_t> values) {
            Graph twin = graph;
            for (GraphInput &input : twin.inputs)
              for (int64_t &size : input.spec.shape)
                size = resized(sizes, values, size);
            for (int64_t *size : sizesInAttrs(twin, /*repeatsToo=*/true))
              *size = resized(sizes, values, *size);
            mendSizes(graph, twin);
            return twin;
          }};
}

static Graph twinOf(const Graph &graph, const SizeModel &model,
                    ArrayRef<int64_t> values) {
  Graph twin = model.resize(values);
  for (auto [from, to] : llvm::zip_equal(graph.inputs, twin.inputs))
    to.spec = resized(from.spec, to.spec.shape);
  return twin;
}

/// Halves the size of the most steps, again and again. A size whose change
/// makes the graph illegal, as when it follows from others, stays where it is.
static Expected<Shape> findSizes(const Graph &graph, const SizeModel &model,
                                 double work, double maxWork, WorkOf workOf) {
  Shape values;
  std::set<std::pair<double, size_t>> open;
  auto reopen = [&](size_t place) {
    open.emplace(static_cast<double>(values[place]) /
                     static_cast<double>(model.sizes[place].step),
                 place);
  };
  for (const FreeSize &size : model.sizes) {
    values.push_back(size.value);
    reopen(values.size() - 1);
  }
  while (work > maxWork && !open.empty()) {
    size_t place = open.extract(std::prev(open.end())).value().second;
    auto [original, step, least] = model.sizes[place];
    int64_t size = values[place];
    int64_t half = nextLike(std::max(least, std::min(size / 2, size - step)),
                            original, step);
    if (half >= size)
      continue;
    values[place] = half;
    if (std::optional<double> less =
            llvm::expectedToOptional(workOf(twinOf(graph, model, values)))) {
      work = *less;
      reopen(place);
    } else {
      values[place] = size;
    }
  }
  if (work > maxWork)
    return unsupported("cannot be shrunk below a work of {0:E2}, and the limit "
                       "is {1:E2}",
                       work, maxWork);
  return values;
}

static std::string describeChanges(const Graph &graph, const Graph &twin) {
  SmallVector<std::string> changes;
  auto compare = [&](const std::string &name, const Shape &a, const Shape &b) {
    if (a != b)
      changes.push_back(name + " " + toString(a) + " to " + toString(b));
  };
  for (auto [from, to] : llvm::zip_equal(graph.inputs, twin.inputs))
    compare(from.name, from.spec.shape, to.spec.shape);
  if (graph.nodes.size() == 1)
    for (const auto &[name, value] : twin.nodes[0].attrs)
      compare(name, CallView(graph).integers(name),
              CallView(twin).integers(name));
  return "shrunk: " + llvm::join(changes, ", ");
}

Expected<Workload> kb::shrink(const Workload &workload, double maxWork,
                              WorkOf workOf) {
  if (workload.failure)
    return makeError(*workload.failure);
  const Graph &graph = workload.graph;
  if (graph.nodes.empty())
    return unsupported("only a graph of operators can be shrunk");
  KB_ASSIGN(double work, workOf(graph));
  if (work <= maxWork)
    return workload;
  int64_t period = 1;
  for (const GraphInput &input : graph.inputs)
    period = std::max(period, kAlignmentBytes / byteWidth(input.spec.dtype));
  std::optional<SizeModel> convolution = modelOfConvolution(graph, period);
  SizeModel model =
      convolution ? *convolution : modelOfEqualSizes(graph, period);
  KB_ASSIGN(Shape values, findSizes(graph, model, work, maxWork, workOf));

  Workload twin = workload;
  twin.graph = twinOf(graph, model, values);
  twin.module = {};
  twin.outputs.clear();
  twin.metrics.clear();
  twin.notes.push_back(describeChanges(graph, twin.graph));
  if (workload.line > 0) {
    twin.fills = fillsForTrace(twin.graph);
  } else if (!convolution) {
    // Indices that were drawn below a size must stay below it.
    for (Fill &fill : twin.fills) {
      fill.modulus = resized(model.sizes, values, fill.modulus);
      if (fill.min == 0)
        fill.range =
            resized(model.sizes, values, static_cast<int64_t>(fill.range));
    }
  }
  return twin;
}
