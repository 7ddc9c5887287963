// Random inputs for a graph that comes with none.

#include "kb/Bench/TestProblem.h"

#include "llvm/ADT/STLExtras.h"

#include <cmath>

using namespace kb;

/// The defaults are those of a case file.
static Fill fillFor(DType dtype, std::optional<Range> range) {
  if (isFloat(dtype)) {
    auto [low, high] = range.value_or(Range(-1, 1));
    return {.kind = Fill::Kind::Uniform, .offset = low, .scale = high - low};
  }
  auto [low, high] = range.value_or(Range(0, dtype == DType::Bool ? 2 : 100));
  double count = std::max(std::ceil(high) - std::ceil(low), 1.0);
  return {.kind = Fill::Kind::Integer,
          .min = static_cast<int64_t>(std::ceil(low)),
          .range = static_cast<uint64_t>(count)};
}

std::vector<Fill> bench::fillsFor(ArrayRef<GraphInput> inputs,
                                  const GraphModule &module) {
  // Planning the graph will say what is wrong with it.
  std::vector<std::optional<Range>> chosen(inputs.size());
  llvm::consumeError(suggestRanges(module).moveInto(chosen));
  std::vector<Fill> fills;
  for (auto [place, input, range] : llvm::enumerate(inputs, chosen)) {
    fills.push_back(
        fillFor(input.spec.dtype, input.range ? input.range : range));
    fills.back().seed = streamSeed(0, place);
  }
  return fills;
}
