#include "CaseTensor.h"

#include "CaseFill.h"
#include "kb/Support/Words.h"

#include <array>

using namespace kb;
using namespace kb::reader;

static constexpr std::array<StringRef, 11> kTensorKeys = {
    "strides", "offset", "seed",  "scale", "signed", "min",
    "max",     "mod",    "value", "step",  "values"};

static Expected<DType> readDType(Fields &tensor) {
  KB_ASSIGN(std::string word, tensor.text("dtype"));
  if (std::optional<DType> dtype = parseDType(word))
    return *dtype;
  return unknownChoice(tensor.pathTo("dtype"), word, dtypeHint(word));
}

/// `TensorSpec::validate` begins with a key in quotes; this adds its path.
static Error validateIn(const TensorSpec &spec, const Fields &tensor) {
  Error error = spec.validate();
  if (!error)
    return Error::success();
  return invalid("field '{0}{1}", excerpt(tensor.pathTo("")),
                 StringRef(takeFailure(std::move(error)).message).ltrim('\''));
}

static Expected<TensorSpec> readDenseSpec(Fields &tensor) {
  KB_ASSIGN(DType dtype, readDType(tensor));
  KB_ASSIGN(Shape shape, tensor.integers("shape"));
  TensorSpec spec = TensorSpec::rowMajor(dtype, shape);
  KB_TRY(validateIn(spec, tensor));
  return spec;
}

Expected<FilledTensor> reader::readInput(Fields tensor, unsigned place,
                                         FileState &file) {
  KB_ASSIGN(TensorSpec spec, readDenseSpec(tensor));
  if (tensor.find("strides")) {
    KB_ASSIGN(spec.strides, tensor.integers("strides"));
  }
  bool hasData = tensor.find("data") != nullptr;
  // Beside `dist`, `offset` shifts the values and not the address.
  if (!tensor.find("dist")) {
    KB_ASSIGN(spec.offset, tensor.integer("offset", 0));
  } else if (hasData) {
    return invalid("field {0} stands beside 'data': give one of them",
                   quote(tensor.pathTo("dist")));
  }
  KB_TRY(validateIn(spec, tensor));
  KB_ASSIGN(Fill fill, hasData ? readData(tensor, spec, file)
                               : readDist(tensor, spec.dtype, place));
  tensor.ignore({"provenance"});
  tensor.warnOfOthers(file, kTensorKeys);
  return FilledTensor{std::move(spec), std::move(fill)};
}

static Error readTolerance(Fields &fields, StringRef key,
                           std::optional<double> &tolerance) {
  if (!fields.find(key))
    return Error::success();
  KB_ASSIGN(double value, fields.number(key));
  if (value < 0)
    return wrongField(fields.pathTo(key), value, "0 or more");
  tolerance = value;
  return Error::success();
}

Error reader::readTolerances(Fields &fields, DeclaredOutput &output) {
  // A NaN matches an expected NaN, and nothing else, whatever this key says.
  fields.ignore({"allowNaN"});
  KB_TRY(readTolerance(fields, "tolerance", output.absoluteTolerance));
  return readTolerance(fields, "relTolerance", output.relativeTolerance);
}

Expected<DeclaredOutput>
reader::readOutput(Fields tensor, DeclaredOutput output, FileState &file) {
  KB_ASSIGN(TensorSpec spec, readDenseSpec(tensor));
  output.dtype = spec.dtype;
  output.shape = spec.shape;
  if (tensor.find("data")) {
    KB_ASSIGN(output.expected, readData(tensor, spec, file));
  }
  KB_TRY(readTolerances(tensor, output));
  tensor.ignore({"dist", "provenance"});
  tensor.warnOfOthers(file, kTensorKeys);
  return output;
}
