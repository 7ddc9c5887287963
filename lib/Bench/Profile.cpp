// Measures each launch of a Program alone, and words the result.

#include "kb/Bench/Launches.h"

#include "kb/Bench/Walk.h"
#include "kb/Compiler/Parallel.h"
#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <nlohmann/json.hpp>

using namespace kb;
using namespace kb::bench;

static Error addCounts(Profile &profile, DeviceHarness &deviceHarness,
                       const Plan &plan, const ProgramRef &program,
                       ArrayRef<Fill> fills) {
  KB_ASSIGN(std::unique_ptr<Instance> instance,
            deviceHarness.device().instantiate(program));
  KB_ASSIGN(TestProblem problem, describeProblem(plan, fills));
  KB_ASSIGN(std::vector<KernelCounts> counts,
            countWithoutChecking(deviceHarness, problem, *instance));
  for (Profile::Entry &entry : profile.entries)
    entry.counts = counts[entry.launch];
  return Error::success();
}

static Error addTimes(Profile &profile, DeviceHarness &deviceHarness,
                      const Plan &plan, const ProgramRef &program,
                      ArrayRef<Fill> fills, const TimerSettings &settings) {
  KB_TRY(forEachInParallel(profile.entries.size(), 0, [&](size_t index) {
    return deviceHarness.cache()
        .stream(profile.entries[index].bytes)
        .takeError();
  }));
  Walk walk(deviceHarness, program, fills);
  std::map<size_t, double> timeOfKernel;
  double totalUs = 0;
  for (Profile::Entry &entry : profile.entries) {
    if (!timeOfKernel.contains(entry.kernel)) {
      KB_ASSIGN(Timing timing, walk.time(entry.launch, entry.bytes, settings));
      timeOfKernel[entry.kernel] = timing.latencyUs();
    }
    KB_ASSIGN(Floor floor,
              deviceHarness.floor(entry.bytes,
                                  plan.kernels[entry.kernel].arithmetic,
                                  settings));
    entry.latencyUs = timeOfKernel[entry.kernel];
    entry.floorUs = floor.us();
    totalUs += entry.latencyUs;
  }
  for (Profile::Entry &entry : profile.entries)
    entry.share = totalUs > 0 ? entry.latencyUs / totalUs : 0;
  return Error::success();
}

Expected<Profile> bench::profile(DeviceHarness &deviceHarness, const Plan &plan,
                                 const Program &program, ArrayRef<Fill> fills,
                                 const TimerSettings &settings) {
  Profile profile;
  for (auto [index, launch] : llvm::enumerate(program.launches)) {
    const Kernel &kernel = program.kernels[launch.kernel];
    const KernelPlan &planned = plan.kernels[launch.kernel];
    if (launch.setUp || kernel.blocks == 0)
      continue;
    profile.entries.push_back({index, launch.kernel, kernel.schedule,
                               kernel.config, plan.operators[index],
                               planned.bytes, planned.arithmetic.flops});
    profile.entries.back().name = kernel.name;
    profile.entries.back().sources = plan.sources[index];
  }
  ProgramRef shared = std::make_shared<Program>(program);
  KB_TRY(deviceHarness.device().isSimulator()
             ? addCounts(profile, deviceHarness, plan, shared, fills)
             : addTimes(profile, deviceHarness, plan, shared, fills, settings));
  return profile;
}

nlohmann::ordered_json Profile::toJson() const {
  using Json = nlohmann::ordered_json;
  Json list = Json::array();
  for (const Entry &entry : entries) {
    Json item = {{"launch", entry.launch},       {"kernel", entry.kernel},
                 {"schedule", entry.schedule},   {"config", entry.config},
                 {"operators", entry.operators}, {"bytes", entry.bytes},
                 {"flops", entry.flops}};
    if (const std::optional<KernelCounts> &counts = entry.counts) {
      item["warp_instructions"] = counts->warpInstructions;
      item["sectors"] = counts->globalSectors;
      item["bank_conflicts"] = counts->bankConflicts;
    } else {
      item["latency_us"] = entry.latencyUs;
      item["floor_us"] = entry.floorUs;
      item["share"] = entry.share;
    }
    item["name"] = entry.name;
    item["sources"] = entry.sources;
    list.push_back(std::move(item));
  }
  return list;
}

std::string Profile::format() const {
  if (entries.empty())
    return "";
  std::string text;
  llvm::raw_string_ostream os(text);
  constexpr const char *kStart = "  {0,6} {1,6} {2,12} {3,14} ";
  constexpr const char *kFigures = "{0,12} {1,10} {2,9}";
  constexpr const char *kEnd = "  {0,-11} {1}\n";
  bool isTimed = !entries.front().counts;
  os << llvm::formatv(kStart, "launch", "kernel", "bytes", "flops")
     << (isTimed
             ? llvm::formatv(kFigures, "time us", "floor us", "share").str()
             : llvm::formatv(kFigures, "instructions", "sectors", "conflicts")
                   .str())
     << llvm::formatv(kEnd, "schedule", "operators");
  std::map<size_t, StringRef> configs;
  double totalUs = 0, floorUs = 0;
  for (const Entry &entry : entries) {
    os << llvm::formatv(kStart, entry.launch, entry.kernel, entry.bytes,
                        std::llround(entry.flops));
    if (const std::optional<KernelCounts> &counts = entry.counts)
      os << llvm::formatv(kFigures, std::llround(counts->warpInstructions),
                          std::llround(counts->globalSectors),
                          std::llround(counts->bankConflicts));
    else
      os << llvm::formatv("{0,12:F2} {1,10:F2} {2,9:P1}", entry.latencyUs,
                          entry.floorUs, entry.share);
    os << llvm::formatv(kEnd, entry.schedule, llvm::join(entry.operators, " "));
    configs[entry.kernel] = entry.config;
    totalUs += entry.latencyUs;
    floorUs += entry.floorUs;
  }
  if (isTimed)
    os << llvm::formatv("  {0,-41} {1,12:F2} {2,10:F2}\n", "sum, each alone",
                        totalUs, floorUs);
  for (auto [kernel, config] : configs)
    os << llvm::formatv("  kernel {0}: {1}\n", kernel, config);
  for (const Entry &entry : entries)
    os << llvm::formatv("  launch {0}: {1}{2}{3}\n", entry.launch, entry.name,
                        entry.sources.empty() ? "" : " from ",
                        printable(llvm::join(entry.sources, ", ")));
  return text;
}
