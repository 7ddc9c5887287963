// The schedules' cost models give the estimates. Causes come from the config,
// from the assembler, and from blocks that the simulator samples.

#include "kb/Bench/Slowest.h"

#include "kb/Bench/Walk.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"

#include <nlohmann/json.hpp>

using namespace kb;
using namespace kb::bench;

using Entry = Slowest::Entry;

static double nominalFloorUs(const KernelPlan &kernel, const Target &target) {
  constexpr double kLaunchUs = 1;
  const Arithmetic &arithmetic = kernel.arithmetic;
  return kLaunchUs +
         std::max(static_cast<double>(kernel.bytes) / target.bytesPerUs,
                  arithmetic.flops / arithmetic.flopsPerClock(target) /
                      target.clocksPerUs / target.numSms);
}

/// Calls `work` with `kernel` as a Program of its own. Some kernels cannot
/// stand alone, and some refuse random indices, which is no error here.
static Error withAlone(
    const KernelPlan &planned, const Kernel &kernel, const Target &target,
    llvm::function_ref<Error(const TestProblem &, const ProgramRef &)> work) {
  Error error = [&]() -> Error {
    KB_ASSIGN(Part part, Part::of(planned, target));
    return work(part.problem, std::make_shared<Program>(part.link(kernel)));
  }();
  if (!error)
    return error;
  Failure failure = takeFailure(std::move(error));
  if (failure.kind == ErrorKind::Unsupported ||
      failure.kind == ErrorKind::Invalid)
    return Error::success();
  return makeError(failure);
}

static Error measure(Entry &entry, DeviceHarness &gpu, const Plan &plan,
                     Kernel kernel, const TimerSettings &settings) {
  const KernelPlan &planned = plan.kernels[entry.kernel];
  auto time = [&](const TestProblem &problem,
                  const ProgramRef &program) -> Error {
    Walk walk(gpu, program, problem.fills);
    KB_ASSIGN(Timing timing, walk.time(0, planned.bytes, settings));
    KB_ASSIGN(Floor floor,
              gpu.floor(planned.bytes, planned.arithmetic, settings));
    entry.us = timing.latencyUs();
    entry.floorUs = floor.us();
    entry.isMeasured = true;
    return Error::success();
  };
  kernel.dependent = false;
  return withAlone(planned, kernel, plan.target, time);
}

/// Gives the least time that the counts allow. A multiprocessor issues 4
/// instructions a clock, passes through its banks once, and moves 2 sectors.
static double addCountedCauses(Entry &entry, const KernelCounts &counts,
                               double clocksPerUs) {
  double sectorsUs = counts.globalSectors / 2 / clocksPerUs,
         issueUs = counts.warpInstructions / 4 / clocksPerUs,
         sharedUs = counts.sharedWavefronts / clocksPerUs;
  double used = counts.globalBytes / 32 / std::max(counts.globalSectors, 1.0);
  if (used < 0.45)
    entry.causes.push_back(
        llvm::formatv("uncoalesced accesses ({0:P0} of each sector)", used));
  else if (sectorsUs > entry.floorUs)
    entry.causes.emplace_back("repeated reads");
  if (issueUs > entry.floorUs)
    entry.causes.emplace_back("too many instructions");
  if (sharedUs > entry.floorUs &&
      counts.bankConflicts > counts.sharedWavefronts / 4)
    entry.causes.emplace_back("bank conflicts");
  return std::max({sectorsUs, issueUs, sharedUs});
}

static Error addCauses(Entry &entry, DeviceHarness &simulator,
                       const KernelPlan &planned, const Config &config,
                       const Target &target) {
  if (StringRef(entry.config).contains("=gather"))
    entry.causes.emplace_back("gathered operands");
  if (std::optional<AssemblerReport> report =
          llvm::expectedToOptional(assemblerReport(planned, config, target));
      report && report->spillBytes > 0)
    entry.causes.push_back(
        llvm::formatv("spills ({0} bytes)", report->spillBytes));
  KB_ASSIGN(Kernel kernel, compileKernel(planned, config, target));
  if (3 * kernel.blocks < 2 * int64_t(target.numSms))
    entry.causes.push_back(
        llvm::formatv("too few blocks ({0} for {1} multiprocessors)",
                      kernel.blocks, target.numSms));
  // The simulator would take minutes for such blocks.
  constexpr double kMostFlops = 1e8;
  if (planned.arithmetic.flops >
      kMostFlops * static_cast<double>(kernel.blocks))
    return Error::success();
  auto busy =
      static_cast<double>(std::clamp<int64_t>(kernel.blocks, 1, target.numSms));
  auto count = [&](const TestProblem &problem,
                   const ProgramRef &program) -> Error {
    KB_ASSIGN(std::unique_ptr<Instance> instance,
              simulator.device().instantiate(program));
    KB_ASSIGN(std::vector<KernelCounts> counts,
              countWithoutChecking(simulator, problem, *instance));
    double leastUs =
        addCountedCauses(entry, counts.back(), busy * target.clocksPerUs);
    if (!entry.isMeasured)
      entry.us = std::max(entry.us, leastUs);
    return Error::success();
  };
  return withAlone(planned, kernel, target, count);
}

static std::vector<Entry> entriesOf(const Plan &plan,
                                    ArrayRef<Config> configs) {
  std::vector<Entry> entries(plan.kernels.size());
  for (auto [index, launch] : llvm::enumerate(plan.skeleton.launches)) {
    Entry &entry = entries[launch.kernel];
    const KernelPlan &kernel = plan.kernels[launch.kernel];
    if (launch.setUp || kernel.bytes == 0 || entry.launches++ > 0)
      continue;
    entry.kernel = launch.kernel;
    entry.name = kernel.name;
    entry.schedule = kernel.space->schedule().str();
    entry.config = kernel.space->format(configs[launch.kernel]);
    entry.operators = plan.operators[index];
    entry.sources = plan.sources[index];
    entry.floorUs = nominalFloorUs(kernel, plan.target);
    entry.us = std::max(entry.floorUs,
                        kernel.space->estimateUs(configs[launch.kernel]));
  }
  llvm::erase_if(entries, [](const Entry &each) { return each.launches == 0; });
  return entries;
}

Expected<Slowest> bench::findSlowest(DeviceHarness &deviceHarness,
                                     const Plan &plan, ArrayRef<Config> configs,
                                     const Program *program, size_t count,
                                     const TimerSettings &settings) {
  Target target = plan.target;
  target.simulated = true;
  KB_ASSIGN(std::unique_ptr<Device> device, openSimulator({target.arch}));
  ProgramCache programs(target);
  DeviceHarness simulator(*device, programs);

  Slowest slowest{entriesOf(plan, configs)};
  std::vector<Entry> &entries = slowest.entries;
  if (!deviceHarness.device().isSimulator())
    for (Entry &entry : entries)
      KB_TRY(measure(entry, deviceHarness, plan, program->kernels[entry.kernel],
                     settings));
  auto isWorse = [](const Entry &a, const Entry &b) {
    return std::pair(b.excessUs(), a.kernel) <
           std::pair(a.excessUs(), b.kernel);
  };
  llvm::sort(entries, isWorse);
  count = std::min(count, entries.size());
  for (Entry &entry : llvm::MutableArrayRef(entries).take_front(count))
    KB_TRY(addCauses(entry, simulator, plan.kernels[entry.kernel],
                     configs[entry.kernel], target));
  for (const Entry &entry : entries) {
    slowest.us += static_cast<double>(entry.launches) * entry.us;
    slowest.floorUs += static_cast<double>(entry.launches) * entry.floorUs;
  }
  entries.resize(count);
  llvm::sort(entries, isWorse);
  return slowest;
}

nlohmann::ordered_json Slowest::toJson() const {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const Entry &entry : entries)
    list.push_back({{"name", entry.name},
                    {"launches", entry.launches},
                    {entry.isMeasured ? "latency_us" : "estimate_us", entry.us},
                    {"floor_us", entry.floorUs},
                    {"causes", entry.causes},
                    {"schedule", entry.schedule},
                    {"config", entry.config},
                    {"operators", entry.operators},
                    {"sources", entry.sources}});
  return list;
}

std::string Slowest::format() const {
  auto row = [](double excessUs, const std::string &launches, double us,
                bool isMeasured, double floorUs, const llvm::Twine &rest) {
    return llvm::formatv(
               "  {0,14:F1} {1,8} {2,10} {3,10:F1}  {4}\n", excessUs, launches,
               llvm::formatv("{0}{1:F1}", isMeasured ? "" : "~", us).str(),
               floorUs, rest.str())
        .str();
  };
  std::string text =
      "  above floor us launches    time us   floor us  kernel\n";
  bool allMeasured = true;
  for (const Entry &entry : entries) {
    std::string source =
        entry.sources.empty() ? "" : " from " + printable(entry.sources[0]);
    text += row(entry.excessUs(), std::to_string(entry.launches), entry.us,
                entry.isMeasured, entry.floorUs, entry.name + source);
    if (!entry.causes.empty())
      text += std::string(51, ' ') + llvm::join(entry.causes, ", ") + "\n";
    allMeasured &= entry.isMeasured;
  }
  return text + row(us - floorUs, "", us, allMeasured, floorUs,
                    allMeasured ? "all launches"
                                : "all launches (~ marks an estimate)");
}
