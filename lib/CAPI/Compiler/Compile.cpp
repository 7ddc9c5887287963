// kb_compile: from a graph and options to an executable, by way of the Tuner.

#include "../Common.h"
#include "Executable.h"
#include "Forks.h"
#include "GraphBuilder.h"
#include "Text.h"

#include "kb/Bench/Launches.h"
#include "kb/Compiler/Stages.h"
#include "kb/Record/Record.h"
#include "kb/Support/Output.h"
#include "kb/Support/Prefix.h"
#include "kb/Tune/Machine.h"
#include "kb/Tune/Tuner.h"

#include <future>
#include <nlohmann/json.hpp>

using namespace kb;
using namespace kb::capi;
namespace json = llvm::json;

namespace {
struct Request {
  std::string device = "auto";
  bool tune = false, profile = false, lineInfo = false;
  std::string dumpDir;
  std::vector<std::string> plugins, before, after;
  TunerOptions tuner;
  KnobRequest knobs;
  const volatile int32_t *stop = nullptr;

  bool isStopped() const { return stop && *stop != 0; }
};
} // namespace

/// From one string, or a list of them.
static Error readStrings(const json::Value &value,
                         std::vector<std::string> &strings) {
  json::Path::Root root;
  if (std::optional<StringRef> text = value.getAsString())
    strings = {text->str()};
  else if (!json::fromJSON(value, strings, root))
    return invalid("must be a string or a list of strings");
  return Error::success();
}

static Error readOption(StringRef key, const json::Value &value,
                        Request &request) {
  constexpr double kMaxBudgetSeconds = 1e6;
  TunerOptions &tuner = request.tuner;
  if (key == "tune" || key == "retune" || key == "cache" || key == "profile" ||
      key == "line_info") {
    std::optional<bool> flag = value.getAsBoolean();
    if (!flag)
      return invalid("must be true or false");
    (key == "tune"        ? request.tune
     : key == "retune"    ? tuner.retune
     : key == "profile"   ? request.profile
     : key == "line_info" ? request.lineInfo
                          : tuner.useBinaryCache) = *flag;
    return Error::success();
  }
  if (key == "plugins" || key == "before" || key == "after")
    return readStrings(value, key == "plugins"  ? request.plugins
                              : key == "before" ? request.before
                                                : request.after);
  if (key == "budget") {
    tuner.budgetSeconds = value.getAsNumber().value_or(0);
    if (tuner.budgetSeconds <= 0 || tuner.budgetSeconds > kMaxBudgetSeconds)
      return invalid("must be above 0 seconds, and at most a million");
    return Error::success();
  }
  if (key != "device" && key != "db" && key != "config" && key != "dump")
    return invalid(
        "there are only device, tune, retune, budget, config, db, "
        "cache, profile, line_info, dump, plugins, before and after");
  std::optional<StringRef> text = value.getAsString();
  if (!text)
    return invalid("must be a string");
  if (key == "config")
    return parseKnobLimits(*text).moveInto(request.knobs.pins);
  (key == "device" ? request.device
   : key == "dump" ? request.dumpDir
                   : tuner.databasePath) = *text;
  return Error::success();
}

static Expected<Request> readOptions(StringRef text) {
  Expected<json::Value> parsed = json::parse(text.empty() ? "{}" : text);
  if (!parsed || !parsed->getAsObject()) {
    llvm::consumeError(parsed.takeError());
    return invalid("the options must be a JSON object of finite numbers, "
                   "booleans and strings");
  }
  Request request;
  for (const auto &[key, value] : *parsed->getAsObject())
    KB_TRY(withContext("the option '" + StringRef(key) + "'",
                       readOption(key, value, request)));
  TunerOptions &tuner = request.tuner;
  request.tune |= tuner.retune;
  tuner.workerPath = installPrefix() + "/bin/kb-run";
  if (tuner.databasePath == "none") {
    if (request.tune)
      return invalid("tuning keeps its results, so db cannot be 'none'");
    tuner.useBinaryCache = tuner.useShipped = false;
  }
  KB_TRY(checkDatabasePath(tuner.databasePath));
  return request;
}

static Expected<std::vector<AddedPasses>> addedPasses(const Request &request) {
  for (const std::string &path : request.plugins)
    KB_TRY(loadPassPlugin(path));
  std::vector<AddedPasses> added;
  for (Side side : {Side::Before, Side::After})
    for (const std::string &text :
         side == Side::Before ? request.before : request.after)
      KB_TRY(withContext(
          "the option '" + toString(side) + "'",
          AddedPasses::parse(side, text).moveInto(added.emplace_back())));
  return added;
}

/// Held constants take part with their own values, which may be indices.
static Workload workloadOf(const kb_graph &source, const GraphModule &module) {
  const Graph &graph = source.draft;
  Workload workload{
      .file = "graph",
      .name = graph.nodes.size() == 1 ? graph.nodes.front().op
              : graph.nodes.empty()
                  ? "graph"
                  : llvm::formatv("{0} calls", graph.nodes.size()).str(),
      .module = module,
      .fills = bench::fillsFor(graph.inputs, module)};
  for (auto [input, held, fill] :
       llvm::zip_equal(graph.inputs, source.held, workload.fills))
    if (held && !held->empty() && input.spec.isContiguous() &&
        input.spec.offset == 0)
      fill = {.kind = Fill::Kind::Values, .values = *held};
  return workload;
}

/// The tuner has one flag for interrupts, and searches would spoil each other's
/// timings, so they take turns.
static Expected<Chosen> search(Tuner &tuner, const Workload &workload,
                               Plan &plan, const Request &request) {
  constexpr std::chrono::milliseconds kPoll(20);
  static std::timed_mutex mutex;
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_for(kPoll))
    if (request.isStopped())
      return invalid("the compilation was stopped");
  std::promise<void> done;
  std::thread watcher([&request, kPoll, ended = done.get_future()] {
    while (ended.wait_for(kPoll) == std::future_status::timeout)
      if (request.isStopped())
        setInterrupted(true);
  });
  Expected<Chosen> chosen =
      tuner.tune(workload, plan, workload.name, request.knobs);
  done.set_value();
  watcher.join();
  setInterrupted(false);
  return chosen;
}

/// As kb-run checks a case. `store` remembers a Program that has passed.
static Expected<bench::Verdict> check(Site &site, const Plan &plan,
                                      bench::TestProblem problem,
                                      const bench::ProgramRef &program,
                                      const ByteStore &store) {
  std::string key = "passed " + plan.source;
  for (const Kernel &kernel : program->kernels)
    key += kernel.config + (kernel.dependent ? " dependent\n" : "\n");
  if (store.load && store.load(key))
    return bench::Verdict();
  bench::ProgramCache programs(plan.target, store);
  KB_TRY(bench::addReferences(problem, programs));
  bench::LaunchCheck launches;
  if (bench::LaunchCheck::isAlwaysNeeded(plan, problem))
    KB_TRY(launches.prepare(plan, programs));

  TimingLock lock(site.device->info(), /*timesNothing=*/true);
  Site::Turn turn(site);
  bench::DeviceHarness deviceHarness(*site.device, programs);
  KB_ASSIGN(auto harness, bench::Harness::create(deviceHarness, problem));
  KB_ASSIGN(auto instance, site.device->instantiate(program));
  KB_ASSIGN(bench::Verdict verdict, harness->check(*instance));
  KB_ASSIGN(verdict,
            launches.confirm(deviceHarness, plan, problem, program, verdict));
  if (verdict.passed() && store.save)
    store.save(key, "yes");
  return verdict;
}

/// A search may have seen each kernel alone, so the whole Program is checked
/// here. If it is wrong, the default configs take its place.
static Error checkTuned(Site &site, Tuner &tuner, const Workload &workload,
                        Plan &plan, const Request &request, Chosen &chosen) {
  using Kind = bench::Verdict::Kind;
  KB_ASSIGN(bench::TestProblem problem,
            bench::describeProblem(plan, workload.fills));
  // Gives what is wrong, if anything is.
  auto findFault = [&]() -> Expected<std::string> {
    Expected<bench::Verdict> verdict =
        check(site, plan, problem, chosen.program, tuner.byteStore());
    if (!verdict) {
      // Random inputs may be refused, or not fit beside the caller's tensors.
      Failure failure = takeFailure(verdict.takeError());
      if (failure.kind != ErrorKind::Invalid &&
          failure.kind != ErrorKind::OutOfMemory)
        return withContext("checking the tuned Program", makeError(failure));
      verdict = bench::Verdict{Kind::BadReference, failure.message};
    }
    // Random indices repeat, and a scatter may then keep any of their values.
    bool provesNothing =
        verdict->kind == Kind::Inconclusive ||
        verdict->kind == Kind::BadReference ||
        (verdict->kind == Kind::WrongValues && problem.numerics.overwrites);
    if (!provesNothing)
      return verdict->message;
    request.tuner.warn(workload.name + ": the whole Program is not checked: " +
                       verdict->message);
    return "";
  };
  KB_ASSIGN(std::string fault, findFault());
  if (fault.empty())
    return Error::success();
  KB_TRY(tuner.rejectWinners(workload, plan, request.knobs));
  std::optional<TuneReport> report = std::move(chosen.report);
  KB_ASSIGN(chosen, tuner.choose(plan, request.knobs));
  chosen.report = std::move(report);
  KB_ASSIGN(std::string faultOfDefaults, findFault());
  if (!faultOfDefaults.empty())
    return internalError("the Program fails its check on random inputs: {0}",
                         faultOfDefaults);
  request.tuner.warn(workload.name +
                     ": the tuned configs are not used: " + fault);
  return Error::success();
}

static json::Value convert(const nlohmann::ordered_json &value) {
  return llvm::cantFail(json::parse(
      value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)));
}

static Expected<bench::Profile> profile(Site &site, const Plan &plan,
                                        const Program &program,
                                        ArrayRef<Fill> fills) {
  TimingLock lock(site.device->info());
  Site::Turn turn(site);
  bench::ProgramCache programs(plan.target);
  bench::DeviceHarness deviceHarness(*site.device, programs);
  return bench::profile(deviceHarness, plan, program, fills);
}

static Error dumpStages(const Plan &plan, const Chosen &chosen,
                        const std::string &folder) {
  KB_TRY(record::prepareDirectory(folder));
  TraceOptions trace{.wantsGpuCode = true};
  for (const KernelChoice &choice : chosen.kernels)
    trace.configs.push_back(choice.config);
  std::vector<std::pair<Stage, std::string>> stages;
  trace.onStage = [&](Stage stage, StringRef text) {
    stages.emplace_back(stage, text.str());
  };
  KB_TRY(traceUntil(Stage::Cubin, plan, trace));
  for (const auto &[stage, text] : stages)
    KB_TRY(writeFile(folder + "/" + fileNameOf(stage), text));
  return Error::success();
}

static void addFacts(const Plan &plan, const Chosen &chosen,
                     json::Object &description) {
  json::Value *entry = description.getArray("launches")->data();
  const Program &program = *chosen.program;
  for (auto [launch, operators, sources] :
       llvm::zip(program.launches, plan.operators, plan.sources)) {
    if (!isInRun(program, launch))
      continue;
    json::Object &facts = *entry++->getAsObject();
    facts["config_source"] = toString(chosen.kernels[launch.kernel].source);
    facts["operators"] = json::Array(operators);
    facts["name"] = program.kernels[launch.kernel].name;
    json::Array places;
    for (const std::string &source : sources)
      places.push_back(asUtf8(source));
    facts["sources"] = std::move(places);
  }
  int64_t bytes = 0;
  for (const Traffic &traffic : plan.traffic)
    bytes += traffic.bytes;
  description["bytes"] = bytes;
  description["flops"] = plan.arithmetic.flops;
  if (chosen.report)
    description["tuning"] = convert(chosen.report->toJson());
}

static Expected<std::unique_ptr<kb_executable>>
compile(const kb_graph &source, StringRef options,
        const volatile int32_t *stop) {
  KB_ASSIGN(Request request, readOptions(options));
  request.stop = stop;
  KB_ASSIGN(GraphModule module, source.finish());
  KB_ASSIGN(std::vector<AddedPasses> added, addedPasses(request));
  KB_ASSIGN(module, withPasses(module, added));
  KB_ASSIGN(Site * site, Site::open(request.device));
  const DeviceInfo &device = site->device->info();

  std::mutex mutex;
  json::Array warnings;
  request.tuner.warn = [&](StringRef message) {
    std::scoped_lock lock(mutex);
    warnings.push_back(asUtf8(message));
  };
  // A search would store such a refusal as the candidate's own failure.
  if (!request.tune)
    request.tuner.compile = [&](const KernelPlan &kernel, const Config &config,
                                const Target &target) -> Expected<Kernel> {
      if (request.isStopped())
        return invalid("the compilation was stopped");
      return compileKernel(kernel, config, target);
    };
  Chosen chosen;
  std::optional<Tuner> tuner(std::in_place, device, request.tuner);
  KB_ASSIGN(Plan plan, tuner->plan(module, device.target, request.lineInfo,
                                   request.knobs));
  if (request.tune) {
    Workload workload = workloadOf(source, module);
    KB_ASSIGN(chosen, search(*tuner, workload, plan, request));
    if (!request.isStopped())
      KB_TRY(checkTuned(*site, *tuner, workload, plan, request, chosen));
  } else {
    KB_ASSIGN(chosen, tuner->choose(plan, request.knobs));
  }
  // Its worker holds memory on the device.
  tuner.reset();
  if (!request.dumpDir.empty())
    KB_TRY(withContext("the option 'dump'",
                       dumpStages(plan, chosen, request.dumpDir)));
  KB_ASSIGN(auto executable,
            kb_executable::create(*site, chosen.program, source.held));
  addFacts(plan, chosen, executable->description);
  if (request.profile) {
    KB_ASSIGN(bench::Profile launches,
              profile(*site, plan, *chosen.program,
                      workloadOf(source, module).fills));
    executable->description["profile"] = convert(launches.toJson());
  }
  executable->description["warnings"] = std::move(warnings);
  return executable;
}

kb_status kb_compile(const kb_graph *graph, const char *options,
                     const volatile int32_t *stop, kb_executable **executable) {
  KB_ENTER();
  if (!graph || !executable)
    return reportNull(__func__);
  std::unique_ptr<kb_executable> compiled;
  kb_status status = report(compile(*graph, options, stop).moveInto(compiled));
  *executable = compiled.release();
  return status;
}
