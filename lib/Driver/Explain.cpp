// Registers come from the driver or the assembler, and counts of instructions,
// sectors and bank conflicts from the simulator, also where the case ran on a
// GPU.

#include "Explain.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;
using namespace kb::driver;

static Expected<std::vector<KernelCounts>>
countOn(bench::DeviceHarness &deviceHarness, const bench::TestProblem &problem,
        const bench::ProgramRef &program) {
  KB_ASSIGN(std::unique_ptr<Instance> instance,
            deviceHarness.device().instantiate(program));
  return bench::countWithoutChecking(deviceHarness, problem, *instance);
}

Expected<std::vector<KernelCounts>> Explainer::count(const CaseRun &run) {
  if (deviceHarness.device().isSimulator())
    return countOn(deviceHarness, run.problem, run.chosen.program);
  if (run.chosen.kernels.size() != run.chosen.program->kernels.size())
    return unsupported("edited kernels are counted only with --device sim");

  Target target = deviceHarness.device().info().target;
  target.simulated = true;
  if (!simulator) {
    KB_ASSIGN(simulator, openSimulator({target.arch}));
    simulatorHarness.emplace(*simulator, simulatorPrograms.emplace(target));
  }
  KB_ASSIGN(Plan plan, planModule(run.plan->module, target));
  std::vector<Kernel> kernels;
  for (auto [kernel, choice] :
       llvm::zip_equal(plan.kernels, run.chosen.kernels)) {
    KB_ASSIGN(kernels.emplace_back(),
              compileKernel(kernel, choice.config, target));
  }
  return countOn(
      *simulatorHarness, run.problem,
      std::make_shared<const Program>(linkProgram(plan, std::move(kernels))));
}

static void addRegisters(Explanation &explanation, const CaseRun &run,
                         ArrayRef<KernelResources> loaded, Target target) {
  size_t index = explanation.kernel;
  if (index < loaded.size()) {
    explanation.registers = loaded[index].registers;
    explanation.spillBytes = loaded[index].localBytes;
    explanation.blocksPerSm = loaded[index].blocksPerSm;
    return;
  }
  if (index >= run.chosen.kernels.size())
    return;
  target.simulated = false;
  if (std::optional<AssemblerReport> report = llvm::expectedToOptional(
          assemblerReport(run.plan->kernels[index],
                          run.chosen.kernels[index].config, target))) {
    explanation.registers = report->registers;
    explanation.spillBytes = report->spillBytes;
  }
}

static void addOccupancy(Explanation &explanation, const Kernel &kernel,
                         const Target &target) {
  int byThreads = target.blocksPerSm(kernel.threads, 0, 1);
  int byShared = target.blocksPerSm(kernel.threads, kernel.sharedBytes, 1);
  int byAll = target.blocksPerSm(kernel.threads, kernel.sharedBytes,
                                 explanation.registers.value_or(1));
  if (byAll < byShared)
    explanation.occupancyLimit = "registers";
  else if (byShared < byThreads)
    explanation.occupancyLimit = "shared memory";
  else if ((byThreads + 1) * kernel.threads > target.maxThreadsPerSm)
    explanation.occupancyLimit = "threads";
  else
    explanation.occupancyLimit = "blocks";

  if (explanation.blocksPerSm == 0)
    explanation.blocksPerSm = std::max(byAll, 1);
  explanation.occupancy = static_cast<double>(explanation.blocksPerSm) *
                          kernel.threads / target.maxThreadsPerSm;
  explanation.waves =
      static_cast<double>(kernel.blocks) /
      (static_cast<double>(explanation.blocksPerSm) * target.numSms);
}

/// The resource that would take longest at its nominal rate.
static StringRef limitingResource(const CaseRun &run, const Launch &launch,
                                  const KernelCounts &counts,
                                  const Target &target) {
  const Program &program = *run.chosen.program;
  auto memoryBytes = static_cast<double>(run.trafficBytes());
  if (program.launches.size() > 1) {
    int64_t operandBytes = 0;
    for (unsigned operand : launch.operands)
      operandBytes += program.buffers[operand].spec.storageBytes();
    memoryBytes =
        std::min(counts.globalBytes, static_cast<double>(operandBytes));
  }
  int64_t busySms = std::clamp<int64_t>(program.kernels[launch.kernel].blocks,
                                        1, target.numSms);
  double clocksPerUs = static_cast<double>(busySms) * target.clocksPerUs;
  // A multiprocessor issues 4 instructions a clock, passes through its banks
  // once, and moves 2 sectors to or from the L2.
  bool isPlanned = !run.chosen.kernels.empty();
  const Arithmetic &arithmetic =
      isPlanned ? run.plan->kernels[launch.kernel].arithmetic
                : run.problem.arithmetic;
  double tensorFlops = counts.tensorInstructions > 0 ? arithmetic.flops : 0;
  std::pair<double, StringRef> times[] = {
      {1.5, "launch latency"},
      {memoryBytes / target.bytesPerUs, "memory bandwidth"},
      {counts.globalSectors / 2 / clocksPerUs, "sector requests"},
      {counts.warpInstructions / 4 / clocksPerUs, "instruction issue"},
      {counts.sharedWavefronts / clocksPerUs, "shared memory"},
      {tensorFlops / arithmetic.flopsPerClock(target) / clocksPerUs,
       "tensor cores"}};
  return llvm::max_element(times)->second;
}

Error Explainer::explain(CaseRun &run) {
  const Program &program = *run.chosen.program;
  const Target &target = deviceHarness.device().info().target;
  std::vector<KernelResources> loaded;
  if (!target.simulated) {
    KB_ASSIGN(std::unique_ptr<Instance> instance,
              deviceHarness.device().instantiate(run.chosen.program));
    loaded = instance->resources();
  }
  for (const Launch &launch : program.launches) {
    Explanation &explanation = run.explanations.emplace_back();
    explanation.kernel = launch.kernel;
    addRegisters(explanation, run, loaded, target);
    addOccupancy(explanation, program.kernels[launch.kernel], target);
  }
  KB_ASSIGN(std::vector<KernelCounts> all, count(run));
  for (auto [explanation, launch, counts] :
       llvm::zip(run.explanations, program.launches, all)) {
    explanation.counts = counts;
    explanation.limitedBy = limitingResource(run, launch, counts, target);
  }
  return Error::success();
}

std::string driver::formatExplanations(const CaseRun &run) {
  std::string text;
  llvm::raw_string_ostream os(text);
  for (const Explanation &explanation : run.explanations) {
    const Kernel &kernel = run.chosen.program->kernels[explanation.kernel];
    os << llvm::formatv("  kernel {0}: {1} schedule, {2} config {3}\n",
                        kernel.name, kernel.schedule,
                        run.configSource(explanation.kernel), kernel.config);
    os << llvm::formatv(
        "    {0} blocks of {1} threads, {2} bytes of shared memory, ",
        kernel.blocks, kernel.threads, kernel.sharedBytes);
    if (explanation.registers)
      os << llvm::formatv("{0} registers, {1} bytes of spills\n",
                          *explanation.registers,
                          explanation.spillBytes.value_or(0));
    else
      os << "registers and spills unknown\n";
    os << llvm::formatv("    occupancy {0:P0} ({1} blocks an SM, set by {2}), "
                        "{3:F2} waves\n",
                        explanation.occupancy, explanation.blocksPerSm,
                        explanation.occupancyLimit, explanation.waves);
    const std::optional<KernelCounts> &counts = explanation.counts;
    if (!counts)
      continue;
    os << "    ";
    if (std::optional<double> efficiency = explanation.sectorEfficiency())
      os << llvm::formatv("sector efficiency {0:P0}, ", *efficiency);
    os << llvm::formatv("{0:F0} bank conflicts in {1:F0} passes, {2:F0} warp "
                        "instructions\n    limited by {3}\n",
                        counts->bankConflicts, counts->sharedWavefronts,
                        counts->warpInstructions, explanation.limitedBy);
  }
  return text;
}
