#include "Call.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::cuda;

static bool isMap(const KernelParam &param) {
  return param.kind == KernelParam::Kind::TensorMap;
}

static Error encode(const Current &cuda, ArrayRef<int64_t> steps,
                    const TensorMapSpec &spec, DevicePointer base,
                    TensorMap &map) {
  constexpr int kNoInterleave = 0, kFillZeros = 0;
  std::array<uint64_t, 5> sizes = {}, strides = {};
  std::array<uint32_t, 5> box = {}, distances = {1, 1, 1, 1, 1};
  llvm::copy(steps.empty() || spec.liveSizes.empty()
                 ? spec.sizes
                 : valuesAt(spec.liveSizes, steps),
             sizes.begin());
  llvm::copy(spec.strideBytes, strides.begin());
  llvm::copy(spec.box, box.begin());
  std::array<int, 3> lower = {}, upper = {};
  llvm::copy(spec.lower, lower.begin());
  llvm::copy(spec.upper, upper.begin());
  llvm::copy(spec.steps, distances.begin() + 1);
  int type = tensorMapType(spec.dtype, spec.roundsToTf32),
      swizzle = tensorMapSwizzle(spec.swizzleBytes),
      promotion = tensorMapPromotion(spec);
  base += spec.offsetBytes;
  return cuda->check(
      spec.isIm2col()
          ? cuda->encodeIm2colMap(
                &map, type, spec.sizes.size(), base, sizes.data(),
                strides.data(), lower.data(), upper.data(), box[0], box[1],
                distances.data(), kNoInterleave, swizzle, promotion, kFillZeros)
          : cuda->encodeTensorMap(&map, type, spec.sizes.size(), base,
                                  sizes.data(), strides.data(), box.data(),
                                  distances.data(), kNoInterleave, swizzle,
                                  promotion, kFillZeros),
      "encoding a tensor map");
}

Call::Call(const Modules &modules, unsigned kernelIndex, ArrayRef<Place> places,
           bool overlaps)
    : kernel(modules.program->kernels[kernelIndex]), overlaps(overlaps),
      arguments(kernel.params.size()),
      maps(llvm::count_if(kernel.params, isMap)) {
  TensorMap *nextMap = maps.data();
  for (auto [param, place, argument] :
       llvm::zip_equal(kernel.params, places, arguments)) {
    argument = {place.offset, place};
    if (!param.map.liveSizes.empty()) {
      sizes = modules.program->sizes;
      firstSize = modules.program->numBound();
    }
    values.push_back(isMap(param) ? static_cast<void *>(nextMap++)
                                  : &argument.address);
  }
  shape = {.function = modules.function(kernelIndex),
           .grid = {static_cast<unsigned>(kernel.blocks), 1, 1},
           .block = {static_cast<unsigned>(kernel.threads), 1, 1},
           .sharedBytes = static_cast<unsigned>(kernel.sharedBytes),
           .arguments = values.data()};
}

Shape Call::stepsOf(ArrayRef<Span> bound) const {
  Shape steps;
  for (auto [size, span] : llvm::zip_first(sizes, bound.drop_front(firstSize)))
    steps.push_back(static_cast<int64_t>(span.address) / size.multiple);
  return steps;
}

bool Call::differs(ArrayRef<Span> a, ArrayRef<Span> b) const {
  return stepsOf(a) != stepsOf(b) ||
         llvm::any_of(arguments, [&](const Argument &argument) {
           int buffer = argument.place.buffer;
           return buffer >= 0 && a[buffer].address != b[buffer].address;
         });
}

Error Call::bind(const Current &cuda, ArrayRef<Span> bound) {
  Shape steps = stepsOf(bound);
  for (auto [param, argument, value] :
       llvm::zip(kernel.params, arguments, values)) {
    if (auto [buffer, offset] = argument.place; buffer >= 0)
      argument.address = bound[buffer].address + offset;
    if (!isMap(param) ||
        (argument.encodedFor == argument.address &&
         (param.map.liveSizes.empty() || argument.encodedSteps == steps)))
      continue;
    argument.encodedFor.reset();
    KB_TRY(encode(cuda, steps, param.map, argument.address,
                  *static_cast<TensorMap *>(value)));
    argument.encodedFor = argument.address;
    argument.encodedSteps = steps;
  }
  return Error::success();
}

LaunchAttribute Call::clusterSize() const {
  return {.id = kLaunchClusterSize,
          .value = {static_cast<unsigned>(kernel.clusterBlocks), 1, 1}};
}

Error Call::launch(const Current &cuda, ArrayRef<Span> bound, Stream stream) {
  KB_TRY(bind(cuda, bound));
  SmallVector<LaunchAttribute, 2> attributes;
  if (kernel.clusterBlocks > 1)
    attributes.push_back(clusterSize());
  if (overlaps)
    attributes.push_back({.id = kLaunchDependent, .value = {1}});
  LaunchConfig config = {
      .grid = shape.grid,
      .block = shape.block,
      .sharedBytes = shape.sharedBytes,
      .stream = stream,
      .attributes = attributes.empty() ? nullptr : attributes.data(),
      .numAttributes = static_cast<unsigned>(attributes.size())};
  // The driver copies the values before it returns.
  return cuda->check(
      cuda->launch(&config, shape.function, shape.arguments, nullptr),
      "launching kernel '" + llvm::Twine(kernel.name) + "'");
}

Expected<GraphNode> Call::addTo(const Current &cuda, ArrayRef<Span> bound,
                                GraphHandle graph, GraphNode previous) {
  KB_TRY(bind(cuda, bound));
  GraphNode node = nullptr;
  bool follows = previous && !overlaps;
  Result result = cuda->graphAddKernel(
      &node, graph, follows ? &previous : nullptr, follows ? 1 : 0, &shape);
  LaunchAttribute cluster = clusterSize();
  if (result == 0 && kernel.clusterBlocks > 1)
    result = cuda->graphSetAttribute(node, cluster.id, cluster.value.data());
  ProgrammaticEdge edge;
  if (result == 0 && previous && overlaps)
    result = cuda->graphAddEdges(graph, &previous, &node, &edge, 1);
  KB_TRY(cuda->check(result, "adding kernel '" + llvm::Twine(kernel.name) +
                                 "' to a graph"));
  return node;
}

Error Call::update(const Current &cuda, ArrayRef<Span> bound, GraphExec graph,
                   GraphNode node) {
  KB_TRY(bind(cuda, bound));
  return cuda->check(cuda->graphUpdateKernel(graph, node, &shape),
                     "updating kernel '" + llvm::Twine(kernel.name) +
                         "' in a graph");
}
