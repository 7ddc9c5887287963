#include "kb/Workload/FillJson.h"

#include "CaseTensor.h"

#include <cmath>

using namespace kb;
using namespace kb::reader;

/// In the order of `Fill::Kind`.
static constexpr std::array<StringRef, 7> kKinds = {
    "uniform", "normal", "integer", "values", "linear_mod", "linspace", "wave"};

/// Calls `visit(key, field)` for each number that the fill's kind has.
static void forEachNumber(Fill &fill, auto visit) {
  if (fill.kind == Fill::Kind::Values)
    return;
  if (fill.kind == Fill::Kind::Linspace) {
    visit("start", fill.start);
    return visit("end", fill.end);
  }
  if (fill.isRandom())
    visit("seed", fill.seed);
  if (fill.kind == Fill::Kind::Integer) {
    visit("min", fill.min);
    return visit("range", fill.range);
  }
  if (fill.kind == Fill::Kind::LinearMod) {
    visit("modulus", fill.modulus);
    visit("step", fill.step);
    visit("phase", fill.phase);
  } else if (fill.kind == Fill::Kind::Wave) {
    visit("sin_step", fill.sinStep);
    visit("cos_step", fill.cosStep);
  }
  visit("offset", fill.offset);
  visit("scale", fill.scale);
}

Json kb::numberToJson(double value) {
  if (std::isfinite(value))
    return value;
  if (std::isnan(value))
    return "NaN";
  return value > 0 ? "Infinity" : "-Infinity";
}

Json kb::fillToJson(Fill fill, DType dtype) {
  Json json = {{"kind", kKinds[static_cast<size_t>(fill.kind)].str()}};
  forEachNumber(fill, [&](const char *key, auto field) { json[key] = field; });
  if (fill.kind != Fill::Kind::Values)
    return json;
  Json &values = json["values"] = Json::array();
  for (size_t at = 0; at < fill.values.size(); at += byteWidth(dtype)) {
    const char *element = &fill.values[at];
    if (isFloat(dtype))
      values.push_back(numberToJson(decodeElement(dtype, element)));
    else if (dtype == DType::U64)
      values.push_back(static_cast<uint64_t>(decodeInteger(dtype, element)));
    else
      values.push_back(decodeInteger(dtype, element));
  }
  return json;
}

Expected<FilledTensor> kb::parseFilledTensor(StringRef json) {
  KB_ASSIGN(Document document, parseJson(json, 0));
  KB_ASSIGN(Fields tensor, Fields::of(document.root, ""));
  KB_ASSIGN(Fields fields, tensor.child("fill"));
  KB_ASSIGN(std::string kind, fields.text("kind"));
  if (!llvm::is_contained(kKinds, kind))
    return unknownChoice("fill.kind", kind, "");
  // The layout, and listed values, are read as a case file's are.
  FileState file;
  Json asCase = document.root;
  if (const Json *values = fields.find("values"); kind == "values")
    asCase["data"] = {{"kind", "cycle"}, {"values", values ? *values : Json()}};
  KB_ASSIGN(tensor, Fields::of(asCase, ""));
  KB_ASSIGN(FilledTensor input, readInput(tensor, 0, file));

  Fill &fill = input.fill;
  fill.kind =
      static_cast<Fill::Kind>(llvm::find(kKinds, kind) - kKinds.begin());
  const char *wrong = nullptr;
  forEachNumber(fill, [&]<typename T>(const char *key, T &field) {
    const Json *value = fields.find(key);
    if (value && value->is_number())
      field = value->get<T>();
    else
      wrong = key;
  });
  if (wrong)
    return invalid("field 'fill.{0}' must be a number", wrong);
  if (fill.modulus <= 0)
    return wrongField("fill.modulus", fill.modulus, "positive");
  return input;
}
