// Finds how an operator's definition depends on sizes. Definitions see only
// numbers, so the call is expanded at several sizes. Where the primitives are
// the same but for their numbers, a polynomial is fitted to each number, and
// then tried where a definition is likeliest to differ: at the ends of the
// ranges, where a size meets another or a number of the call, and at seeded
// points between. A definition that fails any of this needs the size as a
// number.

#ifndef KB_LIB_TRANSFORMS_RANGED_GENERALIZE_H
#define KB_LIB_TRANSFORMS_RANGED_GENERALIZE_H

#include "kb/Transforms/Ranged.h"

namespace kb::ranged {

/// A call's primitives, for all sizes.
struct Generalized {
  /// The expansion at some sizes. Its arguments are the call's operands, and it
  /// yields the results.
  std::unique_ptr<Block> block;
  /// For each primitive: its iteration shape, then the shape of its results.
  /// For another operation, if any of them varies: the constants of its affine
  /// expression in post-order, its value, its bound, or those of its message.
  llvm::DenseMap<Operation *, Formulas> numbers;
  /// The float constants that are 1 divided by their formula.
  llvm::DenseSet<Operation *> reciprocals;

  Formulas shapeOf(Value result) const;
};

enum class Effort : uint8_t { EndsOnly, Thorough };

/// `operands` has the shape of each.
Expected<Generalized> generalize(CallOp call, ArrayRef<Formulas> operands,
                                 SizeRanges sizes, const FormChooser &forms,
                                 Effort effort);

/// The pieces of a message, of which every second one is a number.
SmallVector<StringRef> splitAtNumbers(StringRef message);

} // namespace kb::ranged

#endif // KB_LIB_TRANSFORMS_RANGED_GENERALIZE_H
