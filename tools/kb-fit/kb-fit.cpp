// kb-fit prints new weights for a schedule's cost model, fitted to the
// trials of `kb-run db export --trials`.

#include "Fit.h"

#include "kb/Compiler/Compiler.h"
#include "kb/Driver/GraphFile.h"
#include "kb/Support/Output.h"
#include "kb/Support/Text.h"
#include "kb/Tune/Tuner.h"
#include "kb/Workload/Reader.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

#include <nlohmann/json.hpp>

using namespace kb;
namespace cl = llvm::cl;

static cl::OptionCategory category("kb-fit");
static cl::opt<std::string> trialsPath(cl::Positional, cl::Required,
                                       cl::desc("TRIALS"), cl::cat(category));
static cl::list<std::string> casePaths(cl::Positional, cl::OneOrMore,
                                       cl::desc("FILE..."), cl::cat(category));
static cl::opt<std::string> arch("arch", cl::init("sm_90a"),
                                 cl::desc("The GPU of the trials"),
                                 cl::cat(category));
static cl::opt<std::string> schedule("schedule", cl::init("contraction"),
                                     cl::desc("Whose cost model to fit"),
                                     cl::cat(category));
static cl::opt<int> rounds("rounds", cl::init(20), cl::desc("Steps of the fit"),
                           cl::cat(category));
static cl::opt<double>
    gbPerS("gb-per-s",
           cl::desc("What that GPU's memory moves, if not the usual"),
           cl::cat(category));
static cl::opt<double>
    picks("picks", cl::value_desc("FACTOR"),
          cl::desc("How much a slow pick counts beside the estimates' errors. "
                   "It overfits unless there are hundreds of kernels."),
          cl::cat(category));
static cl::opt<unsigned>
    holdOut("hold-out", cl::value_desc("N"),
            cl::desc("Fit without every Nth kernel, and report on those apart"),
            cl::cat(category));
static cl::opt<std::string>
    estimatesPath("estimates", cl::value_desc("FILE"),
                  cl::desc("Write each trial's time and new estimate there"),
                  cl::cat(category));
static cl::list<std::string>
    only("only", cl::CommaSeparated, cl::value_desc("WEIGHT,..."),
         cl::desc("Keep the other weights as they are"), cl::cat(category));

/// By label, then by config.
using Trials = llvm::StringMap<std::map<std::string, double>>;

static Expected<Trials> readTrials() {
  auto buffer = llvm::MemoryBuffer::getFileOrSTDIN(trialsPath);
  if (!buffer)
    return invalid("{0}: {1}", trialsPath, buffer.getError().message());
  Trials trials;
  size_t number = 0;
  for (StringRef line : llvm::split((*buffer)->getBuffer().rtrim(), '\n')) {
    ++number;
    auto trial =
        nlohmann::json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!trial.is_object() || !trial["label"].is_string() ||
        !trial["config"].is_string())
      return invalid(
          "{0}: line {1}: must be an object with 'label' and 'config'",
          trialsPath, number);
    if (trial["us"].is_number() && trial["us"] > 0)
      trials[trial["label"].get<std::string>()][trial["config"]] = trial["us"];
  }
  return trials;
}

static fit::Sample sampleOf(const KernelPlan &kernel,
                            const std::map<std::string, double> &times) {
  fit::Sample sample{kernel.space};
  for (const auto &[text, us] : times) {
    if (std::optional<Config> config =
            llvm::expectedToOptional(sample.space->parse(text))) {
      sample.configs.push_back(*config);
      sample.timesUs.push_back(us);
    }
  }
  return sample;
}

/// The places of the weights to fit.
static Expected<std::vector<size_t>> placesAmong(ArrayRef<StringRef> names) {
  std::vector<size_t> places;
  for (const std::string &name : only)
    if (!llvm::is_contained(names, name))
      return invalid("--only: there is no weight '{0}'", name);
  for (auto [place, name] : llvm::enumerate(names))
    if (only.empty() || llvm::is_contained(only, name))
      places.push_back(place);
  return places;
}

static Expected<std::vector<fit::Sample>> readSamples() {
  KB_ASSIGN(Trials trials, readTrials());
  KB_ASSIGN(Target target, Target::forArch(arch));
  if (gbPerS > 0)
    target.bytesPerUs = 1e3 * gbPerS;
  std::vector<fit::Sample> samples;
  for (const std::string &path : casePaths) {
    KB_ASSIGN(std::string bytes, readFile(path));
    KB_ASSIGN(WorkloadFile file, driver::parseCases(bytes, path));
    for (const Workload &workload : file.workloads) {
      std::string label = storedLabel(workload);
      if (workload.failure || llvm::none_of(trials.keys(), [&](StringRef key) {
            return key.starts_with(label);
          }))
        continue;
      KB_ASSIGN(Plan plan, workload.module.empty()
                               ? planGraph(workload.graph, target)
                               : planModule(workload.module, target));
      for (auto [index, kernel] : llvm::enumerate(plan.kernels)) {
        std::string key = kernelLabel(label, plan, index);
        fit::Sample sample = sampleOf(kernel, trials[key]);
        trials.erase(key);
        sample.label = key;
        if (sample.configs.size() > 1 &&
            kernel.space->costModel() == schedule &&
            !kernel.space->weights().empty())
          samples.push_back(std::move(sample));
      }
    }
  }
  if (samples.empty())
    return invalid("{0}: no {1} of these files has two timed trials",
                   trialsPath, schedule);
  return samples;
}

static Error writeEstimates(ArrayRef<fit::Sample> samples,
                            ArrayRef<double> weights) {
  std::string text;
  for (const fit::Sample &sample : samples)
    for (auto [config, us] : llvm::zip_equal(sample.configs, sample.timesUs))
      text += nlohmann::json{{"label", sample.label},
                             {"config", sample.space->format(config)},
                             {"us", us},
                             {"estimate",
                              sample.space->estimateUsWith(config, weights)}}
                  .dump() +
              "\n";
  return writeFile(estimatesPath, text);
}

static void report(StringRef which, ArrayRef<fit::Sample> samples,
                   ArrayRef<double> start, ArrayRef<double> fitted) {
  if (!samples.empty())
    llvm::errs() << llvm::formatv("{0} kernels {1}; the model's pick took "
                                  "{2:F3}x the best, and now takes {3:F3}x\n",
                                  samples.size(), which,
                                  fit::regret(samples, start),
                                  fit::regret(samples, fitted));
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  cl::HideUnrelatedOptions(category);
  cl::ParseCommandLineOptions(
      argc, argv, "Fits the cost model to trials of the cases in the files.\n");
  llvm::ExitOnError check("kb-fit: error: ", 2);
  std::vector<fit::Sample> all = check(readSamples()), samples, held;
  for (auto [place, sample] : llvm::enumerate(all))
    (holdOut > 1 && (place + 1) % holdOut == 0 ? held : samples)
        .push_back(sample);
  auto named = samples[0].space->weights();
  SmallVector<double> start(llvm::make_second_range(named));
  std::vector<double> fitted = fit::fitWeights(
      samples,
      {start,
       check(placesAmong(llvm::to_vector(llvm::make_first_range(named)))),
       picks},
      rounds);
  llvm::outs() << "// The weights of the " << schedule
               << "'s cost model, as kb-fit prints them.\n\n";
  for (auto [weight, value] : llvm::zip_equal(named, fitted))
    llvm::outs() << "KB_WEIGHT(" << weight.first << ", "
                 << llvm::format("%.4g", value) << ")\n";
  report("fitted", samples, start, fitted);
  report("held out", held, start, fitted);
  if (!estimatesPath.empty())
    check(writeEstimates(all, fitted));
  return 0;
}
