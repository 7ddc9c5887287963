// Makes a workload smaller, so that the simulator can run it, while it keeps
// what decides the kernel's code: the order of strides, and alignment.

#include "Domains.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <numeric>
#include <set>

using namespace kb;

static constexpr int64_t kAlignmentBytes = 16;

/// Each size of the workload, to its size in the twin.
using SizeMap = std::map<int64_t, int64_t>;

/// The least number from `least` on that is `model` modulo `period`.
static int64_t nextLike(int64_t least, int64_t model, int64_t period) {
  return least + ((((model - least) % period) + period) % period);
}

static int64_t resized(const SizeMap &sizes, int64_t size) {
  auto entry = sizes.find(size);
  return entry == sizes.end() ? size : entry->second;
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
      bool isSize =
          reader::isAmong(name, "size input_size input_sizes num_weights");
      auto *list = std::get_if<std::vector<int64_t>>(&value);
      if (list && (isSize || repeatsToo))
        llvm::append_range(sizes, llvm::make_pointer_range(*list));
      else if (auto *one = std::get_if<int64_t>(&value); one && isSize)
        sizes.push_back(one);
    }
  return sizes;
}

static Graph resized(const SizeMap &sizes, const Graph &graph) {
  Graph twin = graph;
  for (GraphInput &input : twin.inputs)
    for (int64_t &size : input.spec.shape)
      size = resized(sizes, size);
  for (int64_t *size : sizesInAttrs(twin, /*repeatsToo=*/true))
    *size = resized(sizes, *size);
  reader::mendSizes(graph, twin);
  for (auto [from, to] : llvm::zip_equal(graph.inputs, twin.inputs))
    to.spec = resized(from.spec, to.spec.shape);
  return twin;
}

/// Halves the largest size again and again. A size whose change makes the graph
/// illegal, as when it follows from others, stays where it is.
static Expected<SizeMap> findSizes(Graph graph, double work, double maxWork,
                                   WorkOf workOf) {
  SizeMap sizes;
  int64_t period = 1;
  for (const GraphInput &input : graph.inputs) {
    period = std::max(period, kAlignmentBytes / byteWidth(input.spec.dtype));
    for (int64_t size : input.spec.shape)
      sizes[size] = size;
  }
  for (int64_t *size : sizesInAttrs(graph, /*repeatsToo=*/false))
    if (*size > 0)
      sizes[*size] = *size;
  // Pairs of the size now and the size at first.
  std::set<std::pair<int64_t, int64_t>> open(sizes.begin(), sizes.end());
  while (work > maxWork && !open.empty()) {
    auto [size, original] = open.extract(std::prev(open.end())).value();
    // Never 1, which would broadcast and make its stride meaningless.
    int64_t half =
        nextLike(std::max<int64_t>(2, std::min(size / 2, size - period)),
                 original, period);
    if (half >= size)
      continue;
    sizes[original] = half;
    if (std::optional<double> less =
            llvm::expectedToOptional(workOf(resized(sizes, graph)))) {
      work = *less;
      open.insert({half, original});
    } else {
      sizes[original] = size;
    }
  }
  if (work > maxWork)
    return unsupported("cannot be shrunk below a work of {0:E2}, and the limit "
                       "is {1:E2}",
                       work, maxWork);
  return sizes;
}

Expected<Workload> kb::shrink(const Workload &workload, double maxWork,
                              WorkOf workOf) {
  if (workload.failure)
    return makeError(*workload.failure);
  KB_ASSIGN(double work, workOf(workload.graph));
  if (work <= maxWork)
    return workload;
  KB_ASSIGN(SizeMap sizes, findSizes(workload.graph, work, maxWork, workOf));

  Workload twin = workload;
  twin.graph = resized(sizes, workload.graph);
  twin.outputs.clear();
  twin.metrics.clear();
  // Indices that were drawn below a size must stay below it.
  for (Fill &fill : twin.fills) {
    fill.modulus = resized(sizes, fill.modulus);
    if (fill.min == 0)
      fill.range = resized(sizes, static_cast<int64_t>(fill.range));
  }
  if (workload.line > 0)
    twin.fills = reader::fillsForTrace(twin.graph);
  SmallVector<std::string> changes;
  for (auto [from, to] :
       llvm::zip_equal(workload.graph.inputs, twin.graph.inputs))
    if (from.spec.shape != to.spec.shape)
      changes.push_back(from.name + " " + toString(from.spec.shape) + " to " +
                        toString(to.spec.shape));
  reader::CallView before(workload.graph), after(twin.graph);
  if (!before.atenName().empty())
    for (const auto &[name, value] : twin.graph.nodes[0].attrs)
      if (before.integers(name) != after.integers(name))
        changes.push_back(name + " " + toString(before.integers(name)) +
                          " to " + toString(after.integers(name)));
  twin.notes.push_back("shrunk: " + llvm::join(changes, ", "));
  return twin;
}
