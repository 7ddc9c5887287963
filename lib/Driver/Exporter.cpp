#include "Exporter.h"

#include "kb/Compiler/Parallel.h"
#include "kb/Export/Export.h"
#include "kb/Support/Output.h"
#include "kb/Support/Words.h"

#include "llvm/Support/FileSystem.h"

#include <set>

using namespace kb;
using namespace kb::driver;

Expected<DeviceInfo> driver::deviceToCompileFor(const Options &options,
                                                const DeviceInfo &device) {
  if (options.exportDir.empty() || !device.target.simulated)
    return device;
  if (options.tune || options.editsKernels())
    return invalid("--export goes with {0} only on a GPU; without one it takes "
                   "stored or shipped configs",
                   options.tune ? "--tune" : "--from or --pass-pipeline");
  return describeGpu(options.gpu.empty() ? device.target.arch : options.gpu);
}

Error driver::chooseForExport(CaseRun &run, const Options &options,
                              llvm::function_ref<Error()> choose) {
  if (options.exportDir.empty() || !run.plan || !run.plan->target.simulated)
    return choose();
  Plan &plan = *run.plan;
  plan.target.simulated = plan.skeleton.simulated = false;
  Error error = choose();
  plan.target.simulated = plan.skeleton.simulated = true;
  KB_TRY(std::move(error));
  run.exported = run.chosen.program;
  if (run.settled && !options.explain && !options.profile)
    return Error::success();
  std::vector<Kernel> kernels(plan.kernels.size());
  KB_TRY(forEachInParallel(kernels.size(), options.tuner.jobs, [&](size_t i) {
    return compileKernel(plan.kernels[i], run.chosen.kernels[i].config,
                         plan.target)
        .moveInto(kernels[i]);
  }));
  run.chosen.program =
      std::make_shared<const Program>(linkProgram(plan, std::move(kernels)));
  return Error::success();
}

Exporter::Exporter(const Options &options, const DeviceInfo &gpu,
                   Console &console, ArrayRef<Case> cases)
    : options(options), gpu(gpu), console(console) {
  if (options.exportDir.empty())
    return;
  std::set<std::string> taken;
  for (const Case &each : cases) {
    std::string base = exportName(each.stem), name = base;
    for (int number = 2; !taken.insert(name).second; ++number)
      name = base + "_" + std::to_string(number);
    names[each.stem] = name;
  }
}

/// The constants whose values the case's file gives.
static std::map<unsigned, std::string> weightsOf(const Workload &workload) {
  std::map<unsigned, std::string> weights;
  for (auto [i, input, fill] :
       llvm::enumerate(workload.graph.inputs, workload.fills)) {
    if (!input.constant || fill.isRandom())
      continue;
    int64_t count = input.spec.numElements();
    weights[i].resize(count * byteWidth(input.spec.dtype));
    generateFill(fill, input.spec, 0, count, weights[i].data());
  }
  return weights;
}

Error Exporter::writeFiles(CaseRun &run, const Program &program) {
  std::string target =
      llvm::formatv("{0} ({1}, {2} multiprocessors)", gpu.product, program.arch,
                    gpu.target.numSms);
  ExportRequest request = {names[run.stem],
                           run.workload.name + ", for " + target,
                           weightsOf(run.workload)};
  KB_ASSIGN(std::vector<ExportedFile> files, exportProgram(program, request));
  std::string folder = options.exportDir + "/";
  std::vector<OutputFile> outputs;
  outputs.reserve(files.size());
  for (auto &[name, bytes] : files)
    outputs.push_back({folder + name, std::move(bytes)});
  // An earlier export may have had more kernels.
  for (size_t kernel = program.kernels.size();; ++kernel) {
    std::string stem = folder + request.name + "." + std::to_string(kernel);
    if (!llvm::sys::fs::exists(stem + ".ptx"))
      break;
    outputs.insert(outputs.end(), {{stem + ".ptx"}, {stem + ".cubin"}});
  }
  KB_TRY(kb::writeFiles(outputs));
  run.exportPath = folder + files.front().name;
  console.note("exported " + printable(run.exportPath) + " for " +
               printable(target));
  return Error::success();
}

void Exporter::write(CaseRun &run) {
  bench::ProgramRef program = run.exported ? run.exported : run.chosen.program;
  bool skipped = run.status == Status::Skipped;
  if (options.exportDir.empty() || !program || (run.settled && !skipped))
    return;
  if (skipped)
    console.warn(run.workload.where() +
                 ": it is exported unchecked; --max-work 0 would check it");
  if (llvm::any_of(program->kernels,
                   [](const Kernel &kernel) { return kernel.cubin.empty(); }))
    console.warn(run.workload.where() +
                 ": no usable ptxas was found, so the export holds only PTX");
  if (Error error = writeFiles(run, *program))
    console.error(run.workload.describe(takeFailure(std::move(error))));
}
