// The search for one kernel's config, from the first compile to the finals.

#ifndef KB_LIB_TUNE_SEARCH_H
#define KB_LIB_TUNE_SEARCH_H

#include "CompilePool.h"
#include "ConfigTable.h"
#include "Evaluator.h"
#include "Store.h"

namespace kb::tune {

struct SearchRequest {
  std::shared_ptr<const KernelPlan> kernel;
  /// Puts a candidate into the whole Program.
  std::function<Program(const Kernel &)> link;
  /// The key, context and label that its trials are stored under.
  Trial identity;
  /// Names the case in warnings.
  std::string where;
  /// Configs of tuned neighbours, the nearest first.
  std::vector<std::string> seeds;
  /// When the whole Plan's tuning began, and when this search must end.
  double start = 0;
  double deadline = 0;
  /// If later, how long it may wait for the worker and for its first result.
  /// Giving up takes the worker down, and a short search after this one would
  /// then lose its time to starting another.
  double patientUntil = 0;
  /// For the progress that is shown: the whole Plan's budget, and the trials of
  /// earlier searches that have reports of their own.
  double budgetSeconds = 0;
  int earlierTrials = 0;
};

struct Winner {
  Config config;
  Kernel kernel;
  double value = 0;
  double compileSeconds = 0;
  /// Whether the search ran its course, finals included.
  bool finished = false;
};

struct SearchTools {
  const TunerOptions &options;
  CompilePool &pool;
  Evaluator &evaluator;
  Store &store;
};

/// Adds to `report`, whose `simulated` is set already. Gives nothing, with a
/// warning, if no candidate passed. `options.warn` must be set.
std::optional<Winner> search(const SearchRequest &request,
                             const ConfigTable &table, SearchTools tools,
                             TuneReport &report);

} // namespace kb::tune

#endif // KB_LIB_TUNE_SEARCH_H
