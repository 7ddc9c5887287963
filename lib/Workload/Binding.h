// Gives the parameters of an operator their inputs.

#ifndef KB_LIB_WORKLOAD_BINDING_H
#define KB_LIB_WORKLOAD_BINDING_H

#include "kb/Ops/Signature.h"
#include "kb/Workload/Workload.h"

namespace kb::reader {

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

#endif // KB_LIB_WORKLOAD_BINDING_H
