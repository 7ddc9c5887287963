// How a built-in operator is declared, and what its definition is handed.

#ifndef KB_LIB_OPS_DEFINITION_H
#define KB_LIB_OPS_DEFINITION_H

#include "Builder.h"

#include "kb/Ops/Signature.h"

#include "llvm/ADT/StringMap.h"

#include <functional>

namespace kb::ops {

/// A call's arguments by parameter name. Their kinds were checked already.
class Call {
public:
  bool has(StringRef name) const {
    return tensorArgs.contains(name) || attrs.contains(name);
  }
  /// Null if it is absent.
  Tensor tensor(StringRef name) const;
  int64_t integer(StringRef name, int64_t otherwise = 0) const;
  double real(StringRef name, double otherwise = 0) const;
  Shape integers(StringRef name, ArrayRef<int64_t> otherwise = {}) const;

  /// An integer in [-rank, rank), counted from the front.
  Expected<int64_t> axis(StringRef name, int64_t rank,
                         int64_t otherwise = 0) const;
  /// `count` integers of at least `least`, or that many of `otherwise`.
  Expected<Shape> sizes(StringRef name, size_t count, int64_t least,
                        int64_t otherwise = 0) const;
  /// A tensor of this rank.
  Expected<Tensor> tensorOfRank(StringRef name, int64_t rank) const;

  llvm::StringMap<Tensors> tensorArgs;
  llvm::StringMap<mlir::Attribute> attrs;
};

using Body = std::function<Expected<Tensors>(const Call &)>;

struct Definition {
  enum class Type : uint8_t { Tensor, Integer, Real, Integers };

  Signature signature;
  /// One for each parameter.
  std::vector<Type> types;
  Body body;
};

class Registry {
public:
  /// `declaration` is as in "x, shape: const ints, axis: int? -> y". A
  /// parameter with no type is a tensor, `const` marks an input that decides a
  /// shape, and
  /// `?` one that may be left out.
  void add(StringRef name, StringRef declaration, Body body);

  std::map<std::string, Definition, std::less<>> definitions;
};

/// The shape that NumPy broadcasts both to, if there is one.
std::optional<Shape> broadcastShapes(ArrayRef<int64_t> a, ArrayRef<int64_t> b);

/// One for each family of operators.
void registerCompaction(Registry &registry);
void registerMatrixProducts(Registry &registry);
void registerWindows(Registry &registry);

} // namespace kb::ops

#endif // KB_LIB_OPS_DEFINITION_H
