// Holds the built-in operators, and binds a call's arguments to parameters.

#include "kb/Ops/Registry.h"
#include "Definition.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace kb;
using namespace kb::ops;
using mlir::Attribute;

static const Registry &builtIns() {
  static const Registry registry = [] {
    Registry all;
    registerCompaction(all);
    registerMatrixProducts(all);
    registerWindows(all);
    return all;
  }();
  return registry;
}

ArrayRef<Signature> kb::allSignatures() {
  static const std::vector<Signature> signatures = [] {
    std::vector<Signature> all;
    for (const auto &[name, definition] : builtIns().definitions)
      all.push_back(definition.signature);
    return all;
  }();
  return signatures;
}

static const Definition *findDefinition(StringRef name) {
  auto found = builtIns().definitions.find(std::string_view(name));
  return found == builtIns().definitions.end() ? nullptr : &found->second;
}

const Signature *kb::findSignature(StringRef name) {
  const Definition *definition = findDefinition(name);
  return definition ? &definition->signature : nullptr;
}

static bool isWhole(Attribute attr) {
  if (auto real = dyn_cast<mlir::FloatAttr>(attr)) {
    double value = real.getValueAsDouble();
    return value == std::trunc(value) && std::abs(value) < 0x1p63;
  }
  auto integer = dyn_cast<mlir::IntegerAttr>(attr);
  return integer && integer.getValue().getBitWidth() <= 64;
}

/// What `attr` should be instead, or null.
static const char *whyMistyped(Attribute attr, Definition::Type type) {
  auto list = dyn_cast<mlir::ArrayAttr>(attr);
  switch (type) {
  case Definition::Type::Tensor:
    return "a tensor";
  case Definition::Type::Integer:
    return isWhole(attr) ? nullptr : "an integer";
  case Definition::Type::Real:
    return isWhole(attr) || isa<mlir::FloatAttr>(attr) ? nullptr : "a number";
  case Definition::Type::Integers:
    return (list ? llvm::all_of(list, isWhole) : isWhole(attr))
               ? nullptr
               : "a list of integers";
  }
  llvm_unreachable("unknown type");
}

static Error checkNames(const Signature &signature,
                        mlir::DictionaryAttr params) {
  SmallVector<StringRef> names;
  for (const Parameter &parameter : signature.parameters)
    names.push_back(parameter.name);
  for (mlir::NamedAttribute param : params)
    if (!llvm::is_contained(names, param.getName().getValue()))
      return invalid("'{0}' is not a parameter of {1}, which has {2}",
                     param.getName().getValue(), signature.name,
                     llvm::join(names, ", "));
  return Error::success();
}

static Expected<Call> bind(const Definition &definition, ValueRange operands,
                           mlir::DictionaryAttr params) {
  KB_TRY(checkNames(definition.signature, params));
  Call call;
  for (auto [parameter, type] :
       llvm::zip_equal(definition.signature.parameters, definition.types)) {
    Attribute attr = params.get(parameter.name);
    if (attr && !isa<mlir::UnitAttr>(attr)) {
      if (const char *wanted = whyMistyped(attr, type))
        return invalid("'{0}' must be {1}", parameter.name, wanted);
      call.attrs[parameter.name] = attr;
    } else if (!attr && type == Definition::Type::Tensor && !operands.empty()) {
      auto tensor = cast<mlir::ShapedType>(operands.front().getType());
      if (!tensor.hasStaticShape() || !dtypeOf(tensor.getElementType()))
        return unsupported(
            "'{0}' must have a static shape and one of kb's element types",
            parameter.name);
      KB_TRY(
          withContext("'" + parameter.name + "'", specOf(tensor).validate()));
      call.tensorArgs[parameter.name] = {operands.front()};
      operands = operands.drop_front();
    } else if (!parameter.optional) {
      return invalid("'{0}' is missing", parameter.name);
    }
  }
  if (!operands.empty())
    return invalid("{0} takes {1} fewer inputs", definition.signature.name,
                   operands.size());
  return call;
}

Expected<Values> kb::expandCall(OpBuilder &builder, Location loc,
                                StringRef name, ValueRange operands,
                                mlir::DictionaryAttr params,
                                ArrayRef<std::optional<DType>> wanted) {
  const Definition *definition = findDefinition(name);
  if (!definition)
    return unsupported("unknown operator '{0}'", name);
  KB_ASSIGN(Call call, bind(*definition, operands,
                            params ? params : builder.getDictionaryAttr({})));
  BuildScope scope(builder, loc);
  KB_ASSIGN(Tensors tensors, definition->body(call));
  if (wanted.size() > tensors.size())
    return invalid("{0} gives {1} outputs, not {2}", name, tensors.size(),
                   wanted.size());
  if (!wanted.empty())
    tensors.resize(wanted.size());
  Values results;
  for (auto [tensor, label] :
       llvm::zip(tensors, definition->signature.results)) {
    auto trimmed = tensor.value.getDefiningOp<TrimOp>();
    Value stored = trimmed ? trimmed.getSource() : tensor.value;
    KB_TRY(withContext("'" + label + "'", specOf(stored.getType()).validate()));
    stored.getDefiningOp()->setAttr(kRoundsAttr, builder.getUnitAttr());
    results.push_back(tensor.value);
  }
  return results;
}
