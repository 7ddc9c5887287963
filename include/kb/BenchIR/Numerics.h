// What a graph's primitives say about checking it: how far a correct kernel
// may be from the reference, and which inputs suit it.

#ifndef KB_BENCHIR_NUMERICS_H
#define KB_BENCHIR_NUMERICS_H

#include "kb/Compiler/Compiler.h"

namespace kb {

struct Numerics {
  /// Elements visited by all primitives, inner indices included.
  double work = 0;
  /// The most terms in one sum of floats; 0 if there is no such sum.
  int64_t longestSum = 0;
  /// The most library functions on a path from an input to a result.
  int64_t functions = 0;
  /// Whether a computed value is rounded to 16 bits on its way to a result.
  bool roundsIntermediates = false;
  /// Whether several operators or primitives feed each other, so that one may
  /// cancel what another has rounded.
  bool isComposite = false;
  /// The most sums of floats on a path from an input to a result.
  int64_t depth = 0;
  /// Whether float results are only moved, never computed.
  bool movesOnly = false;
  /// Whether a config always gives the same bits: no floats meet in a scatter.
  bool reproducible = true;
  /// Whether a scatter overwrites, so that repeated indices have several
  /// answers.
  bool overwrites = false;
  /// Whether sums are only scaled and added, so that the sum of the terms'
  /// absolute values says how large a result's error may be.
  bool linearInSums = true;
  /// Whether floats meet nothing but moves, conversions, sums and products, so
  /// that small integers must give the reference's result exactly.
  bool exactOnIntegers = false;
  /// With `exactOnIntegers`, the largest size of inputs that keeps all exact.
  int64_t exactBound = 4;

  /// Whether errors pass through more sums than a formula can follow.
  bool isDeep() const { return depth >= 4; }
};

/// `source` is a `Plan::source`.
Expected<Numerics> analyzeNumerics(StringRef source, const Target &target);

/// For each input, where random values should lie if its use says so: indices
/// in their bounds, and what goes under a root above 0. In a deep graph,
/// weights get the size that keeps activations near 1.
Expected<std::vector<std::optional<Range>>>
suggestRanges(const GraphModule &module);

} // namespace kb

#endif // KB_BENCHIR_NUMERICS_H
