// Tunes a Plan: one search for each kernel that has no winner yet.

#include "kb/Tune/Tuner.h"

#include "BuildId.h"
#include "Library.h"
#include "Search.h"
#include "Worker.h"

#include "llvm/Support/Path.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;
using namespace kb::tune;
using Stop = TuneReport::Stop;

namespace {
/// The state of one call of `Tuner::tune`.
struct Job {
  const Workload &workload;
  const Plan &plan;
  const KnobRequest &knobs;
  std::string label;
  std::vector<KnobLimits> limits;
  double start = 0;
  double deadline = 0;
  /// For each kernel: its best so far, and whether that needs no search.
  std::vector<std::optional<Selection>> selections;
  std::vector<bool> settled;
  TuneReport report;
  bool usesWorker = false;
};
} // namespace

static TunerOptions withDefaults(TunerOptions options) {
  if (options.databasePath.empty())
    options.databasePath = defaultDatabasePath();
  if (!options.warn)
    options.warn = [](StringRef message) {
      llvm::errs() << ("kb: warning: " + message + "\n").str();
    };
  return options;
}

struct Tuner::Impl {
  Impl(DeviceInfo info, TunerOptions given)
      : device(std::move(info)), options(withDefaults(std::move(given))),
        store(options.databasePath, options.warn),
        library(device, options, store),
        worker(options.workerPath, device,
               options.useBinaryCache ? options.databasePath : "") {}

  Error run(Job &job);
  void engageWorker(Job &job);
  Error selectMissing(Job &job, std::optional<size_t> except);
  Error revalidate(Job &job);
  SearchRequest requestFor(Job &job, size_t index, double deadline);
  Error tuneKernel(Job &job, size_t index, double deadline);

  DeviceInfo device;
  TunerOptions options;
  Store store;
  Library library;
  Worker worker;
  std::optional<CompilePool> pool;
};

/// With `candidate` in the place of kernel `index`, if it is given.
static Program link(const Plan &plan,
                    ArrayRef<std::optional<Selection>> selections,
                    size_t index = 0, const Kernel *candidate = nullptr) {
  std::vector<Kernel> kernels;
  for (auto [at, selection] : llvm::enumerate(selections))
    kernels.push_back(candidate && at == index ? *candidate
                                               : selection.value().kernel);
  return linkProgram(plan, std::move(kernels));
}

static Chosen assemble(const Plan &plan,
                       ArrayRef<std::optional<Selection>> selections) {
  Chosen chosen = {std::make_shared<Program>(link(plan, selections))};
  for (const std::optional<Selection> &selection : selections) {
    chosen.kernels.push_back(selection.value().choice);
    chosen.compileSeconds += selection.value().compileSeconds;
  }
  return chosen;
}

void Tuner::Impl::engageWorker(Job &job) {
  if (std::exchange(job.usesWorker, true))
    return;
  worker.begin(
      bench::describeProblem(job.plan, job.workload.fills,
                             job.workload.outputs),
      [this, &job](bench::Problem &problem) {
        bench::ProgramCache programs(device.target, library.binaries());
        return addReferences(problem, job.plan, programs);
      },
      options.budgetSeconds);
}

Error Tuner::Impl::selectMissing(Job &job, std::optional<size_t> except) {
  for (auto [index, selection] : llvm::enumerate(job.selections))
    if (!selection && index != except) {
      KB_ASSIGN(selection, library.select(job.plan.kernels[index],
                                          job.limits[index], job.knobs.pins));
    }
  return Error::success();
}

/// A winner from another build of kb stands once it has passed the check again.
Error Tuner::Impl::revalidate(Job &job) {
  std::vector<size_t> stale;
  for (auto [index, selection] : llvm::enumerate(job.selections))
    if (job.settled[index] && selection->entry->build != buildId())
      stale.push_back(index);
  if (stale.empty())
    return Error::success();
  engageWorker(job);
  KB_TRY(selectMissing(job, std::nullopt));
  Wait wait = {job.deadline};
  std::optional<Outcome> outcome;
  if (!llvm::errorToBool(worker.getReady(wait).takeError()))
    outcome = worker.evaluate(link(job.plan, job.selections), 0, wait);
  // A busy machine is no reason to throw a winner away.
  if (!outcome || outcome->cause == "timeout")
    return Error::success();
  if (!outcome->passed())
    options.warn(job.label + ": its tuned config fails in this build of kb, " +
                 "and is tuned again: " + outcome->message);
  for (size_t index : stale) {
    Entry entry = *job.selections[index]->entry;
    entry.build = buildId();
    if (outcome->passed()) {
      store.put(entry);
      continue;
    }
    store.erase(entry);
    job.selections[index].reset();
    job.settled[index] = false;
  }
  return Error::success();
}

SearchRequest Tuner::Impl::requestFor(Job &job, size_t index, double deadline) {
  const KernelPlan &kernel = job.plan.kernels[index];
  std::string context = buildId();
  if (job.plan.skeleton.launches.size() > 1)
    context = digestOf({context, job.plan.source});
  for (auto [at, other] : llvm::enumerate(job.selections))
    if (at != index)
      context = digestOf({context, other->kernel.config});

  SearchRequest request;
  request.kernel = std::make_shared<KernelPlan>(kernel);
  request.link = [&job, index](const Kernel &candidate) {
    return link(job.plan, job.selections, index, &candidate);
  };
  request.identity.key = Key::of(kernel, device);
  request.identity.context = context;
  // Exports are shared, so the label leaves the user's folders out.
  request.identity.label =
      (llvm::sys::path::filename(job.workload.file) + ": " + job.workload.name)
          .str();
  if (job.plan.kernels.size() > 1)
    request.identity.label += ", kernel " + std::to_string(index);
  request.where = job.label;
  request.seeds = library.neighbours(kernel);
  request.start = job.start;
  request.deadline = deadline;
  return request;
}

Error Tuner::Impl::tuneKernel(Job &job, size_t index, double deadline) {
  const KernelPlan &kernel = job.plan.kernels[index];
  KB_ASSIGN(std::vector<Config> configs,
            kernel.space->enumerate(job.limits[index]));
  job.report.legalConfigs += static_cast<int64_t>(configs.size());
  if (configs.size() == 1) {
    job.report.stop = std::max(job.report.stop, Stop::Exhausted);
    return Error::success();
  }
  engageWorker(job);
  KB_TRY(selectMissing(job, index));
  if (!pool)
    pool.emplace(options.jobs, options.compile, device.target);

  ConfigTable table(*kernel.space, std::move(configs));
  SearchRequest request = requestFor(job, index, deadline);
  Stop earlier = job.report.stop;
  std::optional<Winner> winner =
      search(request, table, {options, *pool, worker, store}, job.report);
  job.report.stop = std::max(job.report.stop, earlier);
  if (!winner)
    return Error::success();

  Entry entry = {request.identity.key,     formatLimits(job.limits[index]),
                 winner->kernel.config,    winner->value,
                 kernel.space->features(), request.identity.label,
                 winner->finished,         buildId()};
  // A `--retune` that is cut short must not cost the winner of a whole search.
  bool losesBetter =
      !entry.finished && options.retune &&
      llvm::any_of(store.entries(entry.key), [&](const Entry &old) {
        return old.finished && old.limits == entry.limits;
      });
  if (!job.report.drifted && !losesBetter) {
    library.keep(kernel, winner->kernel);
    store.put(entry);
  }
  job.selections[index] = {{winner->config, ConfigSource::Tuned},
                           std::move(winner->kernel),
                           winner->compileSeconds};
  return Error::success();
}

Error Tuner::Impl::run(Job &job) {
  for (auto [kernel, limits] : llvm::zip_equal(job.plan.kernels, job.limits)) {
    std::optional<Selection> stored =
        options.retune ? std::nullopt : library.stored(kernel, limits);
    job.settled.push_back(stored && stored->entry->finished);
    job.selections.push_back(std::move(stored));
  }
  KB_TRY(revalidate(job));
  // What one search leaves of its share goes to those after it.
  auto left = static_cast<double>(llvm::count(job.settled, false));
  for (size_t index = 0; index < job.settled.size(); ++index) {
    if (job.settled[index])
      continue;
    if (interrupted())
      job.report.stop = Stop::Interrupted;
    if (job.report.stop >= Stop::Interrupted)
      break;
    KB_TRY(tuneKernel(job, index, now() + (job.deadline - now()) / left--));
  }
  return selectMissing(job, std::nullopt);
}

Tuner::Tuner(DeviceInfo device, TunerOptions options)
    : impl(std::make_unique<Impl>(std::move(device), std::move(options))) {}

Tuner::~Tuner() = default;

bench::ByteStore Tuner::byteStore() { return impl->library.binaries(); }

Expected<Chosen> Tuner::choose(const Plan &plan, const KnobRequest &knobs) {
  KB_ASSIGN(std::vector<KnobLimits> all, limitsOfKernels(plan, knobs));
  std::vector<std::optional<Selection>> selections;
  for (auto [kernel, limits] : llvm::zip_equal(plan.kernels, all)) {
    KB_ASSIGN(selections.emplace_back(),
              impl->library.select(kernel, limits, knobs.pins));
  }
  return assemble(plan, selections);
}

Expected<Chosen> Tuner::tune(const Workload &workload, const Plan &plan,
                             StringRef label, const KnobRequest &knobs) {
  Job job = {workload, plan, knobs, label.str()};
  job.start = now();
  job.deadline = job.start + impl->options.budgetSeconds;
  job.report.strategy = impl->options.strategy;
  job.report.simulated = impl->device.target.simulated;
  KB_ASSIGN(job.limits, limitsOfKernels(plan, knobs));
  Error error = impl->run(job);
  if (job.usesWorker)
    impl->worker.end();
  KB_TRY(std::move(error));
  Chosen chosen = assemble(plan, job.selections);
  job.report.seconds = now() - job.start;
  chosen.report = std::move(job.report);
  return chosen;
}
