// The functions, reductions and scans that the notation knows by name.

#ifndef KB_LIB_OPS_NOTATION_FUNCTIONS_H
#define KB_LIB_OPS_NOTATION_FUNCTIONS_H

#include "../Builder.h"

namespace kb::notation {

struct Function {
  StringRef name;
  unsigned arity;
  /// Whether integers become floats first.
  bool takesFloats;
  ops::Val (*build)(ArrayRef<ops::Val> arguments);
};

struct Combination {
  enum class Kind : uint8_t { Plain, Mean, Position, Scan };
  StringRef name;
  Combiner combiner;
  Kind kind = Kind::Plain;
};

ArrayRef<Function> allFunctions();
ArrayRef<Combination> allCombinations();

/// Null if no entry of `table` has that name.
template <typename T> const T *findByName(ArrayRef<T> table, StringRef name) {
  const T *found =
      llvm::find_if(table, [&](const T &entry) { return entry.name == name; });
  return found == table.end() ? nullptr : found;
}

} // namespace kb::notation

#endif // KB_LIB_OPS_NOTATION_FUNCTIONS_H
