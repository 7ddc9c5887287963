// This reader is here and not with the others, since it needs the compiler.

#include "kb/Driver/GraphFile.h"

#include "Safetensors.h"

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
  workload.module = std::move(function.module);
  workload.graph = std::move(function.graph);
  if (workload.graph.nodes.size() == 1)
    workload.op = workload.graph.nodes.front().op;
  workload.fills = bench::fillsFor(workload.graph.inputs, workload.module);
  for (auto [bytes, fill] : llvm::zip_equal(function.values, workload.fills))
    if (bytes && !bytes->empty())
      fill = {.kind = Fill::Kind::Values, .values = std::move(*bytes)};
  for (const GraphInput &result : function.results)
    workload.outputs.push_back(
        {result.name, result.spec.dtype, result.spec.shape});
  return workload;
}

static Error fillConstants(Workload &workload,
                           const driver::Safetensors &weights) {
  for (auto [input, fill] : llvm::zip(workload.graph.inputs, workload.fills)) {
    if (!input.constant || fill.kind == Fill::Kind::Values)
      continue;
    KB_ASSIGN(StringRef bytes, weights.bytesOf(input));
    if (!bytes.empty())
      fill = {.kind = Fill::Kind::Values, .values = bytes.str()};
  }
  return Error::success();
}

static Expected<WorkloadFile> parseGraphFile(StringRef text, StringRef path,
                                             bool allowTf32) {
  KB_ASSIGN(std::vector<GraphFunction> functions,
            parseGraphs(text, path, allowTf32));
  std::optional<std::string> weightsName = functions.front().weights;
  WorkloadFile file;
  for (GraphFunction &function : functions)
    file.workloads.push_back(workloadOf(std::move(function), path));
  if (!weightsName)
    return file;
  auto weights = driver::Safetensors::open(path, *weightsName);
  KB_TRY(withContext(path, weights.takeError()));
  for (Workload &workload : file.workloads)
    if (Error error = fillConstants(workload, *weights))
      workload.failure = takeFailure(std::move(error));
  return file;
}

Expected<WorkloadFile> driver::parseCases(StringRef bytes, StringRef path,
                                          const ReadOptions &options,
                                          bool allowTf32) {
  if (isMlirBytecode(bytes))
    return parseGraphFile(bytes, path, allowTf32);
  // The other reader reports what is no text.
  if (auto text = llvm::expectedToOptional(recoverPasted(bytes));
      text && looksLikeMlir(*text))
    return parseGraphFile(*text, path, allowTf32);
  KB_ASSIGN(WorkloadFile file,
            parseWorkloads(bytes, path, allSignatures(), options));
  for (Workload &workload : file.workloads)
    workload.graph.allowTf32 |= allowTf32;
  return file;
}
