// Cuts out ever shorter runs of operations, and then shrinks the sizes, as long
// as the failure stays. Each candidate is run from its text, as the test will
// be.

#include "Reducer.h"

#include "kb/Compiler/Cuts.h"
#include "kb/Compiler/GraphTypes.h"
#include "kb/Driver/GraphFile.h"
#include "kb/Support/Output.h"
#include "kb/Support/Words.h"

using namespace kb;
using namespace kb::driver;

/// A graph file has no fills, but it can keep the ranges of the random ones.
static Expected<GraphModule> moduleWithRanges(const Workload &workload) {
  Graph graph = workload.graph;
  if (graph.nodes.empty())
    return workload.module;
  for (auto [input, fill] : llvm::zip_equal(graph.inputs, workload.fills)) {
    auto least = static_cast<double>(fill.min);
    if (fill.kind == Fill::Kind::Uniform && fill.scale > 0)
      input.range = {fill.offset, fill.offset + fill.scale};
    else if (fill.kind == Fill::Kind::Integer)
      input.range = {least, least + static_cast<double>(fill.range)};
  }
  return buildModule(graph);
}

static Expected<double> elementsOfInputs(const Graph &graph) {
  KB_TRY(buildModule(graph).takeError());
  double elements = 0;
  for (const GraphInput &input : graph.inputs)
    elements += static_cast<double>(input.spec.numElements());
  return elements;
}

namespace {
struct Reducer {
  bool keepIfItFails(Expected<GraphModule> candidate);
  Error removeOperations();
  void shrinkSizes();

  CaseRun &original;
  const Options &options;
  const DeviceInfo &device;
  const Builder &builder;
  Runner &runner;
  std::string path;
  /// The least graph so far that fails as the original does, and its run.
  std::string text;
  CaseRun best;
};
} // namespace

bool Reducer::keepIfItFails(Expected<GraphModule> candidate) {
  std::optional<GraphModule> module =
      llvm::expectedToOptional(std::move(candidate));
  // After a fault, a GPU runs nothing more in this process.
  if (!module || (original.faulted && !device.target.simulated))
    return false;
  std::string printed =
      llvm::expectedToOptional(printModule(*module)).value_or("");
  std::optional<WorkloadFile> file =
      llvm::expectedToOptional(parseCases(printed, path));
  if (!file || file->workloads.front().failure)
    return false;
  applyFlags(file->workloads.front(), options);
  CaseRun run = builder.prepare({file->workloads.front(), original.stem});
  runner.finish(run);
  original.faulted |= run.faulted;
  if (run.status != original.status ||
      run.recordStatus != original.recordStatus)
    return false;
  text = std::move(printed);
  best = std::move(run);
  return true;
}

Error Reducer::removeOperations() {
  KB_ASSIGN(size_t left, countOperations(best.workload.module));
  for (size_t length = llvm::bit_floor(left); length > 0; length /= 2)
    // From the end, so that a cut does not renumber what is still to be tried.
    for (size_t end = left; end > 0;) {
      size_t count = std::min(length, end);
      end -= count;
      if (count < left &&
          keepIfItFails(cutOperations(best.workload.module, end, count)))
        left -= count;
    }
  return Error::success();
}

void Reducer::shrinkSizes() {
  auto smaller = [&]() -> Expected<GraphModule> {
    KB_ASSIGN(double elements, elementsOfInputs(best.workload.graph));
    KB_ASSIGN(Workload twin,
              shrink(best.workload, (elements - 1) * 0.9, elementsOfInputs));
    return moduleWithRanges(twin);
  };
  while (keepIfItFails(smaller())) {
  }
}

Error driver::reduce(CaseRun &run, const Options &options,
                     const DeviceInfo &device, const Builder &builder,
                     Runner &runner) {
  if (options.reduceDir.empty() || run.workload.module.empty() ||
      (run.status != Status::Failed && run.status != Status::Error))
    return Error::success();
  std::string path = options.reduceDir + "/" + run.stem + ".mlir";
  Reducer reducer{run, options, device, builder, runner, path};
  if (!reducer.keepIfItFails(moduleWithRanges(run.workload))) {
    run.workload.notes.emplace_back(
        run.faulted && !device.target.simulated
            ? "not reduced: after a fault that needs --device sim"
            : "not reduced: it fails only with its own inputs or expected "
              "values");
    return Error::success();
  }
  KB_TRY(reducer.removeOperations());
  reducer.shrinkSizes();

  Options flags = options;
  flags.command = "kb-run";
  flags.op.clear();
  const CaseRun &best = reducer.best;
  std::string command =
      repeatCommand(flags, device, "%s", "",
                    best.chosen.kernels.size() == 1 ? best.configText() : "");
  KB_TRY(writeFile(path, "// RUN: " + printable(command) + "\n// " +
                             printable(best.message) + "\n" + reducer.text));
  run.workload.notes.push_back("reduced to " + path);
  return Error::success();
}
