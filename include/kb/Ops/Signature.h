// What readers need to know of an operator. This header is free of MLIR.

#ifndef KB_OPS_SIGNATURE_H
#define KB_OPS_SIGNATURE_H

#include "kb/Support/Tensor.h"

#include <vector>

namespace kb {

struct Parameter {
  enum class Kind : uint8_t {
    Tensor,     ///< An operand.
    TensorList, ///< Any number of operands.
    Constant,   ///< An input that decides a shape: its values go in `attrs`.
    Attribute,  ///< An ONNX attribute, or an aten argument that is no tensor.
  };
  std::string name;
  Kind kind = Kind::Tensor;
  bool optional = false;
};

struct Signature {
  /// "onnx.Gemm", or "aten.bmm" with no overload.
  std::string name;
  /// In the order of the ONNX inputs (then attributes), or of the aten schema.
  std::vector<Parameter> parameters;
  std::vector<std::string> results;
  /// Whether the last of `results` stands for any number of them.
  bool variadic = false;

  /// Gives "outputs_0", "outputs_1" and so on for those.
  std::string resultName(size_t place) const {
    if (!variadic || place + 1 < results.size())
      return results[place];
    return results.back() + "_" + std::to_string(place + 1 - results.size());
  }
};

/// The built-in operators by name, then those that were defined so far.
ArrayRef<Signature> allSignatures();

} // namespace kb

#endif // KB_OPS_SIGNATURE_H
