#include "GraphSearch.h"

#include "BuildId.h"
#include "Measure.h"

#include "kb/Compiler/GraphConfig.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringSet.h"

#include <set>

using namespace kb;
using namespace kb::tune;
using Stop = TuneReport::Stop;

static constexpr size_t kMostMoves = 32;
/// Of the Program's time: what a move must be able to gain, and then gain. One
/// may be kept through noise, so all together must also beat `kTie`.
static constexpr double kLeastPromise = 0.005, kLeastGain = 0.002;
/// A trial under way, and the check of the result, may overrun by this.
static constexpr double kGraceSeconds = 20;

std::vector<Move> tune::rankMoves(const Plan &plan,
                                  ArrayRef<std::string> settings,
                                  ArrayRef<double> values) {
  // By an operator's number: the launches that hold it, and where in each.
  llvm::StringMap<std::vector<std::pair<size_t, size_t>>> placesOf;
  double total = 0;
  for (auto [at, launch] : llvm::enumerate(plan.skeleton.launches)) {
    if (launch.setUp)
      continue;
    total += values[launch.kernel];
    for (auto [place, name] : llvm::enumerate(plan.operators[at]))
      placesOf[StringRef(name).rsplit('#').second].emplace_back(at, place);
  }
  std::map<std::string, std::pair<Move, std::set<size_t>>> groups;
  for (StringRef setting : settings) {
    auto [name, value] = setting.split('=');
    auto [kind, number] = name.rsplit('.');
    std::string likeness = (kind + value).str();
    for (auto [at, place] : placesOf[number])
      likeness +=
          llvm::formatv(" {0}:{1}", plan.skeleton.launches[at].kernel, place);
    auto &[move, launches] = groups[likeness];
    move.config += ((move.config.empty() ? "" : ",") + setting).str();
    for (size_t at : llvm::make_first_range(placesOf[number]))
      if (unsigned kernel = plan.skeleton.launches[at].kernel;
          launches.insert(at).second)
        move.gain += possibleGain(
            1, values[kernel], nominalFloor(plan.kernels[kernel], plan.target));
  }
  std::vector<Move> moves;
  for (auto &[move, launches] : llvm::make_second_range(groups))
    if (move.gain > kLeastPromise * total)
      moves.push_back(std::move(move));
  llvm::sort(moves, [](const Move &a, const Move &b) {
    return std::tie(b.gain, a.config) < std::tie(a.gain, b.config);
  });
  moves.resize(std::min(moves.size(), kMostMoves));
  return moves;
}

std::optional<Plan> tune::applyGraphEntry(Workshop &shop, const Plan &plan,
                                          const Entry &entry) {
  if (entry.config == kDefaultGraph)
    return std::nullopt;
  Expected<Plan> changed = replan(plan, entry.config, shop.library.binaries());
  if (changed)
    return std::move(*changed);
  shop.options.warn(entry.label + ": its tuned graph no longer works: " +
                    takeFailure(changed.takeError()).message);
  return std::nullopt;
}

GraphSearch::GraphSearch(Workshop &shop, Plan plan,
                         const bench::TestProblem &whole,
                         const KnobRequest &knobs, std::string storedLabel,
                         StringRef label)
    : shop(shop), original(std::move(plan)), whole(whole), knobs(knobs),
      identity{.key = Key::ofKnobs(original, shop.device),
               .context = buildId(),
               .label = std::move(storedLabel)},
      label(label), current{kDefaultGraph.str(), original} {
  if (!knobs.pins.empty())
    return;
  std::optional<Entry> known =
      shop.options.retune ? std::nullopt : shop.library.graphEntry(original);
  if (std::optional<Plan> stored =
          known ? applyGraphEntry(shop, original, *known) : std::nullopt)
    current = {known->config, std::move(*stored)};
  if (known && known->finished && known->config == current.config)
    return;
  if (Error error = otherGraphConfigs(original).moveInto(settings))
    giveUp(std::move(error));
}

void GraphSearch::giveUp(Error error) const {
  Failure failure = takeFailure(std::move(error));
  if (!interrupted())
    shop.options.warn(label +
                      ": the graph's knobs are not tuned: " + failure.message);
}

Expected<Program> GraphSearch::link(const Plan &plan, bool usesWinners) {
  KB_ASSIGN(std::vector<KnobLimits> limits, limitsOfKernels(plan, knobs));
  Selections selections(plan, limits, knobs.pins, shop.library,
                        shop.options.jobs);
  KB_TRY(selections.complete(
      {usesWinners, /*dependent=*/plan.target.allowsDependents()}));
  return selections.link();
}

/// Of the graph as the passes leave it, so that each search has the same list.
Expected<std::vector<Move>> GraphSearch::listMoves(const Wait &wait) {
  bench::TestProblem graph = whole;
  KB_ASSIGN(Program program, link(original, /*usesWinners=*/false));
  graph.reference = std::make_shared<Program>(std::move(program));
  shop.worker.setGraph(graph);
  std::vector<double> bytes;
  bytes.reserve(original.kernels.size());
  for (const KernelPlan &kernel : original.kernels)
    bytes.push_back(static_cast<double>(kernel.bytes));
  KB_ASSIGN(std::vector<double> values, shop.worker.survey(bytes, wait));
  // Timing needs no true reference, which would take long for a model.
  shop.worker.begin(comparedWith(whole, *graph.reference), {}, kGraceSeconds);

  std::vector<Move> moves = rankMoves(original, settings, values);
  llvm::StringSet<> tried;
  if (!shop.options.retune)
    for (const Trial &trial : shop.store.trials(identity.key, identity.context))
      tried.insert(trial.config);
  llvm::erase_if(moves,
                 [&](const Move &move) { return tried.contains(move.config); });
  return moves;
}

Expected<std::vector<double>>
GraphSearch::compare(const Variant &a, const Variant &b, const Wait &wait) {
  KB_TRY(shop.worker.getReady(wait).takeError());
  return shop.worker.retime({a.program, b.program}, wait);
}

Expected<double> GraphSearch::tryMove(const Move &move, Variant &best,
                                      const Wait &wait) {
  Variant next = {best.config == kDefaultGraph
                      ? move.config
                      : best.config + "," + move.config};
  KB_ASSIGN(next.plan, replan(original, next.config));
  if (Key::of(next.plan, shop.device) == Key::of(best.plan, shop.device))
    return 0;
  KB_ASSIGN(next.program, link(next.plan, /*usesWinners=*/true));
  KB_ASSIGN(std::vector<double> values, compare(best, next, wait));
  if (values[1] < values[0] * (1 - kLeastGain))
    best = std::move(next);
  return values[1];
}

/// Empty if `best` is right, or if the check refuses any Program of this graph.
Expected<std::string> GraphSearch::findFault(const Variant &best) {
  shop.worker.begin(whole, shop.referencesFor(original.target), kGraceSeconds);
  std::string fault;
  for (const Variant *variant : {&best, &std::as_const(current)}) {
    // The references are compiled first, which takes what it takes.
    KB_TRY(shop.worker.getReady({}).takeError());
    std::optional<Outcome> outcome =
        shop.worker.evaluate(variant->program, 0, {now() + kGraceSeconds});
    if (!outcome)
      return internalError("the budget ran out");
    if (outcome->passed())
      return fault;
    fault = outcome->message;
  }
  return "";
}

Error GraphSearch::search(const Allowance &allowance, double deadline,
                          TuneReport &report) {
  llvm::scope_exit release([&] { shop.worker.end(); });
  Wait wait = {deadline + kGraceSeconds};
  KB_ASSIGN(std::vector<Move> moves, listMoves(wait));
  KB_ASSIGN(current.program, link(current.plan, /*usesWinners=*/true));
  Variant best = current;

  std::vector<Trial> trials;
  for (const Move &move : moves) {
    if (Wait{deadline}.isOver())
      break;
    if (shop.options.progress)
      shop.options.progress({report.trials + static_cast<int>(trials.size()),
                             now() - allowance.start, allowance.seconds});
    Trial &trial = trials.emplace_back(identity);
    trial.config = move.config;
    Error error = tryMove(move, best, wait).moveInto(trial.value);
    if (error && wait.isOver())
      return error;
    if (error) {
      trial.cause = "error";
      trial.message = takeFailure(std::move(error)).message;
      report.failures.push_back({trial.config, trial.cause, trial.message});
    }
  }
  report.graphTrials = static_cast<int>(trials.size());
  bool finished = trials.size() == moves.size();
  if (!trials.empty())
    report.stop =
        std::max(report.stop, finished ? Stop::Exhausted : Stop::Budget);

  std::vector<double> values = {0, 0};
  bool wins = best.config != current.config;
  if (wins) {
    KB_ASSIGN(values, compare(current, best, {now() + kGraceSeconds}));
    KB_ASSIGN(double drift, shop.worker.drift({now() + kGraceSeconds}));
    if (drift > 0)
      return internalError("the control kernel has slowed down");
    wins = values[1] * kTie < values[0];
  }
  if (wins) {
    KB_ASSIGN(std::string fault, findFault(best));
    wins = fault.empty();
    if (!wins)
      report.failures.push_back({best.config, "wrong", std::move(fault)});
  }
  if (wins) {
    current = std::move(best);
    if (report.defaultValue == 0)
      report.defaultValue = values[0];
    report.bestValue = values[1];
  }
  for (const Trial &trial : trials)
    shop.store.put(trial);
  // A `--retune` that is cut short must not cost the result of a whole search.
  std::optional<Entry> old = shop.library.graphEntry(original);
  if (finished || !shop.options.retune || !old || !old->finished)
    shop.store.put(Entry{identity.key, /*limits=*/"", current.config,
                         values[wins], /*features=*/{}, identity.label,
                         finished, buildId()});
  return Error::success();
}

bool GraphSearch::run(const Allowance &allowance, double deadline,
                      TuneReport &report) {
  std::string before = current.config;
  if (hasWork() && report.stop != Stop::Failed && !Wait{deadline}.isOver())
    if (Error error = search(allowance, deadline, report))
      giveUp(std::move(error));
  return current.config != before;
}
