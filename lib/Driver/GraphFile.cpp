// This reader is here and not with the others, since it needs the compiler.

#include "kb/Driver/GraphFile.h"

#include "Weights.h"

#include "kb/Bench/TestProblem.h"
#include "kb/Compiler/GraphText.h"
#include "kb/Compiler/MlirText.h"
#include "kb/Workload/Pasted.h"

using namespace kb;

static Workload workloadOf(GraphFunction function, StringRef path) {
  Workload workload{.file = path.str(), .name = function.name, .op = "graph"};
  workload.failure = function.failure;
  if (workload.failure)
    return workload;
  workload.graph = std::move(function.graph);
  if (workload.graph.nodes.size() == 1)
    workload.op = workload.graph.nodes.front().op;
  workload.fills = bench::fillsFor(workload.graph, function.ranges);
  for (const GraphInput &result : function.results)
    workload.outputs.push_back(
        {result.name, result.spec.dtype, result.spec.shape});
  return workload;
}

static Error fillConstants(Workload &workload, const driver::Weights &weights) {
  for (auto [input, fill] : llvm::zip(workload.graph.inputs, workload.fills)) {
    if (!input.constant)
      continue;
    KB_ASSIGN(StringRef bytes, weights.bytesOf(input));
    if (!bytes.empty())
      fill = {.kind = Fill::Kind::Values, .values = bytes.str()};
  }
  return Error::success();
}

static Expected<WorkloadFile> parseGraphFile(StringRef text, StringRef path) {
  KB_ASSIGN(std::vector<GraphFunction> functions, parseGraphs(text, path));
  std::optional<std::string> weightsName = functions.front().weights;
  WorkloadFile file;
  for (GraphFunction &function : functions)
    file.workloads.push_back(workloadOf(std::move(function), path));
  if (!weightsName)
    return file;
  Expected<driver::Weights> weights = driver::Weights::open(path, *weightsName);
  KB_TRY(withContext(path, weights.takeError()));
  for (Workload &workload : file.workloads)
    if (Error error = fillConstants(workload, *weights))
      workload.failure = takeFailure(std::move(error));
  return file;
}

Expected<WorkloadFile> driver::parseCases(StringRef bytes, StringRef path,
                                          const ReadOptions &options) {
  // The other reader reports what is no text.
  if (auto text = llvm::expectedToOptional(recoverPasted(bytes));
      text && looksLikeMlir(*text))
    return parseGraphFile(*text, path);
  return parseWorkloads(bytes, path, allSignatures(), options);
}
