// Finds the operator that a file means, and gives its parameters their inputs.

#ifndef KB_LIB_WORKLOAD_OPERATORS_H
#define KB_LIB_WORKLOAD_OPERATORS_H

#include "kb/Ops/Signature.h"
#include "kb/Workload/Workload.h"

namespace kb::reader {

/// "aten.add.Tensor" gives "add.Tensor", and "ai.onnx.Add" gives "Add".
StringRef withoutDomain(StringRef op);

/// In any letter case, with or without the domain; an aten overload that has no
/// signature of its own takes the operator's. Where a name with no domain fits
/// several, the exact letters decide; then a user's comes first, then ONNX.
const Signature *findOperator(StringRef name, ArrayRef<Signature> operators);
/// It is `Unsupported`, with the nearest known name.
Failure unknownOperator(StringRef name, ArrayRef<Signature> operators);

/// The names that one case gives its tensors.
struct CaseNames {
  SmallVector<StringRef> inputs;
  SmallVector<StringRef> outputs;
};

struct OperatorChoice {
  /// If null, `failure` is that of every case.
  const Signature *signature = nullptr;
  std::string name;
  Failure failure;
  /// Whether it was told from the names of the inputs.
  bool guessed = false;
};

/// The operator of a case file: `named`, else by `path`, else by `cases`. It is
/// an error if several fit.
Expected<OperatorChoice> chooseOperator(StringRef named, StringRef path,
                                        ArrayRef<CaseNames> cases,
                                        ArrayRef<Signature> operators);

/// What a call gives for one parameter: tensors, a value, or nothing.
struct Binding {
  std::vector<FilledTensor> tensors;
  std::optional<AttrValue> value;
  /// For a list that may hold None: 1 for each tensor, and 0 for each None.
  std::vector<int64_t> present;

  bool empty() const { return tensors.empty() && !value; }
};

/// Gives `workload` its inputs, its fills and its one node. `bindings` has an
/// entry for each parameter, and `attrs` the attributes that are none.
Error buildCall(const Signature &signature, std::vector<Binding> bindings,
                std::map<std::string, AttrValue> attrs, Workload &workload);

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_OPERATORS_H
