#include "CaseValue.h"

#include "kb/Support/Words.h"

#include <cmath>

using namespace kb;
using namespace kb::reader;

/// Takes 2.0 for 2, but -0.0 stays a float.
static std::optional<int64_t> asIntegerAttr(const Json &value) {
  if (value.is_boolean())
    return value.get<bool>() ? 1 : 0;
  if (!value.is_number() ||
      (value.is_number_float() && value.get<double>() == 0 &&
       std::signbit(value.get<double>())))
    return std::nullopt;
  return asInt64(value);
}

Expected<AttrValue> reader::readAttr(const Json &value,
                                     const std::string &path) {
  if (value.is_null())
    return AttrValue();
  if (std::optional<int64_t> integer = asIntegerAttr(value))
    return AttrValue(*integer);
  if (value.is_string())
    if (std::optional<int64_t> integer = asInt64(value))
      return AttrValue(*integer);
  if (std::optional<double> number = asNumber(value))
    return AttrValue(*number);
  if (value.is_string())
    return AttrValue(value.get<std::string>());
  if (value.is_array()) {
    std::vector<int64_t> integers;
    std::vector<double> numbers;
    for (const Json &item : value) {
      if (auto integer = item.is_string() ? asInt64(item) : asIntegerAttr(item))
        integers.push_back(*integer);
      if (std::optional<double> number = asNumber(item))
        numbers.push_back(*number);
    }
    if (integers.size() == value.size())
      return AttrValue(std::move(integers));
    if (numbers.size() == value.size())
      return AttrValue(std::move(numbers));
  }
  return wrongField(path, value, "a number, a string or a list of numbers");
}

template <typename Decode>
static AttrValue decodeAll(const TensorSpec &spec, StringRef bytes,
                           Decode decode) {
  std::vector<decltype(decode(spec.dtype, nullptr))> values;
  for (size_t at = 0; at < bytes.size(); at += byteWidth(spec.dtype))
    values.push_back(decode(spec.dtype, bytes.data() + at));
  if (spec.shape.empty())
    return values.front();
  return values;
}

Expected<AttrValue> reader::toConstant(const FilledTensor &tensor,
                                       const std::string &path,
                                       FileState &file) {
  const auto &[spec, fill] = tensor;
  int64_t count = spec.numElements();
  if (fill.isRandom() && count > 0)
    return invalid("field {0} decides a shape, so its fill must not be random",
                   quote(path));
  if (count > kMaxConstantElements || spec.shape.size() > 1)
    return invalid("field {0} is {1}, must have at most one axis and {2} "
                   "elements",
                   quote(path + ".shape"), toString(spec.shape),
                   kMaxConstantElements);
  KB_TRY(file.hold(count));
  std::string bytes(count * byteWidth(spec.dtype), '\0');
  if (count > 0)
    generateFill(fill, spec, 0, count, bytes.data());
  return isFloat(spec.dtype) ? decodeAll(spec, bytes, decodeElement)
                             : decodeAll(spec, bytes, decodeInteger);
}

Expected<AttrValue> reader::readArgument(const Parameter &parameter,
                                         const Json &value,
                                         const std::string &path) {
  // As an operand, 1.0 promotes integers where 1 does not.
  if (parameter.kind == Parameter::Kind::Tensor && value.is_number_float())
    return AttrValue(value.get<double>());
  return readAttr(value, path);
}
