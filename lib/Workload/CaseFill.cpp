#include "CaseFill.h"

#include "kb/Support/Words.h"

#include <array>
#include <cmath>

using namespace kb;
using namespace kb::reader;

static constexpr std::array<StringRef, 10> kDataKeys = {
    "values",  "value", "start",  "end",      "sinStep",
    "cosStep", "scale", "offset", "nanStart", "nanCount"};

/// The one of `known` that the field names, in any letter case.
static Expected<StringRef> readChoice(Fields &fields, StringRef key,
                                      ArrayRef<StringRef> known) {
  KB_ASSIGN(std::string word, fields.text(key));
  for (StringRef name : known)
    if (sameName(name, word))
      return name;
  return unknownChoice(fields.pathTo(key), word, hint(word, known));
}

static std::string describeRange(DType dtype) {
  if (isFloat(dtype))
    return "a number";
  return "an integer that " + toString(dtype).str() + " holds";
}

/// Appends `value` to `bytes` as an element; false if `dtype` cannot hold it.
static bool appendElement(const Json &value, DType dtype, std::string &bytes) {
  bytes.resize(bytes.size() + byteWidth(dtype));
  char *element = bytes.data() + bytes.size() - byteWidth(dtype);
  if (isFloat(dtype)) {
    std::optional<double> number = asNumber(value);
    if (std::optional<int64_t> whole = asInt64(value); whole && *whole != 0)
      encodeInteger(dtype, *whole, element);
    else if (number)
      encodeElement(dtype, *number, element);
    return number.has_value();
  }
  std::optional<WideInteger> number =
      value.is_boolean() ? WideInteger(value.get<bool>()) : asInteger(value);
  auto [least, greatest] = integerBounds(dtype);
  if (!number || *number < least || *number > greatest)
    return false;
  encodeInteger(dtype == DType::Bool ? DType::U8 : dtype,
                static_cast<int64_t>(*number), element);
  return true;
}

static Expected<const Json *> resolveValues(Fields &data, FileState &file) {
  KB_ASSIGN(const Json *values, data.require("values"));
  if (values->is_object()) {
    KB_ASSIGN(Fields link, data.child("values"));
    KB_ASSIGN(std::string target, link.text("$ref"));
    StringRef name = target;
    values = name.consume_front("#/fixtureArrays/") ? file.fixtures.lookup(name)
                                                    : nullptr;
    if (!values)
      return wrongField(link.pathTo("$ref"), target,
                        "\"#/fixtureArrays/NAME\" with the name of one" +
                            hintAmong(name, file.fixtures));
  }
  if (!values->is_array())
    return wrongField(data.pathTo("values"), *values, "a list");
  return values;
}

static Expected<Fill> readValues(Fields &data, const TensorSpec &spec,
                                 bool cycles, FileState &file) {
  KB_ASSIGN(const Json *values, resolveValues(data, file));
  auto count = static_cast<int64_t>(values->size());
  if (count != spec.numElements() && (!cycles || count == 0))
    return invalid("field {0} has {1} values, but the shape {2} holds {3}",
                   quote(data.pathTo("values")), count, toString(spec.shape),
                   spec.numElements());
  KB_TRY(file.hold(count));
  Fill fill{.kind = Fill::Kind::Values};
  for (int64_t i = 0; i < count; ++i)
    if (!appendElement((*values)[i], spec.dtype, fill.values))
      return wrongField(data.pathTo("values") + "[" + llvm::Twine(i) + "]",
                        (*values)[i], describeRange(spec.dtype));
  return fill;
}

static Expected<Fill> readConstant(Fields &fields, DType dtype, double shift) {
  KB_ASSIGN(const Json *given, fields.require("value"));
  Json value = *given;
  if (std::optional<double> number = asNumber(value); number && shift != 0)
    value = *number + shift;
  Fill fill{.kind = Fill::Kind::Values};
  if (!appendElement(value, dtype, fill.values))
    return wrongField(fields.pathTo("value"), value, describeRange(dtype));
  return fill;
}

static Error readScaleAndOffset(Fields &fields, Fill &fill) {
  KB_ASSIGN(fill.scale, fields.number("scale", 1));
  KB_ASSIGN(fill.offset, fields.number("offset", 0));
  return Error::success();
}

/// Lists the elements of `fill`, with NaN in the stretch that `data` names.
static Expected<Fill> readNanStretch(Fields &data, const TensorSpec &spec,
                                     const Fill &fill, FileState &file) {
  KB_ASSIGN(int64_t first, data.integer("nanStart", 0));
  KB_ASSIGN(int64_t count, data.integer("nanCount"));
  int64_t size = spec.numElements(), width = byteWidth(spec.dtype);
  if (first < 0 || first > size)
    return wrongField(data.pathTo("nanStart"), first, "a place in the tensor");
  if (count < 0 || (count > 0 && !isFloat(spec.dtype)))
    return wrongField(data.pathTo("nanCount"), count,
                      isFloat(spec.dtype) ? "at least 0" : "0 for integers");
  KB_TRY(file.hold(size));
  Fill listed{.kind = Fill::Kind::Values,
              .values = std::string(size * width, '\0')};
  generateFill(fill, spec, 0, size, listed.values.data());
  for (int64_t i = first; i < first + std::min(count, size - first); ++i)
    encodeElement(spec.dtype, NAN, &listed.values[i * width]);
  return listed;
}

Expected<Fill> reader::readData(Fields &tensor, const TensorSpec &spec,
                                FileState &file) {
  KB_ASSIGN(Fields data, tensor.child("data"));
  KB_ASSIGN(
      StringRef kind,
      readChoice(data, "kind",
                 {"values", "cycle", "constant", "linspace", "fillFloat32",
                  "negativeInfinity", "positiveInfinity"}));
  Fill fill;
  if (kind.ends_with("Infinity")) {
    if (!isFloat(spec.dtype))
      return wrongField(data.pathTo("kind"), kind.str(), "a kind for integers");
    fill.kind = Fill::Kind::Values;
    appendElement(kind == "negativeInfinity" ? "-Infinity" : "Infinity",
                  spec.dtype, fill.values);
  } else if (kind == "constant") {
    KB_ASSIGN(fill, readConstant(data, spec.dtype, 0));
  } else if (kind == "linspace") {
    fill.kind = Fill::Kind::Linspace;
    KB_ASSIGN(fill.start, data.number("start"));
    KB_ASSIGN(fill.end, data.number("end"));
  } else if (kind == "fillFloat32") {
    fill.kind = Fill::Kind::Wave;
    KB_ASSIGN(fill.sinStep, data.number("sinStep"));
    KB_ASSIGN(fill.cosStep, data.number("cosStep"));
    KB_TRY(readScaleAndOffset(data, fill));
  } else {
    KB_ASSIGN(fill, readValues(data, spec, kind == "cycle", file));
  }
  data.warnOfOthers(file, kDataKeys);
  if (data.find("nanStart") || data.find("nanCount"))
    return readNanStretch(data, spec, fill, file);
  return fill;
}

static Expected<Fill> readLinearMod(Fields &tensor) {
  Fill fill{.kind = Fill::Kind::LinearMod};
  KB_ASSIGN(fill.modulus, tensor.integer("mod"));
  if (fill.modulus <= 0)
    return wrongField(tensor.pathTo("mod"), fill.modulus, "positive");
  KB_ASSIGN(fill.step, tensor.integer("step", 1));
  KB_ASSIGN(fill.phase, tensor.integer("seed", 0));
  KB_TRY(readScaleAndOffset(tensor, fill));
  return fill;
}

static Expected<Fill> readFloatRange(Fields &tensor, bool shifts) {
  KB_ASSIGN(double min, tensor.number("min", 0));
  KB_ASSIGN(double max, tensor.number("max"));
  KB_ASSIGN(double shift, shifts ? tensor.number("offset", 0) : 0.0);
  if (max < min || !std::isfinite(max - min) || !std::isfinite(min + shift))
    return wrongField(tensor.pathTo("max"), max,
                      "at least 'min', and a finite way from it");
  return Fill{
      .kind = Fill::Kind::Uniform, .offset = min + shift, .scale = max - min};
}

static Expected<Fill> readIntegerRange(Fields &tensor, DType dtype,
                                       bool shifts) {
  KB_ASSIGN(int64_t min, tensor.integer("min", 0));
  KB_ASSIGN(const Json *end, tensor.require("max"));
  KB_ASSIGN(int64_t shift, shifts ? tensor.integer("offset", 0) : int64_t(0));
  std::optional<WideInteger> max = asInteger(*end);
  if (!max || *max <= min)
    return wrongField(tensor.pathTo("max"), *end,
                      "an integer above 'min', as it is excluded");
  DType holder = isFloat(dtype) ? DType::I64 : dtype;
  auto [least, greatest] = integerBounds(holder);
  WideInteger first = WideInteger(min) + shift;
  if (first < least || first > greatest)
    return wrongField(tensor.pathTo("min"), min, describeRange(holder));
  if (*max - 1 + shift > greatest)
    return wrongField(tensor.pathTo("max"), *end,
                      "at most one past " + describeRange(holder));
  auto range = static_cast<uint64_t>(
      std::min<WideInteger>(*max - min, std::numeric_limits<uint64_t>::max()));
  return Fill{.kind = Fill::Kind::Integer,
              .min = static_cast<int64_t>(first),
              .range = range};
}

/// `dist` is "normal", "uniform", "randint" or empty.
static Expected<Fill> readRandom(Fields &tensor, StringRef dist, DType dtype) {
  bool whole = !isFloat(dtype) || dist == "randint";
  if (dist != "normal" && (tensor.find("min") || tensor.find("max")))
    return whole ? readIntegerRange(tensor, dtype, !dist.empty())
                 : readFloatRange(tensor, !dist.empty());
  if (dtype == DType::Bool)
    return Fill{.kind = Fill::Kind::Integer, .range = 2};
  if (dist == "normal" || dist == "uniform") {
    Fill fill{.kind =
                  dist == "normal" ? Fill::Kind::Normal : Fill::Kind::Uniform};
    KB_TRY(readScaleAndOffset(tensor, fill));
    // Only false has a known meaning, which is none.
    if (const Json *sign = tensor.find("signed"); sign && *sign != false)
      return unsupported("field {0} is {1}, but kb knows only false; give "
                         "'min' and 'max' instead",
                         quote(tensor.pathTo("signed")), show(*sign));
    return fill;
  }
  if (whole)
    return Fill{.kind = Fill::Kind::Integer, .range = 100};
  return Fill{.kind = Fill::Kind::Uniform, .offset = -1, .scale = 2};
}

Expected<Fill> reader::readDist(Fields &tensor, DType dtype, unsigned place) {
  StringRef dist;
  if (tensor.find("dist")) {
    KB_ASSIGN(dist, readChoice(tensor, "dist",
                               {"normal", "uniform", "randint", "linearMod",
                                "constant", "empty"}));
  }
  if (dist == "linearMod")
    return readLinearMod(tensor);
  if (dist == "empty")
    return Fill{.kind = Fill::Kind::Values,
                .values = std::string(byteWidth(dtype), '\0')};
  if (dist == "constant") {
    KB_ASSIGN(double shift, tensor.number("offset", 0));
    return readConstant(tensor, dtype, shift);
  }
  KB_ASSIGN(Fill fill, readRandom(tensor, dist, dtype));
  KB_ASSIGN(int64_t seed, tensor.integer("seed", 0));
  fill.seed = streamSeed(seed, place);
  return fill;
}
