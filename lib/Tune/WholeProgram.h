// The last step of tuning several launches. Kernels that won one by one meet
// other caches and neighbours together, so the whole Program is timed.

#ifndef KB_LIB_TUNE_WHOLEPROGRAM_H
#define KB_LIB_TUNE_WHOLEPROGRAM_H

#include "Evaluator.h"
#include "Library.h"

namespace kb::tune {

struct Finalists {
  /// As with no tuning, and so with dependent launch if `dependent` has it.
  Program defaults;
  Program winners;
  /// `winners` with dependent launch, where the GPU has it.
  std::optional<Program> dependent;
  /// If so, `dependent` differs only in the order of work, and not by one bit.
  bool reproducible = true;
};

struct Ruling {
  Decision decision;
  double defaultValue = 0;
  double bestValue = 0;
  bool drifted = false;
  /// Why dependent launch was refused although it might be faster.
  std::string complaint;
};

/// The evaluator's problem must ask for exactly the results of `winners`.
Expected<Ruling> judgeWholePrograms(const Finalists &finalists,
                                    Evaluator &evaluator, const Wait &wait);

} // namespace kb::tune

#endif // KB_LIB_TUNE_WHOLEPROGRAM_H
