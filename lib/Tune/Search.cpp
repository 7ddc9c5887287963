#include "Search.h"
#include "Picker.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/raw_ostream.h"

using namespace kb;
using namespace kb::tune;
using Stop = TuneReport::Stop;

static constexpr double kAtFloor = 1.02;
/// Below this a launch's own cost dominates, and the floor is no bound.
static constexpr double kFloorCountsFromUs = 5;
static constexpr size_t kFinalists = 5;
static constexpr double kFinalistWithin = 1.05;
/// So many failures with no pass say that the case is at fault.
static constexpr int kHopelessFailures = 16;
static constexpr double kProgressEverySeconds = 0.1;
static constexpr double kControlEverySeconds = 0.5;
/// How long after the deadline a trial under way, and the finals, may end.
static constexpr double kTrialGraceSeconds = 0.5;
static constexpr double kFinalsGraceSeconds = 1;
static constexpr double kFailed = std::numeric_limits<double>::infinity();

namespace {
struct Contender {
  size_t index = 0;
  Kernel kernel;
  double value = 0;
  double compileSeconds = 0;
};

class Search : SearchTools {
public:
  Search(const SearchRequest &request, const ConfigTable &table,
         SearchTools tools, TuneReport &report)
      : SearchTools(tools), request(request), table(table), report(report),
        space(*request.kernel->space) {}

  std::optional<Winner> run();

private:
  void open();
  Stop explore();
  std::optional<Stop> reasonToStop();
  void showProgress();
  void feedPool();
  bool getReady();
  void tryCandidate(Compiled compiled);
  void record(size_t index, const Outcome &outcome);
  void admit(Contender contender);
  void watchControl();
  Error holdFinals();
  std::optional<Winner> crown(bool finished);

  double best() const { return leaders.empty() ? 0 : leaders.front().value; }
  double latest() const {
    return std::max(request.deadline, request.patientUntil);
  }
  /// When candidates must be done, to leave time for the finals.
  double lastCall() const;
  Wait wait(double graceSeconds);
  void warn(const llvm::Twine &message) const {
    options.warn((request.where + ": " + message).str());
  }

  const SearchRequest &request;
  const ConfigTable &table;
  TuneReport &report;
  const KnobSpace &space;
  std::unique_ptr<Picker> picker;

  /// The fastest, in order; and the default, if it has passed.
  std::vector<Contender> leaders;
  std::optional<Contender> byDefault;
  bool triedDefault = false;
  llvm::StringMap<Outcome> outcomeOfBinary;
  int trials = 0;
  double floorUs = 0;
  /// Running means of what a candidate costs.
  double compileSeconds = 0;
  double evaluateSeconds = 0;
  double lastProgress = 0;
  double lastControl = 0;
  int driftsInARow = 0;
  bool exploring = true;
  std::string trouble;
};
} // namespace

static void blend(double &mean, double sample) {
  mean = mean == 0 ? sample : 0.8 * mean + 0.2 * sample;
}

/// Of all that decides how a kernel runs.
static std::string binaryDigest(Kernel kernel) {
  kernel.config.clear();
  if (!kernel.cubin.empty())
    kernel.ptx.clear();
  for (SimSite &site : kernel.sites)
    site.location.clear();
  return digestOf({serialize(kernel)});
}

// Stored trials steer the picker and are not run again. The default and the
// best few are the exception: no config wins without passing in this run.
void Search::open() {
  constexpr size_t kRerun = 3;
  std::vector<std::pair<double, size_t>> earlier;
  if (!options.retune)
    for (const Trial &trial :
         store.trials(request.identity.key, request.identity.context)) {
      auto config = llvm::expectedToOptional(space.parse(trial.config));
      if (std::optional<size_t> index =
              config ? table.find(*config) : std::nullopt)
        earlier.emplace_back(
            trial.cause.empty() && trial.value > 0 ? trial.value : kFailed,
            *index);
    }
  llvm::sort(earlier);
  report.resumed += static_cast<int>(earlier.size());

  std::vector<size_t> openers;
  for (auto [value, index] : earlier)
    if (openers.size() < kRerun && value != kFailed)
      openers.push_back(index);
  size_t rerun = openers.size();
  if (options.strategy == Strategy::Guided)
    for (const std::string &seed : request.seeds)
      openers.push_back(table.nearestTo(seed));
  picker = Picker::create(options.strategy, table, openers, options.seed);
  for (auto [value, index] : llvm::drop_begin(earlier, rerun))
    if (index != 0)
      picker->observe(index, value);
}

double Search::lastCall() const {
  double deadline =
      leaders.empty() || !triedDefault ? latest() : request.deadline;
  if (report.simulated)
    return deadline;
  return deadline - std::min(0.5, 0.05 + 4 * evaluateSeconds);
}

Wait Search::wait(double graceSeconds) {
  return {latest() + graceSeconds, [this] { feedPool(); }};
}

void Search::showProgress() {
  if (!options.progress || now() < lastProgress + kProgressEverySeconds)
    return;
  lastProgress = now();
  options.progress({request.earlierTrials + report.trials,
                    lastProgress - request.start, request.budgetSeconds,
                    report.simulated ? 0 : best()});
}

// Nothing is queued beyond what the threads can start at once, so that each
// pick knows as many results as it can.
void Search::feedPool() {
  showProgress();
  int backlog = std::max(2, trials == 0 ? pool.size() : pool.size() / 2);
  while (exploring && pool.inFlight() < pool.size() &&
         pool.waiting() < backlog && now() + compileSeconds / 2 < lastCall()) {
    std::optional<size_t> index = picker->next();
    if (!index)
      return;
    pool.submit(*index, request.kernel, table[*index]);
  }
}

bool Search::getReady() {
  Expected<double> floor = evaluator.getReady(wait(kTrialGraceSeconds));
  if (!floor) {
    trouble = takeFailure(floor.takeError()).message;
    return false;
  }
  floorUs = *floor;
  return true;
}

void Search::record(size_t index, const Outcome &outcome) {
  Trial trial = request.identity;
  trial.config = space.format(table[index]);
  trial.cause = outcome.cause;
  trial.message = outcome.message;
  trial.value = outcome.value;
  trial.estimateUs = space.estimateUs(table[index]);
  trial.floorUs = floorUs;
  store.put(trial);
  static const bool logging = std::getenv("KB_TUNE_LOG") != nullptr;
  if (logging)
    llvm::errs() << "trial " + toLine(trial) + "\n";

  ++trials;
  ++report.trials;
  triedDefault |= index == 0;
  picker->observe(index, outcome.passed() ? outcome.value : kFailed);
  if (!outcome.passed())
    report.failures.push_back({trial.config, outcome.cause, outcome.message});
}

void Search::admit(Contender contender) {
  if (report.curve.empty() || contender.value < report.curve.back().best)
    report.curve.push_back(
        {now() - request.start, report.trials, contender.value});
  auto place = llvm::upper_bound(
      leaders, contender.value,
      [](double value, const Contender &other) { return value < other.value; });
  leaders.insert(place, std::move(contender));
  while (leaders.size() > kFinalists ||
         leaders.back().value > best() * kFinalistWithin)
    leaders.pop_back();
}

void Search::tryCandidate(Compiled compiled) {
  blend(compileSeconds, compiled.seconds);
  if (!compiled.kernel) {
    // Ctrl-C also reaches the assembler, through no fault of the config.
    if (!interrupted())
      record(compiled.index, {"compile", compiled.message});
    return;
  }
  std::string digest = binaryDigest(*compiled.kernel);
  bool duplicate = outcomeOfBinary.contains(digest);
  if (!duplicate) {
    double start = now();
    std::optional<Outcome> fresh = evaluator.evaluate(
        request.link(*compiled.kernel), best(), wait(kTrialGraceSeconds));
    if (!fresh)
      return;
    if (fresh->passed())
      blend(evaluateSeconds, now() - start);
    outcomeOfBinary[digest] = *fresh;
  }
  const Outcome &outcome = outcomeOfBinary[digest];
  report.duplicates += duplicate;
  record(compiled.index, outcome);
  if (!outcome.passed())
    return;
  Contender contender = {compiled.index, std::move(*compiled.kernel),
                         outcome.value, compiled.seconds};
  if (compiled.index == 0)
    byDefault = contender;
  if (!duplicate)
    admit(std::move(contender));
}

/// One drift may be a passing disturbance; two in a row have spoilt trials.
void Search::watchControl() {
  if (report.simulated || report.drifted ||
      now() < lastControl + kControlEverySeconds)
    return;
  double drift =
      llvm::expectedToOptional(evaluator.drift(wait(kTrialGraceSeconds)))
          .value_or(0);
  driftsInARow = drift > 0 ? driftsInARow + 1 : 0;
  report.drifted = driftsInARow >= 2;
  lastControl = now();
}

std::optional<Stop> Search::reasonToStop() {
  if (interrupted())
    return Stop::Interrupted;
  bool drained = pool.inFlight() == 0 && pool.waiting() == 0;
  if (drained && picker->isExhausted())
    return Stop::Exhausted;
  if (options.strategy == Strategy::Guided && triedDefault &&
      best() > kFloorCountsFromUs && best() <= floorUs * kAtFloor)
    return Stop::Floor;
  if (drained || now() >= lastCall())
    return Stop::Budget;
  if (leaders.empty() && trials >= kHopelessFailures)
    return Stop::Failed;
  return std::nullopt;
}

Stop Search::explore() {
  lastControl = now();
  while (true) {
    feedPool();
    if (std::optional<Stop> stop = reasonToStop())
      return *stop;
    if (!getReady()) {
      if (interrupted())
        return Stop::Interrupted;
      return now() >= latest() ? Stop::Budget : Stop::Failed;
    }
    watchControl();
    if (!getReady())
      continue;
    if (std::optional<Compiled> compiled = pool.take())
      tryCandidate(std::move(*compiled));
  }
}

// The fastest of many noisy times was partly lucky, so the leaders are timed
// afresh, in turns with the default.
Error Search::holdFinals() {
  std::vector<Contender *> field;
  if (byDefault)
    field.push_back(&*byDefault);
  llvm::erase_if(leaders, [](const Contender &c) { return c.index == 0; });
  llvm::append_range(field, llvm::make_pointer_range(leaders));
  std::vector<Program> programs;
  programs.reserve(field.size());
  for (const Contender *contender : field)
    programs.push_back(request.link(contender->kernel));

  Wait patience = wait(kFinalsGraceSeconds);
  KB_TRY(evaluator.getReady(patience).takeError());
  for (int attempt = 0; attempt < 2; ++attempt) {
    KB_ASSIGN(std::vector<double> times, evaluator.retime(programs, patience));
    for (auto [contender, us] : llvm::zip_equal(field, times))
      contender->value = us;
    KB_ASSIGN(double drift, evaluator.drift(patience));
    if (drift == 0)
      return Error::success();
  }
  report.drifted = true;
  return Error::success();
}

std::optional<Winner> Search::crown(bool finished) {
  auto fastest = llvm::min_element(
      leaders, [](auto &a, auto &b) { return a.value < b.value; });
  bool keepDefault = byDefault && (fastest == leaders.end() ||
                                   byDefault->value <= fastest->value * kTie);
  Contender &winner = keepDefault ? *byDefault : *fastest;
  if (byDefault && report.defaultValue == 0)
    report.defaultValue = byDefault->value;
  report.bestValue = winner.value;
  return Winner{table[winner.index], std::move(winner.kernel), winner.value,
                winner.compileSeconds, finished};
}

std::optional<Winner> Search::run() {
  size_t earlierFailures = report.failures.size();
  open();
  report.stop = explore();
  exploring = false;
  pool.abandon();

  if (leaders.empty()) {
    if (report.failures.size() > earlierFailures)
      warn("not tuned, since no candidate passed: " +
           report.failures[earlierFailures].message);
    else if (report.stop == Stop::Failed)
      warn("not tuned: " + trouble);
    else if (report.stop == Stop::Budget)
      warn("not tuned, since the budget ended before any candidate was "
           "measured; raise --budget");
    return std::nullopt;
  }
  // A candidate that compiles sooner than the default may be far slower.
  if (!triedDefault) {
    if (report.stop != Stop::Interrupted)
      warn("not tuned, since the search ended before the default was "
           "measured; raise --budget");
    return std::nullopt;
  }
  if (report.stop == Stop::Failed)
    warn("the search ended early: " + trouble);
  bool finished = report.stop != Stop::Interrupted &&
                  report.stop != Stop::Failed &&
                  (report.stop != Stop::Budget || trials > 1);
  // The simulator's counts are exact, so it needs no finals.
  if (!report.simulated && !interrupted())
    if (Error error = holdFinals()) {
      warn("the finals were not held: " +
           takeFailure(std::move(error)).message);
      finished = false;
    }
  if (report.drifted) {
    warn("the control kernel has slowed down, so something else is using the "
         "GPU or it is throttled; no winner is stored");
    store.eraseTrials(request.identity.key, request.identity.context);
  }
  return crown(finished && !(interrupted() && !report.simulated));
}

std::optional<Winner> tune::search(const SearchRequest &request,
                                   const ConfigTable &table, SearchTools tools,
                                   TuneReport &report) {
  return Search(request, table, tools, report).run();
}
