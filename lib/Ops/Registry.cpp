// Holds the built-in operators, and binds a call's arguments to parameters.

#include "kb/Ops/Registry.h"
#include "Definition.h"
#include "Random.h"
#include "kb/Support/Limits.h"
#include "kb/Support/Words.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <list>
#include <mutex>

using namespace kb;
using namespace kb::ops;
using mlir::Attribute;

static const Registry &builtIns() {
  static const Registry registry = [] {
    Registry all;
    registerActivations(all);
    registerArithmetic(all);
    registerCasts(all);
    registerConvolutions(all);
    registerCreation(all);
    registerLogic(all);
    registerCompaction(all);
    registerMatrixProducts(all);
    registerFolding(all);
    registerGathers(all);
    registerGrids(all);
    registerPadding(all);
    registerPositions(all);
    registerResize(all);
    registerScatters(all);
    registerSlices(all);
    registerUpsampling(all);
    registerViews(all);
    registerAttention(all);
    registerEinsum(all);
    registerLosses(all);
    registerNormGradients(all);
    registerNorms(all);
    registerPooling(all);
    registerRandom(all);
    registerRanking(all);
    registerReductions(all);
    registerSoftmax(all);
    registerWindows(all);
    return all;
  }();
  return registry;
}

namespace {
/// Nothing is ever removed or moved, so what was handed out stays valid.
struct Extensions {
  std::mutex mutex;
  Registry registry;
  /// The last is current; an empty one is still to be filled.
  std::list<std::vector<Signature>> signatures{1};
};
} // namespace

static Extensions &extensions() {
  static Extensions state;
  return state;
}

void ops::extendRegistry(Registry added) {
  std::scoped_lock lock(extensions().mutex);
  extensions().registry.definitions.merge(added.definitions);
  extensions().signatures.emplace_back();
}

// The names that begin with "kb." are the compiler's own.
ArrayRef<Signature> kb::allSignatures() {
  std::scoped_lock lock(extensions().mutex);
  std::vector<Signature> &all = extensions().signatures.back();
  if (!all.empty())
    return all;
  for (const Registry *registry :
       {&builtIns(), &std::as_const(extensions().registry)})
    for (const auto &[name, definition] : registry->definitions)
      if (!name.starts_with("kb."))
        all.push_back(definition.signature);
  return all;
}

static const Definition *findIn(const Registry &registry, StringRef name) {
  auto found = registry.definitions.find(std::string_view(name));
  return found == registry.definitions.end() ? nullptr : &found->second;
}

static const Definition *findDefinition(StringRef name) {
  if (const Definition *definition = findIn(builtIns(), name))
    return definition;
  std::scoped_lock lock(extensions().mutex);
  return findIn(extensions().registry, name);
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

static bool isNumber(Attribute attr) {
  return isWhole(attr) || isa<mlir::FloatAttr>(attr);
}

/// What `attr` should be instead, or null. One value and a list of one stand
/// for each other.
static const char *whyMistyped(Attribute attr, Definition::Type type) {
  using Type = Definition::Type;
  auto list = dyn_cast<mlir::ArrayAttr>(attr);
  ArrayRef<Attribute> items = list ? list.getValue() : ArrayRef(attr);
  Attribute one = items.size() == 1 ? items[0] : attr;
  switch (type) {
  case Type::Tensor:
    return "a tensor";
  case Type::TensorList:
    return list && llvm::all_of(list, isWhole) ? nullptr : "a list of tensors";
  case Type::Any:
    return isNumber(one) ? nullptr : "a tensor or a number";
  case Type::Integer:
    return isWhole(one) ? nullptr : "an integer";
  case Type::Real:
    return isNumber(one) ? nullptr : "a number";
  case Type::Integers:
    return llvm::all_of(items, isWhole) ? nullptr : "a list of integers";
  case Type::Reals:
    return llvm::all_of(items, isNumber) ? nullptr : "a list of numbers";
  case Type::String:
    return isa<mlir::StringAttr>(attr) ? nullptr : "a string";
  case Type::DType:
    return isa<mlir::StringAttr>(attr) || isWhole(attr) ? nullptr
                                                        : "an element type";
  case Type::Ignored:
    return nullptr;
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
      return invalid("'{0}' is not a parameter of {1}, which has {2}{3}",
                     param.getName().getValue(), signature.name,
                     llvm::join(names, ", "),
                     hint(param.getName().getValue(), names));
  return Error::success();
}

static Expected<Tensor> takeOperand(StringRef name, ValueRange &operands) {
  if (operands.empty())
    return invalid("'{0}' is missing", name);
  Value operand = operands.front();
  auto tensor = cast<mlir::ShapedType>(operand.getType());
  if (!tensor.hasStaticShape() || !dtypeOf(tensor.getElementType()))
    return unsupported(
        "'{0}' must have a static shape and one of kb's element types", name);
  KB_TRY(withContext("'" + name + "'", specOf(tensor).validate()));
  operands = operands.drop_front();
  return Tensor(operand);
}

/// Takes an operand for each entry of `present` that is not 0.
static Error takeOperands(Call &call, StringRef name, ArrayRef<int64_t> present,
                          ValueRange &operands) {
  Tensors &tensors = call.tensorArgs[name];
  tensors.resize(present.size());
  for (auto [tensor, isPresent] : llvm::zip_equal(tensors, present))
    if (isPresent) {
      KB_ASSIGN(tensor, takeOperand(name, operands));
    }
  return Error::success();
}

static Expected<Call> bind(const Definition &definition, ValueRange operands,
                           mlir::DictionaryAttr params) {
  using Type = Definition::Type;
  KB_TRY(checkNames(definition.signature, params));
  Call call;
  for (auto [parameter, type] :
       llvm::zip_equal(definition.signature.parameters, definition.types)) {
    StringRef name = parameter.name;
    Attribute attr = params.get(name);
    bool isGiven = attr && !isa<mlir::UnitAttr>(attr);
    if (isGiven) {
      if (const char *wanted = whyMistyped(attr, type))
        return invalid("'{0}' must be {1}", name, wanted);
      call.attrs[name] = attr;
    }
    bool takesOperands =
        !attr && !operands.empty() &&
        (type == Type::Tensor || type == Type::Any || type == Type::TensorList);
    if (isGiven && type == Type::TensorList) {
      KB_TRY(takeOperands(call, name, call.integers(name), operands));
    } else if (isGiven && type == Type::Any) {
      Scalar number = call.scalar(name);
      call.tensorArgs[name] = {
          full({}, number.integer ? DType::I64 : DType::F64, number)};
    } else if (takesOperands) {
      size_t count = type == Type::TensorList ? operands.size() : 1;
      KB_TRY(takeOperands(call, name, Shape(count, 1), operands));
    } else if (!isGiven && !parameter.optional) {
      return invalid("'{0}' is missing", name);
    }
  }
  if (!operands.empty())
    return invalid("{0} takes {1} fewer inputs", definition.signature.name,
                   operands.size());
  return call;
}

static Error unknownOperator(StringRef name) {
  SmallVector<StringRef> known;
  for (const Signature &signature : allSignatures())
    known.push_back(signature.name);
  return unsupported("unknown operator {0}{1}", quote(name),
                     qualifiedHint(name, known));
}

Expected<Values> kb::expandDefinition(OpBuilder &builder, Location loc,
                                      StringRef name, ValueRange operands,
                                      mlir::DictionaryAttr params,
                                      ArrayRef<std::optional<DType>> wanted) {
  const Definition *definition = findDefinition(name);
  if (!definition)
    return unknownOperator(name);
  if (operands.size() > kMaxOperands)
    return invalid("{0} has {1} inputs, must have at most {2}", name,
                   operands.size(), kMaxOperands);
  builder.getContext()->getOrLoadDialect<mlir::math::MathDialect>();
  BuildScope scope(builder, loc);
  KB_ASSIGN(Call call, bind(*definition, operands,
                            params ? params : builder.getDictionaryAttr({})));
  call.signature = &definition->signature;
  call.wanted = wanted;
  KB_ASSIGN(Tensors tensors, definition->body(call));
  if (wanted.size() > tensors.size())
    return invalid("{0} gives {1} outputs, not {2}", name, tensors.size(),
                   wanted.size());
  if (!wanted.empty())
    tensors.resize(wanted.size());
  // Each result is a tensor of its own, in row-major order.
  llvm::DenseSet<Value> taken(operands.begin(), operands.end());
  Values results;
  for (auto [place, tensor] : llvm::enumerate(tensors)) {
    if (!taken.insert(tensor.value).second)
      tensor = map(tensor.shape(), tensor.dtype(), tensor);
    auto trimmed = tensor.value.getDefiningOp<TrimOp>();
    Value stored = trimmed ? trimmed.getSource() : tensor.value;
    KB_TRY(withContext("'" + definition->signature.resultName(place) + "'",
                       specOf(stored.getType()).validate()));
    stored.getDefiningOp()->setAttr(kRoundsAttr, builder.getUnitAttr());
    results.push_back(tensor.value);
  }
  return results;
}
