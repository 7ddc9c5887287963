// Compiles the configs on all cores, and checks them in order.

#include "Sweep.h"

#include "Lookahead.h"

#include "kb/Tune/Machine.h"

#include <random>

using namespace kb;
using namespace kb::driver;

void driver::settleCheck(CaseRun &run, Expected<bench::Verdict> verdict) {
  if (!verdict)
    return run.settle(verdict.takeError(), record::Status::RuntimeError);
  run.settle(*verdict);
  if (!run.settled && !run.workload.expectError.empty())
    run.settle(Status::Failed,
               "field 'expectError' asks for a refusal that names '" +
                   run.workload.expectError + "', but the case ran");
}

namespace {

struct Variant {
  size_t kernel = 0;
  Config config;
};

struct Compiled {
  bench::ProgramRef program;
  Failure failure;
};

} // namespace

static Expected<std::vector<Variant>> listVariants(const Plan &plan,
                                                   const Options &options) {
  KB_ASSIGN(std::vector<KnobLimits> limits,
            limitsOfKernels(plan, {options.pins}));
  std::vector<Variant> all;
  for (auto [index, kernel] : llvm::enumerate(plan.kernels)) {
    KB_ASSIGN(std::vector<Config> configs,
              kernel.space->enumerate(limits[index]));
    for (Config &config : configs)
      all.push_back({index, std::move(config)});
  }
  if (options.maxConfigs > 0 && all.size() > options.maxConfigs) {
    // Unlike std::shuffle, this draws alike with every standard library.
    llvm::shuffle(all.begin(), all.end(), std::mt19937_64(options.seed));
    all.resize(options.maxConfigs);
  }
  return all;
}

static Compiled compileVariant(const Plan &plan, const Program &chosen,
                               const Variant &variant) {
  std::vector<Kernel> kernels = chosen.kernels;
  if (Error error = compileKernel(plan.kernels[variant.kernel], variant.config,
                                  plan.target)
                        .moveInto(kernels[variant.kernel]))
    return {nullptr, takeFailure(std::move(error))};
  return {
      std::make_shared<const Program>(linkProgram(plan, std::move(kernels)))};
}

static void checkVariant(CaseRun &outcome, const Compiled &compiled,
                         Device &device, CheckFunction check) {
  if (!compiled.program)
    return outcome.settle(makeError(compiled.failure),
                          record::Status::CompileError);
  Expected<std::unique_ptr<Instance>> instance =
      device.instantiate(compiled.program);
  if (!instance)
    return outcome.settle(instance.takeError(), record::Status::RuntimeError);
  settleCheck(outcome, check(**instance));
}

/// Keeps the first failure, and tells of the next few.
static void noteFailure(CaseRun &run, const CaseRun &outcome,
                        const std::string &config, Console &console) {
  constexpr int kMaxShown = 8;
  std::string message = outcome.message + " (with " + config + ")";
  run.faulted |= outcome.faulted;
  if (++run.configsFailed > 1) {
    if (run.configsFailed <= kMaxShown)
      console.note(message);
    return;
  }
  run.settle(outcome.status, "", outcome.recordStatus);
  run.message = message;
  run.maxError = outcome.maxError;
  run.failedConfig = config;
}

Error driver::sweepConfigs(CaseRun &run, Device &device, const Options &options,
                           Console &console, CheckFunction check) {
  const Plan &plan = *run.plan;
  KB_ASSIGN(std::vector<Variant> variants, listVariants(plan, options));
  unsigned threads =
      llvm::hardware_concurrency(options.tuner.jobs).compute_thread_count();
  Lookahead<Compiled> programs(0, variants.size(), threads, [&](size_t index) {
    return compileVariant(plan, *run.chosen.program, variants[index]);
  });

  CaseRun outcome;
  outcome.workload = run.workload;
  for (const Variant &variant : variants) {
    if (interrupted() || (run.faulted && !device.isSimulator()))
      break;
    console.showDetail(
        llvm::formatv("config {0}/{1}", ++run.configsChecked, variants.size())
            .str());
    outcome.status = Status::Passed;
    outcome.settled = false;
    checkVariant(outcome, programs.next(), device, check);
    if (outcome.status != Status::Passed)
      noteFailure(run, outcome,
                  plan.kernels[variant.kernel].space->format(variant.config),
                  console);
    else if (run.configsFailed == 0)
      run.maxError = std::max(run.maxError, outcome.maxError);
  }
  return Error::success();
}
