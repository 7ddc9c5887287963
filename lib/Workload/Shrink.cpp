// Makes a workload smaller, so that the simulator can run it, while it keeps
// what decides the kernel's code: the order of strides, and alignment.

#include "kb/Workload/Workload.h"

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
static TensorSpec resized(const SizeMap &sizes, const TensorSpec &spec) {
  int64_t period = kAlignmentBytes / byteWidth(spec.dtype);
  TensorSpec twin = spec;
  twin.offset %= period;
  for (int64_t &size : twin.shape)
    size = resized(sizes, size);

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

static Graph resized(const SizeMap &sizes, Graph graph) {
  for (GraphInput &input : graph.inputs)
    input.spec = resized(sizes, input.spec);
  for (Node &node : graph.nodes)
    for (auto &[name, value] : node.attrs)
      if (auto *list = std::get_if<std::vector<int64_t>>(&value))
        for (int64_t &size : *list)
          size = resized(sizes, size);
  return graph;
}

/// Halves the largest size again and again. A size whose change makes the graph
/// illegal, as when it follows from others, stays where it is.
static Expected<SizeMap> findSizes(const Graph &graph, double work,
                                   double maxWork, WorkOf workOf) {
  SizeMap sizes;
  int64_t period = 1;
  for (const GraphInput &input : graph.inputs) {
    period = std::max(period, kAlignmentBytes / byteWidth(input.spec.dtype));
    for (int64_t size : input.spec.shape)
      sizes[size] = size;
  }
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
  SmallVector<std::string> changes;
  for (auto [from, to] :
       llvm::zip_equal(workload.graph.inputs, twin.graph.inputs))
    if (from.spec.shape != to.spec.shape)
      changes.push_back(from.name + " " + toString(from.spec.shape) + " to " +
                        toString(to.spec.shape));
  twin.notes.push_back("shrunk: " + llvm::join(changes, ", "));
  return twin;
}
