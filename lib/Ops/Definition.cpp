#include "Definition.h"

#include "llvm/ADT/StringSwitch.h"

using namespace kb;
using namespace kb::ops;
using mlir::ArrayAttr;
using mlir::FloatAttr;
using mlir::IntegerAttr;

Tensor Call::tensor(StringRef name) const {
  auto found = tensorArgs.find(name);
  return found == tensorArgs.end() ? Tensor() : found->second.front();
}

static int64_t integerOf(mlir::Attribute attr) {
  if (auto real = dyn_cast<FloatAttr>(attr))
    return static_cast<int64_t>(real.getValueAsDouble());
  auto integer = cast<IntegerAttr>(attr);
  return integer.getType().isInteger(1) ? integer.getValue().getBoolValue()
                                        : integer.getValue().getSExtValue();
}

int64_t Call::integer(StringRef name, int64_t otherwise) const {
  return has(name) ? integerOf(attrs.lookup(name)) : otherwise;
}

double Call::real(StringRef name, double otherwise) const {
  if (auto real = llvm::dyn_cast_or_null<FloatAttr>(attrs.lookup(name)))
    return real.getValueAsDouble();
  return has(name) ? static_cast<double>(integer(name)) : otherwise;
}

Shape Call::integers(StringRef name, ArrayRef<int64_t> otherwise) const {
  if (!has(name))
    return Shape(otherwise);
  auto list = dyn_cast<ArrayAttr>(attrs.lookup(name));
  return list ? Shape(llvm::map_range(list, integerOf)) : Shape{integer(name)};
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

Expected<Tensor> Call::tensorOfRank(StringRef name, int64_t rank) const {
  Tensor found = tensor(name);
  if (found.rank() != rank)
    return invalid("'{0}' has the shape {1}, must have rank {2}", name,
                   toString(found.shape()), rank);
  return found;
}

void Registry::add(StringRef name, StringRef declaration, Body body) {
  using Type = Definition::Type;
  Definition &definition = definitions[name.str()];
  definition.signature.name = name;
  definition.body = std::move(body);
  auto [parameters, results] = declaration.split("->");
  for (StringRef result : llvm::split(results, ','))
    definition.signature.results.push_back(result.trim().str());
  for (StringRef text : llvm::split(parameters, ',')) {
    text = text.trim();
    Parameter parameter;
    parameter.optional = text.consume_back("?");
    auto [label, type] = text.split(": ");
    parameter.name = label;
    parameter.kind = type.consume_front("const ") ? Parameter::Kind::Constant
                     : type.empty()               ? Parameter::Kind::Tensor
                                                  : Parameter::Kind::Attribute;
    definition.signature.parameters.push_back(parameter);
    definition.types.push_back(llvm::StringSwitch<Type>(type)
                                   .Case("", Type::Tensor)
                                   .Case("int", Type::Integer)
                                   .Case("float", Type::Real)
                                   .Case("ints", Type::Integers));
  }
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
