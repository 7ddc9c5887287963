#include "Binding.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;
using namespace kb::reader;

Error reader::buildCall(const Signature &signature,
                        std::vector<Binding> bindings,
                        std::map<std::string, AttrValue> attrs,
                        Workload &workload) {
  Node node{.op = signature.name, .attrs = std::move(attrs)};
  // Operands go by position, so a tensor left out before another must say so.
  SmallVector<StringRef> skipped;
  for (auto [index, parameter, binding] :
       llvm::enumerate(signature.parameters, bindings)) {
    bool isList = parameter.kind == Parameter::Kind::TensorList;
    if (binding.value) {
      node.attrs[parameter.name] = std::move(*binding.value);
    } else if (binding.tensors.empty()) {
      if (!parameter.optional && parameter.kind != Parameter::Kind::Attribute)
        return invalid("the input {0} of {1} is missing", quote(parameter.name),
                       signature.name);
      if (isList || parameter.kind == Parameter::Kind::Tensor)
        skipped.push_back(parameter.name);
    } else if (isList) {
      binding.present.resize(
          std::max(binding.present.size(), binding.tensors.size()), 1);
      // A list takes all operands that are left, unless a value gives its form.
      if (binding.present.size() > binding.tensors.size() ||
          llvm::any_of(llvm::drop_begin(bindings, index + 1),
                       [](const Binding &b) { return !b.tensors.empty(); }))
        node.attrs[parameter.name] = binding.present;
    }
    for (auto [place, tensor] : llvm::enumerate(binding.tensors)) {
      for (StringRef name : std::exchange(skipped, {}))
        node.attrs[name.str()] = std::monostate();
      node.operands.push_back(workload.fills.size());
      workload.graph.inputs.push_back(
          {parameter.name + (isList ? "_" + std::to_string(place) : ""),
           std::move(tensor.spec)});
      workload.fills.push_back(std::move(tensor.fill));
    }
  }
  workload.graph.nodes.push_back(std::move(node));
  return Error::success();
}
