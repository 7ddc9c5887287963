// Writes the files of --dump, --save-programs and --out.

#include "Artifacts.h"

#include "kb/Compiler/GraphTypes.h"
#include "kb/Ops/Notation.h"
#include "kb/Support/Output.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace kb;
using namespace kb::driver;

static std::string join(StringRef folder, const llvm::Twine &name) {
  llvm::SmallString<128> path(folder);
  llvm::sys::path::append(path, name);
  return path.str().str();
}

Error driver::prepareFolders(const Options &options) {
  for (auto [flag, folder] : {std::pair("--out", &options.outDir),
                              {"--save-programs", &options.programsDir},
                              {"--export", &options.exportDir},
                              {"--dump", &options.dumpDir},
                              {"--reduce", &options.reduceDir}})
    if (!folder->empty())
      KB_TRY(withContext(flag, record::prepareDirectory(*folder)));
  return Error::success();
}

Expected<std::string> driver::dumpFolder(StringRef root, StringRef stem) {
  std::string folder = join(root, stem);
  if (std::error_code code = llvm::sys::fs::create_directory(folder))
    return llvm::createFileError(folder, code);
  return folder;
}

Error driver::dumpStage(StringRef root, StringRef stem, Stage stage,
                        StringRef text) {
  KB_ASSIGN(std::string folder, dumpFolder(root, stem));
  return writeFile(join(folder, fileNameOf(stage)), text.str());
}

Error driver::savePrograms(CaseRun &run, const Options &options,
                           bench::ProgramCache &programs) {
  if (!run.chosen.program)
    return Error::success();
  if (!options.dumpDir.empty()) {
    KB_ASSIGN(std::string folder, dumpFolder(options.dumpDir, run.stem));
    KB_TRY(
        writeFile(join(folder, "program.kbp"), serialize(*run.chosen.program)));
  }
  // Others time these Programs, so a wrong one must not be among them.
  if (options.programsDir.empty() || run.settled)
    return Error::success();
  KB_ASSIGN(bench::ProgramRef stream, programs.stream(run.trafficBytes()));
  std::string stem = join(options.programsDir, run.stem);
  KB_TRY(writeFiles({{stem + ".kbp", serialize(*run.chosen.program)},
                     {stem + ".floor.kbp", serialize(*stream)}}));
  run.programPath = stem + ".kbp";
  run.floorProgramPath = stem + ".floor.kbp";
  return Error::success();
}

static record::Timing timingOf(const CaseRun &run,
                               const bench::Timing &timing) {
  record::Timing result;
  result.samplesUs = timing.samplesUs;
  result.warmups = timing.warmups;
  result.runsPerSample = timing.runsPerSample;
  result.floorUs = run.floor.us();
  result.bytes = run.trafficBytes();
  result.flops = run.problem.arithmetic.flops;
  result.controlDrifted = run.drift > 0;
  if (result.controlDrifted)
    result.controlRatio = 1 + run.drift;
  return result;
}

Error driver::writeRecord(CaseRun &run, const Options &options,
                          const DeviceInfo &device) {
  if (options.outDir.empty() || !run.recordStatus || run.workload.failure ||
      !run.workload.expectError.empty())
    return Error::success();
  record::Run result;
  result.status = *run.recordStatus;
  result.message = run.message;
  result.environment = {device.target.simulated, device.product,
                        device.target.arch, device.driverVersion,
                        device.memoryBytes};
  if (options.timer.protocol == bench::Protocol::KernelBench)
    result.protocol = record::Protocol::KernelBench;
  for (size_t index = 0; index < run.problem.numOutputs(); ++index)
    result.outputs.push_back(
        {run.problem.output(index).name, run.problem.output(index).spec});
  if (const bench::ProgramRef &program = run.chosen.program) {
    for (const Kernel &kernel : program->kernels)
      result.kernels.push_back({kernel.schedule, kernel.config, kernel.ptx});
    result.launches = static_cast<int>(program->numRunLaunches());
    result.compileSeconds = run.compileSeconds;
  }
  for (const Node &node : run.workload.graph.nodes)
    if (std::string text = definitionText(node.op); !text.empty())
      result.definitions[node.op] = text;
  // Primitives have no names, so only their text says what is computed.
  if (run.workload.graph.nodes.empty()) {
    KB_ASSIGN(result.definitions["main"], printModule(run.workload.module));
  }
  result.maxError = run.maxError;
  if (run.timing)
    result.timing = timingOf(run, *run.timing);
  return record::write(options.outDir, run.workload, result)
      .moveInto(run.recordPath);
}
