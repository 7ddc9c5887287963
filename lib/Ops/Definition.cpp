// Reads and checks a call's arguments, and declares operators.

#include "Definition.h"

#include "kb/Support/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

#include <cfloat>
#include <cmath>

using namespace kb;
using namespace kb::ops;
using mlir::ArrayAttr;
using mlir::FloatAttr;
using mlir::IntegerAttr;

Tensor Call::tensor(StringRef name) const {
  auto found = tensorArgs.find(name);
  return found == tensorArgs.end() || found->second.empty()
             ? Tensor()
             : found->second.front();
}

Tensors Call::tensors(StringRef name) const { return tensorArgs.lookup(name); }

/// A constant input often holds its one value in a list.
static mlir::Attribute single(mlir::Attribute attr) {
  auto list = dyn_cast<ArrayAttr>(attr);
  return list && list.size() == 1 ? list[0] : attr;
}

static int64_t integerOf(mlir::Attribute attr) {
  attr = single(attr);
  if (auto real = dyn_cast<FloatAttr>(attr))
    return static_cast<int64_t>(real.getValueAsDouble());
  auto integer = cast<IntegerAttr>(attr);
  Type type = integer.getType();
  return type.isInteger(1) || type.isUnsignedInteger()
             ? static_cast<int64_t>(integer.getValue().getZExtValue())
             : integer.getValue().getSExtValue();
}

static Scalar scalarOf(mlir::Attribute attr) {
  if (auto real = dyn_cast<FloatAttr>(single(attr)))
    return real.getValueAsDouble();
  return integerOf(attr);
}

int64_t Call::integer(StringRef name, int64_t otherwise) const {
  return has(name) ? integerOf(attrs.lookup(name)) : otherwise;
}

Scalar Call::scalar(StringRef name, Scalar otherwise) const {
  return isNumber(name) ? scalarOf(attrs.lookup(name)) : otherwise;
}

double Call::real(StringRef name, double otherwise) const {
  return scalar(name, otherwise).real;
}

Shape Call::integers(StringRef name, ArrayRef<int64_t> otherwise) const {
  if (!has(name))
    return Shape(otherwise);
  auto list = dyn_cast<ArrayAttr>(attrs.lookup(name));
  return list ? Shape(llvm::map_range(list, integerOf)) : Shape{integer(name)};
}

SmallVector<double> Call::reals(StringRef name,
                                ArrayRef<double> otherwise) const {
  if (!has(name))
    return SmallVector<double>(otherwise);
  auto list = dyn_cast<ArrayAttr>(attrs.lookup(name));
  if (!list)
    return {real(name)};
  return SmallVector<double>(llvm::map_range(
      list, [](mlir::Attribute item) { return scalarOf(item).real; }));
}

StringRef Call::string(StringRef name, StringRef otherwise) const {
  auto text = llvm::dyn_cast_or_null<mlir::StringAttr>(attrs.lookup(name));
  return text ? text.getValue() : otherwise;
}

Val Call::element(StringRef name, DType dtype, Scalar otherwise) const {
  if (isNumber(name) || !has(name))
    return constant(scalar(name, otherwise), dtype);
  Tensor found = tensor(name);
  return found(IdxList(found.rank(), Idx(0))).to(dtype);
}

Expected<DType> Call::dtype(StringRef name, DType otherwise) const {
  if (!has(name))
    return otherwise;
  if (isa<mlir::StringAttr>(attrs.lookup(name))) {
    if (std::optional<DType> named = parseDType(string(name)))
      return *named;
    return unsupported("'{0}' names no element type that kb has", name);
  }
  static const std::map<int64_t, DType> numbered = {
      {1, DType::F32},   {2, DType::U8},    {3, DType::I8},   {4, DType::U16},
      {5, DType::I16},   {6, DType::I32},   {7, DType::I64},  {9, DType::Bool},
      {10, DType::F16},  {11, DType::F64},  {12, DType::U32}, {13, DType::U64},
      {16, DType::BF16}, {17, DType::E4M3}, {19, DType::E5M2}};
  auto found = numbered.find(integer(name));
  if (found != numbered.end())
    return found->second;
  return unsupported("'{0}' is {1}, which is no element type that kb has", name,
                     integer(name));
}

Expected<StringRef> Call::choice(StringRef name,
                                 ArrayRef<StringRef> choices) const {
  StringRef value = string(name, choices.front());
  if (llvm::is_contained(choices, value))
    return value;
  return invalid("'{0}' is {1}, must be one of {2}{3}", name, quote(value),
                 llvm::join(choices, ", "), hint(value, choices));
}

Expected<Shape> Call::axes(StringRef name, int64_t rank) const {
  Shape found;
  for (int64_t value : integers(name)) {
    if (value < -rank || value >= rank)
      return invalid("'{0}' holds {1}, must have entries in [{2}, {3})", name,
                     value, -rank, rank);
    int64_t axis = value < 0 ? value + rank : value;
    if (llvm::is_contained(found, axis))
      return invalid("'{0}' names the axis {1} twice", name, axis);
    found.push_back(axis);
  }
  return found;
}

Expected<int64_t> Call::axis(StringRef name, int64_t rank,
                             int64_t otherwise) const {
  int64_t value = integer(name, otherwise);
  if (value < -rank || value >= rank)
    return invalid("'{0}' is {1}, must be in [{2}, {3})", name, value, -rank,
                   rank);
  return value < 0 ? value + rank : value;
}

Expected<Shape> Call::sizes(StringRef name, size_t count, int64_t least,
                            int64_t otherwise) const {
  Shape values = integers(name, Shape(count, otherwise));
  if (values.size() != count)
    return invalid("'{0}' is {1}, must have {2} entries", name,
                   toString(values), count);
  // The bound keeps a product of two of them inside 64 bits.
  if (llvm::any_of(values, [&](int64_t value) {
        return value < least || value > INT32_MAX;
      }))
    return invalid("'{0}' is {1}, must have entries in [{2}, 2^31)", name,
                   toString(values), least);
  return values;
}

Expected<Shape> Call::perAxis(StringRef name, int64_t least,
                              ArrayRef<int64_t> otherwise) const {
  size_t given = integers(name).size();
  if (given == 0)
    return Shape(otherwise);
  KB_ASSIGN(Shape values,
            sizes(name, given == 1 ? 1 : otherwise.size(), least));
  values.resize(otherwise.size(), values[0]);
  return values;
}

Expected<Tensor> Call::tensorOfRank(StringRef name, int64_t rank) const {
  Tensor found = tensor(name);
  if (found.rank() != rank)
    return invalid("'{0}' has the shape {1}, must have rank {2}", name,
                   toString(found.shape()), rank);
  return found;
}

Error Call::requireFloat(StringRef name) const {
  Tensor found = tensor(name);
  if (!found || isNumber(name) || isFloat(found.dtype()))
    return Error::success();
  return invalid("'{0}' is {1}, must be a float", name,
                 toString(found.dtype()));
}

Error Call::requireInteger(StringRef name) const {
  Tensor found = tensor(name);
  if (!found || isNumber(name) ||
      (!isFloat(found.dtype()) && found.dtype() != DType::Bool))
    return Error::success();
  return invalid("'{0}' is {1}, must be an integer", name,
                 toString(found.dtype()));
}

Error Call::requireSingle(StringRef name) const {
  Tensor found = tensor(name);
  if (!found || found.numElements() == 1)
    return Error::success();
  return invalid("'{0}' has the shape {1}, must have one element", name,
                 toString(found.shape()));
}

Error Call::requireShape(StringRef name, ArrayRef<int64_t> shape) const {
  Tensor found = tensor(name);
  if (!found || isNumber(name) || found.shape() == shape)
    return Error::success();
  return invalid("'{0}' has the shape {1}, must have {2}", name,
                 toString(found.shape()), toString(shape));
}

Error Call::requireType(StringRef name, DType dtype) const {
  Tensor found = tensor(name);
  if (!found || isNumber(name) || found.dtype() == dtype)
    return Error::success();
  return invalid("'{0}' is {1}, must be {2}", name, toString(found.dtype()),
                 toString(dtype));
}

Error Call::requireFits(StringRef name, DType dtype) const {
  Scalar number = scalar(name);
  double value = number.real;
  bool fits = dtype == DType::Bool || dtype == DType::F64;
  if (isFloat(dtype)) {
    double greatest =
        llvm::APFloat::getLargest(
            cast<mlir::FloatType>(typeOf(dtype)).getFloatSemantics())
            .convertToDouble();
    fits |= !std::isfinite(value) || std::abs(value) <= greatest;
  } else {
    bool isSigned = isSignedInteger(dtype);
    double end = std::ldexp(1.0, 8 * byteWidth(dtype) - isSigned);
    double least = isSigned ? -end : number.integer ? 1 - end : 0;
    fits |= value >= least && value <= end - 1;
  }
  if (fits)
    return Error::success();
  return invalid("'{0}' is {1}, which {2} cannot hold", name,
                 number.integer ? std::to_string(*number.integer)
                                : llvm::formatv("{0:E}", value).str(),
                 toString(dtype));
}

DType Call::indexType(size_t result) const {
  DType dtype =
      result < wanted.size() ? wanted[result].value_or(DType::I64) : DType::I64;
  return dtype == DType::I32 || dtype == DType::U32 ? dtype : DType::I64;
}

void Registry::add(StringRef name, StringRef declaration, Body body) {
  using Type = Definition::Type;
  Definition &definition = definitions[name.str()] = {};
  definition.signature.name = name;
  definition.body = std::move(body);
  definition.signature.variadic = declaration.consume_back("...");
  auto [parameters, results] = declaration.split("->");
  for (StringRef result : llvm::split(results, ','))
    definition.signature.results.push_back(result.trim().str());
  for (StringRef text : llvm::split(parameters, ',')) {
    text = text.trim();
    bool isOptional = text.consume_back("?");
    auto [label, word] = text.split(": ");
    bool isConstant = word.consume_front("const ");
    Type type = llvm::StringSwitch<Type>(word)
                    .Case("", Type::Tensor)
                    .Case("tensors", Type::TensorList)
                    .Case("any", Type::Any)
                    .Case("int", Type::Integer)
                    .Case("float", Type::Real)
                    .Case("ints", Type::Integers)
                    .Case("floats", Type::Reals)
                    .Case("string", Type::String)
                    .Case("dtype", Type::DType)
                    .Case("ignored", Type::Ignored);
    using Kind = Parameter::Kind;
    Kind kind = isConstant                                  ? Kind::Constant
                : type == Type::TensorList                  ? Kind::TensorList
                : type == Type::Tensor || type == Type::Any ? Kind::Tensor
                                                            : Kind::Attribute;
    definition.signature.parameters.push_back(
        {label.str(), kind, isOptional || type == Type::Ignored});
    definition.types.push_back(type);
  }
}

void Registry::alias(StringRef name, StringRef original) {
  Definition copy = definitions.at(original.str());
  copy.signature.name = name;
  definitions[name.str()] = std::move(copy);
}

void Registry::addInPlace(StringRef original) {
  // "aten.div.Tensor_mode" has the twin "aten.div_.Tensor_mode".
  std::string name = original.str();
  name.insert(std::min(name.find('.', name.find('.') + 1), name.size()), "_");
  alias(name, original);
  Definition &twin = definitions[name];
  twin.body = [body = twin.body, first = twin.signature.parameters[0].name](
                  const Call &call) -> Expected<Tensors> {
    KB_ASSIGN(Tensors results, body(call));
    Tensor self = call.tensor(first);
    DType dtype = results[0].dtype();
    if (results[0].shape() != self.shape())
      return invalid("'{0}' has the shape {1}, must have the result's {2}",
                     first, toString(self.shape()),
                     toString(results[0].shape()));
    if ((isFloat(dtype) && !isFloat(self.dtype())) ||
        (dtype != DType::Bool && self.dtype() == DType::Bool))
      return invalid("'{0}' is {1}, which cannot hold a result of {2}", first,
                     toString(self.dtype()), toString(dtype));
    results[0] = convert(results[0], self.dtype());
    return results;
  };
}

Error ops::checkShape(StringRef name, ArrayRef<int64_t> shape) {
  return withContext("'" + name + "'",
                     TensorSpec::rowMajor(DType::U8, shape).validate());
}

std::optional<Shape> ops::broadcastShapes(ArrayRef<int64_t> a,
                                          ArrayRef<int64_t> b) {
  if (a.size() < b.size())
    std::swap(a, b);
  Shape result(a);
  for (auto [size, other] :
       llvm::zip(llvm::reverse(result), llvm::reverse(b))) {
    if (size != other && size != 1 && other != 1)
      return std::nullopt;
    size = size == 1 ? other : size;
  }
  return result;
}
