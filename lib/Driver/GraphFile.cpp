// This reader is here and not with the others, since it needs the compiler.

#include "GraphFile.h"

#include "kb/Compiler/GraphText.h"

#include <cmath>

using namespace kb;

/// The defaults are those of a case file.
static Fill fillFor(DType dtype,
                    std::optional<std::pair<double, double>> range) {
  if (isFloat(dtype)) {
    auto [low, high] = range.value_or(std::pair(-1, 1));
    return {.kind = Fill::Kind::Uniform, .offset = low, .scale = high - low};
  }
  auto [low, high] =
      range.value_or(std::pair(0, dtype == DType::Bool ? 2 : 100));
  double count = std::max(std::ceil(high) - std::ceil(low), 1.0);
  return {.kind = Fill::Kind::Integer,
          .min = static_cast<int64_t>(std::ceil(low)),
          .range = static_cast<uint64_t>(count)};
}

static Workload workloadOf(GraphFunction function, StringRef path) {
  Workload workload{.file = path.str(), .name = function.name, .op = "graph"};
  workload.failure = function.failure;
  if (workload.failure)
    return workload;
  workload.graph = std::move(function.graph);
  if (workload.graph.nodes.size() == 1)
    workload.op = workload.graph.nodes.front().op;
  for (auto [place, input, range] :
       llvm::enumerate(workload.graph.inputs, function.ranges)) {
    workload.fills.push_back(fillFor(input.spec.dtype, range));
    workload.fills.back().seed = streamSeed(0, place);
  }
  for (const auto &[name, spec] : function.results)
    workload.outputs.push_back({name, spec.dtype, spec.shape});
  return workload;
}

Expected<WorkloadFile> driver::parseGraphFile(StringRef text, StringRef path) {
  KB_ASSIGN(std::vector<GraphFunction> functions, parseGraphs(text, path));
  WorkloadFile file;
  for (GraphFunction &function : functions)
    file.workloads.push_back(workloadOf(std::move(function), path));
  return file;
}
