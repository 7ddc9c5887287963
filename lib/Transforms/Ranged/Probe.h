// One expansion of a call at given sizes, taken apart into its numbers and all
// the rest.

#ifndef KB_LIB_TRANSFORMS_RANGED_PROBE_H
#define KB_LIB_TRANSFORMS_RANGED_PROBE_H

#include "Generalize.h"

namespace kb::ranged {

struct Number {
  /// An `Address` matters only to points that exist.
  enum class Kind : uint8_t { Size, Address, Integer, Real };
  Kind kind;
  Operation *op;
  /// For `Real`, the bits of a double.
  int64_t value;
};

struct Probe {
  std::unique_ptr<Block> block = std::make_unique<Block>();
  /// Equal for two expansions that differ only in their numbers.
  std::vector<uintptr_t> structure;
  std::vector<Number> numbers;
};

class Prober {
public:
  static Expected<Prober> create(CallOp call, ArrayRef<Formulas> operands,
                                 SizeRanges sizes, const FormChooser &forms);

  /// The first probe chooses the definition's forms for all.
  Expected<Probe> at(ArrayRef<int64_t> steps);
  /// The operands' sizes, whether they vary or not.
  Formulas axes() const;
  /// Those, and the parameters.
  Formulas givens() const;

private:
  Prober(CallOp call, ArrayRef<Formulas> operands, const FormChooser &forms)
      : call(call), operands(operands), forms(&forms) {}

  CallOp call;
  ArrayRef<Formulas> operands;
  SmallVector<std::pair<mlir::StringAttr, Formulas>> params;
  const FormChooser *forms;
  Shape choices;
};

} // namespace kb::ranged

#endif // KB_LIB_TRANSFORMS_RANGED_PROBE_H
