// Finds an operator by its name, however that is spelt.

#ifndef KB_LIB_WORKLOAD_OPERATORS_H
#define KB_LIB_WORKLOAD_OPERATORS_H

#include "kb/Workload/Reader.h"

#include "llvm/ADT/StringMap.h"

namespace kb::reader {

/// Gives "onnx.", "aten." or nothing, and the rest.
std::pair<StringRef, StringRef> splitDomain(StringRef op);
/// "aten.add.Tensor" gives "add.Tensor", and "ai.onnx.Add" gives "Add".
StringRef withoutDomain(StringRef op);

struct OperatorChoice {
  /// If null, `failure` is that of every case that calls it.
  const Signature *signature = nullptr;
  std::string name;
  Failure failure;
  /// Whether it was told from the names of the inputs.
  bool guessed = false;
};

class OperatorIndex {
public:
  explicit OperatorIndex(ArrayRef<Signature> operators);

  ArrayRef<Signature> all() const { return operators; }
  /// In any letter case, with or without the domain; an aten overload that has
  /// no signature of its own takes the operator's. Where a name with no domain
  /// fits several, the exact letters decide; then a user's comes first, then
  /// ONNX.
  const Signature *find(StringRef name) const;
  /// An unknown operator is `Unsupported`, with the nearest known name.
  OperatorChoice choose(StringRef name);
  /// For an aten operator that kb has, but not with the overload in `name`.
  std::string overloadHint(StringRef name) const;

private:
  ArrayRef<Signature> operators;
  /// By the name in lower case, with neither domain nor overload.
  llvm::StringMap<SmallVector<const Signature *, 2>> families;
  llvm::StringMap<std::string> hints;
};

} // namespace kb::reader

#endif // KB_LIB_WORKLOAD_OPERATORS_H
