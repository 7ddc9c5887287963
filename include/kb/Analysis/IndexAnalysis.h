// Reads `index` values of the IR as expressions.

#ifndef KB_ANALYSIS_INDEXANALYSIS_H
#define KB_ANALYSIS_INDEXANALYSIS_H

#include "kb/Analysis/Index.h"
#include "kb/Dialect/KB/KB.h"

namespace kb {

Index evaluate(mlir::AffineExpr expr, ArrayRef<Index> inputs);

class IndexAnalysis {
public:
  /// Looks through `kb.index`. Any other value is a variable, whose range comes
  /// from the domain, loop, grid or bound that defines it.
  Index get(Value value);
  Indices get(ValueRange values);
  /// Says what `value` is, before anything asks.
  void bind(Value value, const Index &index) { known[value] = index; }
  /// The value that a variable stands for; null for those of `pool` itself.
  Value valueOf(const Atom &variable) const { return values.lookup(&variable); }

  IndexPool pool;

private:
  Interval rangeOf(Value value);

  llvm::DenseMap<Value, Index> known;
  llvm::DenseMap<const Atom *, Value> values;
};

} // namespace kb

#endif // KB_ANALYSIS_INDEXANALYSIS_H
