#include "Campaign.h"

#include "BuildId.h"
#include "Measure.h"
#include "WholeProgram.h"

#include "kb/Compiler/Parallel.h"

#include "llvm/Support/Path.h"

#include <set>

using namespace kb;
using namespace kb::tune;
using Stop = TuneReport::Stop;

static constexpr int kMostLaunchesInPlace = 4;
static constexpr double kDefaultSeconds = 5, kDefaultSecondsAKernel = 2;
/// A reference, a first round of candidates and the finals take about this.
static constexpr double kLeastSecondsAlone = 1.5;
static constexpr double kPatienceSeconds = 10;
/// Timing the whole Program may overrun the budget, up to this.
static constexpr double kWholeGraceSeconds = 20;

/// The candidates of one operator face its own tolerance, not a graph's.
static bool isTunedAlone(const Plan &plan, const bench::TestProblem &whole) {
  return whole.numerics.isComposite &&
         llvm::count_if(plan.skeleton.launches, [](const Launch &launch) {
           return !launch.setUp;
         }) > kMostLaunchesInPlace;
}

Allowance Allowance::of(const Plan &plan, const bench::TestProblem &whole,
                        double seconds) {
  std::set<unsigned> kernels;
  if (isTunedAlone(plan, whole))
    for (const Launch &launch : plan.skeleton.launches)
      if (!launch.setUp)
        kernels.insert(launch.kernel);
  if (seconds == 0)
    seconds =
        std::max(kDefaultSeconds,
                 kDefaultSecondsAKernel * static_cast<double>(kernels.size()));
  return {now(), seconds};
}

Campaign::Campaign(Workshop &shop, const Workload &workload, const Plan &plan,
                   bench::TestProblem problem, std::vector<KnobLimits> all,
                   const KnobLimits &pins, StringRef label,
                   const Allowance &allowance, double share, bool retunes)
    : shop(shop), workload(workload), plan(plan), whole(std::move(problem)),
      limits(std::move(all)), pins(pins), label(label),
      launches(plan.kernels.size()), configs(plan.kernels.size()),
      tunesAlone(isTunedAlone(plan, whole)), retunes(retunes),
      start(allowance.start), budgetSeconds(allowance.seconds),
      best(makeSelections()), defaults(makeSelections()) {
  for (const Launch &launch : plan.skeleton.launches)
    launches[launch.kernel] += launch.setUp ? 0 : 1;
  double forWhole = llvm::sum_of(launches) > 1 ? budgetSeconds / 10 : 0;
  deadline = allowance.timeAt(share) - std::min(forWhole, 4.0);
  report.strategy = shop.options.strategy;
  report.simulated = shop.device.target.simulated;
}

Campaign::~Campaign() {
  if (usesWorker)
    shop.worker.end();
}

Selections Campaign::makeSelections() const {
  return {plan, limits, pins, shop.library, shop.options.jobs};
}

std::string kb::storedLabel(const Workload &workload) {
  StringRef file = llvm::sys::path::filename(workload.file);
  return (file + (file.empty() ? "" : ": ") + workload.name).str();
}

std::string kb::kernelLabel(StringRef label, const Plan &plan, size_t index) {
  if (plan.kernels.size() <= 1)
    return label.str();
  return (label + ", kernel " + llvm::Twine(index)).str();
}

void Campaign::warn(const llvm::Twine &message) const {
  shop.options.warn((label + ": " + message).str());
}

/// A winner from another build of kb stands once it has passed the check again.
Error Campaign::revalidate(size_t index) {
  KB_ASSIGN(SearchRequest request, engage(index));
  Wait wait = {deadline};
  std::optional<Outcome> outcome;
  if (!llvm::errorToBool(shop.worker.getReady(wait).takeError()))
    outcome = shop.worker.evaluate(request.link(best[index]->kernel), 0, wait);
  // A busy machine is no reason to throw a winner away.
  if (!outcome || outcome->cause == "timeout")
    return Error::success();
  Entry entry = *best[index]->entry;
  entry.build = buildId();
  if (outcome->passed()) {
    shop.store.put(entry);
    return Error::success();
  }
  warn("its tuned config fails in this build of kb, and is tuned again: " +
       outcome->message);
  shop.store.erase(entry);
  best[index].reset();
  return Error::success();
}

/// Leaves configs to search for just those kernels that have no winner.
Error Campaign::findWinners() {
  size_t count = plan.kernels.size();
  auto isSettled = [&](size_t index) {
    return best[index] && best[index]->entry && best[index]->entry->finished &&
           !retunes;
  };
  if (!retunes)
    KB_TRY(forEachInParallel(count, shop.options.jobs, [&](size_t index) {
      best[index] = shop.library.stored(plan.kernels[index], limits[index]);
      return Error::success();
    }));
  for (size_t index = 0; index < count && !Wait{deadline}.isOver(); ++index)
    if (isSettled(index) && best[index]->entry->build != buildId())
      KB_TRY(revalidate(index));
  return forEachInParallel(count, shop.options.jobs,
                           [&](size_t index) -> Error {
                             if (isSettled(index) || launches[index] == 0)
                               return Error::success();
                             return plan.kernels[index]
                                 .space->enumerate(limits[index])
                                 .moveInto(configs[index]);
                           });
}

Expected<std::vector<Prospect>> Campaign::rankKernels() {
  std::vector<Prospect> queue;
  for (auto [index, list] : llvm::enumerate(configs)) {
    report.legalConfigs += static_cast<int64_t>(list.size());
    if (list.size() > 1)
      queue.push_back({index, 1});
    else if (!list.empty())
      report.stop = Stop::Exhausted;
  }
  if (queue.size() < 2)
    return queue;
  if (tunesAlone)
    KB_TRY(measureGains(queue));
  else
    estimateGains(queue);
  llvm::sort(queue, [](const Prospect &a, const Prospect &b) {
    return std::pair(a.gain, b.kernel) > std::pair(b.gain, a.kernel);
  });
  return queue;
}

/// In place, by the cost model. Every kernel keeps enough for a short search.
void Campaign::estimateGains(std::vector<Prospect> &queue) const {
  constexpr double kLeastPart = 0.1;
  double total = 0;
  for (auto &[index, gain] : queue) {
    gain = launches[index] *
           plan.kernels[index].space->estimateUs(configs[index].front());
    total += gain;
  }
  for (Prospect &prospect : queue)
    prospect.gain = std::max(prospect.gain, kLeastPart * total);
}

/// Empties `queue` if the kernels cannot be timed.
Error Campaign::measureGains(std::vector<Prospect> &queue) {
  KB_TRY(shareGraph());
  std::vector<double> bytes, values;
  for (const KernelPlan &kernel : plan.kernels)
    bytes.push_back(static_cast<double>(kernel.bytes));
  if (Error error = shop.worker.survey(bytes, {deadline}).moveInto(values)) {
    report.stop = interrupted()       ? Stop::Interrupted
                  : now() >= deadline ? Stop::Budget
                                      : Stop::Failed;
    report.unreached = static_cast<int>(queue.size());
    warn("not tuned: " + takeFailure(std::move(error)).message);
    queue.clear();
  }
  for (auto &[index, gain] : queue)
    gain = possibleGain(launches[index], values[index],
                        nominalFloor(plan.kernels[index], plan.target));
  return Error::success();
}

void Campaign::keep(size_t index, const SearchRequest &request, Winner winner,
                    bool drifted) {
  const KernelPlan &kernel = plan.kernels[index];
  Entry entry = {request.identity.key,     formatLimits(limits[index]),
                 winner.kernel.config,     winner.value,
                 kernel.space->features(), request.identity.label,
                 winner.finished,          buildId()};
  // A `--retune` that is cut short must not cost the winner of a whole search.
  bool losesBetter =
      !entry.finished && retunes &&
      llvm::any_of(shop.store.entries(entry.key), [&](const Entry &old) {
        return old.finished && old.limits == entry.limits;
      });
  if (!drifted && !losesBetter) {
    shop.library.keep(kernel, winner.kernel);
    shop.store.put(entry);
  }
  best[index] = {{winner.config, ConfigSource::Tuned},
                 std::move(winner.kernel),
                 winner.compileSeconds};
  hasNewWinner = true;
}

Error Campaign::searchKernel(size_t index, double until) {
  const KernelPlan &kernel = plan.kernels[index];
  double began = now();
  KB_ASSIGN(SearchRequest request, engage(index));
  request.seeds = shop.library.neighbours(kernel);
  request.deadline = until;
  request.patientUntil =
      std::min(until + kPatienceSeconds, start + budgetSeconds);
  if (!shop.pool)
    shop.pool.emplace(shop.options.jobs, shop.options.compile, plan.target);

  TuneReport part = {.strategy = report.strategy,
                     .simulated = report.simulated,
                     .kernel = index,
                     .launches = launches[index]};
  part.legalConfigs = static_cast<int64_t>(configs[index].size());
  TuneReport &own = tunesAlone ? part : report;
  request.earlierTrials = tunesAlone ? report.trials : 0;
  ConfigTable table(*kernel.space, std::move(configs[index]));
  Stop earlier = report.stop;
  if (std::optional<Winner> winner =
          search(request, table,
                 {shop.options, *shop.pool, shop.worker, shop.store}, own))
    keep(index, request, std::move(*winner), own.drifted);
  report.stop = std::max(own.stop, earlier);
  if (tunesAlone) {
    part.seconds = now() - began;
    report.add(std::move(part));
  }
  return Error::success();
}

Error Campaign::searchAll() {
  KB_ASSIGN(std::vector<Prospect> ranked, rankKernels());
  double least = tunesAlone ? kLeastSecondsAlone : 0;
  // What one search leaves of its share goes to those after it.
  for (ArrayRef<Prospect> queue = ranked; !queue.empty();
       queue = queue.drop_front()) {
    double left = deadline - now();
    // In place, what fails one kernel's search would fail them all.
    bool isHopeless = report.stop == Stop::Failed && !tunesAlone;
    bool isLate = left < least && queue.size() < ranked.size();
    if (interrupted() || isHopeless || isLate) {
      report.stop = std::max(report.stop,
                             interrupted() ? Stop::Interrupted : Stop::Budget);
      report.unreached = isHopeless ? 0 : static_cast<int>(queue.size());
      break;
    }
    KB_TRY(searchKernel(queue.front().kernel,
                        now() + shareOfFirst(queue, left, least)));
  }
  return best.complete();
}

Error Campaign::judgeWhole() {
  bool mayDepend = plan.target.allowsDependents();
  Selections untuned = mayDepend ? makeSelections() : defaults;
  KB_TRY(untuned.complete({.usesWinners = false, .dependent = mayDepend}));
  Finalists finalists = {.defaults = untuned.link(),
                         .winners = best.link(),
                         .reproducible = whole.numerics.reproducible};
  if (mayDepend) {
    Selections dependent = best;
    KB_TRY(dependent.makeDependent());
    finalists.dependent = dependent.link();
  }
  begin(comparedWith(whole, finalists.winners));
  KB_ASSIGN(Ruling ruling, judgeWholePrograms(finalists, shop.worker,
                                              {now() + kWholeGraceSeconds}));
  if (!ruling.complaint.empty())
    warn("dependent launch is not used: " + ruling.complaint);
  report.defaultValue = ruling.defaultValue;
  report.bestValue = ruling.bestValue;
  report.drifted |= ruling.drifted;
  if (!report.drifted)
    shop.library.decide(plan, pins, ruling.decision, ruling.bestValue,
                        storedLabel(workload));
  decision = ruling.decision;
  return Error::success();
}

Expected<Chosen> Campaign::run() {
  KB_TRY(findWinners());
  KB_TRY(searchAll());
  decision = shop.library.decision(plan, pins);
  bool gotNowhere = !hasNewWinner && report.stop >= Stop::Budget;
  if (best.link().numRunLaunches() > 1 && !interrupted() && !gotNowhere &&
      (hasNewWinner || decision.build != buildId()))
    if (Error error = judgeWhole())
      warn("the whole Program was not timed: " +
           takeFailure(std::move(error)).message);
  if (!decision.usesWinners) {
    KB_TRY(defaults.complete({.usesWinners = false}));
    best = defaults;
  }
  if (decision.dependent)
    KB_TRY(best.makeDependent());
  Chosen chosen = best.chosen();
  report.seconds = now() - start;
  chosen.report = std::move(report);
  return chosen;
}
