// The search over a graph's own knobs: whether to fuse, store, recompute, turn
// or pack. It turns one decision at a time, in all layers that have it, and
// keeps what makes the whole Program faster. It comes after the searches for
// configs, so that a poor default config does not pass for a poor fusion.

#ifndef KB_LIB_TUNE_GRAPHSEARCH_H
#define KB_LIB_TUNE_GRAPHSEARCH_H

#include "Campaign.h"

namespace kb::tune {

struct Move {
  /// Knobs of one kind, at the same place in equal kernels.
  std::string config;
  /// The time above the floor of the launches that they concern.
  double gain = 0;
};

/// Those of `settings` that are worth a trial, the most promising first.
/// `values` has the time of each kernel.
std::vector<Move> rankMoves(const Plan &plan, ArrayRef<std::string> settings,
                            ArrayRef<double> values);

/// `plan` with the config of `entry`, if that sets any knob and still works.
std::optional<Plan> applyGraphEntry(Workshop &shop, const Plan &plan,
                                    const Entry &entry);

class GraphSearch {
public:
  /// `plan` has no stored config applied, and `whole` is its problem.
  GraphSearch(Workshop &shop, Plan plan, const bench::TestProblem &whole,
              const KnobRequest &knobs, std::string storedLabel,
              StringRef label);

  /// With the best config that is known.
  const Plan &plan() const { return current.plan; }
  /// Empty if no knob is set.
  StringRef config() const {
    return current.config == kDefaultGraph ? StringRef() : current.config;
  }
  bool hasWork() const { return !settings.empty(); }
  /// Starts no trial after `deadline`, and says whether `plan()` has changed.
  /// Trouble is a warning.
  bool run(const Allowance &allowance, double deadline, TuneReport &report);

private:
  struct Variant {
    std::string config;
    Plan plan;
    Program program;
  };

  void giveUp(Error error) const;
  Expected<Program> link(const Plan &plan, bool usesWinners);
  Expected<std::vector<Move>> listMoves(const Wait &wait);
  Expected<std::vector<double>> compare(const Variant &a, const Variant &b,
                                        const Wait &wait);
  /// Gives the time with `move`, or 0 if it changes nothing.
  Expected<double> tryMove(const Move &move, Variant &best, const Wait &wait);
  Expected<std::string> findFault(const Variant &best);
  Error search(const Allowance &allowance, double deadline, TuneReport &report);

  Workshop &shop;
  Plan original;
  const bench::TestProblem &whole;
  const KnobRequest &knobs;
  /// The key, context and label that its winner and trials are stored under.
  Trial identity;
  std::string label;
  Variant current;
  /// Each knob's other value, unless a search has tried them all.
  std::vector<std::string> settings;
};

} // namespace kb::tune

#endif // KB_LIB_TUNE_GRAPHSEARCH_H
