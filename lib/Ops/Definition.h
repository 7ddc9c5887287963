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
  /// A list of tensors, with a null one for each hole.
  Tensors tensors(StringRef name) const;
  int64_t integer(StringRef name, int64_t otherwise = 0) const;
  bool flag(StringRef name, bool otherwise = false) const {
    return integer(name, otherwise) != 0;
  }
  Scalar scalar(StringRef name, Scalar otherwise = 0) const;
  double real(StringRef name, double otherwise = 0) const;
  Shape integers(StringRef name, ArrayRef<int64_t> otherwise = {}) const;
  SmallVector<double> reals(StringRef name,
                            ArrayRef<double> otherwise = {}) const;
  StringRef string(StringRef name, StringRef otherwise = "") const;

  /// Whether an `any` was given as a number. `scalar` then gives it, and
  /// `tensor` gives it with rank 0, as i64 or f64.
  bool isNumber(StringRef name) const { return attrs.contains(name); }
  /// Inside a body: a number, or the element of a tensor that passed
  /// `requireSingle`, as `dtype`.
  Val element(StringRef name, DType dtype, Scalar otherwise = 0) const;

  /// From a name such as "float16", or from ONNX's number for a type.
  Expected<DType> dtype(StringRef name, DType otherwise = DType::F32) const;
  /// A string among `choices`, the first of which is the default.
  Expected<StringRef> choice(StringRef name, ArrayRef<StringRef> choices) const;
  /// An integer in [-rank, rank), counted from the front.
  Expected<int64_t> axis(StringRef name, int64_t rank,
                         int64_t otherwise = 0) const;
  /// Distinct integers in [-rank, rank), counted from the front, in the order
  /// given.
  Expected<Shape> axes(StringRef name, int64_t rank) const;
  /// `count` integers of at least `least`, or that many of `otherwise`.
  Expected<Shape> sizes(StringRef name, size_t count, int64_t least,
                        int64_t otherwise = 0) const;
  /// As in aten: one integer of at least `least` serves every axis, and none
  /// gives `otherwise`.
  Expected<Shape> perAxis(StringRef name, int64_t least,
                          ArrayRef<int64_t> otherwise) const;
  /// A tensor of this rank.
  Expected<Tensor> tensorOfRank(StringRef name, int64_t rank) const;

  // These pass a tensor that is absent, or was given as a number.
  Error requireFloat(StringRef name) const;
  Error requireInteger(StringRef name) const;
  Error requireSingle(StringRef name) const;
  Error requireShape(StringRef name, ArrayRef<int64_t> shape) const;
  Error requireType(StringRef name, DType dtype) const;
  /// PyTorch's rule for a number that is stored as `dtype`: it must not
  /// overflow, though a negative integer may wrap. A tensor passes.
  Error requireFits(StringRef name, DType dtype) const;

  bool isAten() const { return signature->name.starts_with("aten."); }

  /// The type of a result that holds indices: i64, unless i32 or u32 is wanted.
  DType indexType(size_t result = 0) const;

  const Signature *signature = nullptr;
  /// An entry for each result that is asked for, or none for all of them.
  ArrayRef<std::optional<DType>> wanted;
  llvm::StringMap<Tensors> tensorArgs;
  llvm::StringMap<mlir::Attribute> attrs;
};

/// It may give an input as it is, and more results than are wanted.
using Body = std::function<Expected<Tensors>(const Call &)>;

struct Definition {
  enum class Type : uint8_t {
    Tensor,
    TensorList,
    Any,
    Integer,
    Real,
    Integers,
    Reals,
    String,
    DType,
    Ignored
  };

  Signature signature;
  /// One for each parameter.
  std::vector<Type> types;
  Body body;
};

class Registry {
public:
  /// `declaration` is as in "x, shape: const ints, axis: int? -> y".
  ///
  ///   (no type)     a tensor
  ///   tensors       a list: all operands left, or as many as a value of its
  ///                 name has ones, such as [0, 1] for `[None, x]`
  ///   any           a tensor, or a number
  ///   int, ints     also booleans; one integer serves as a list
  ///   float, floats any number; `Call::scalar` keeps an integer exact
  ///   string, dtype
  ///   ignored       any value, such as `device`; always optional
  ///
  /// `const` marks an input that decides a shape, and `?` one that may be left
  /// out. "-> outputs..." stands for any number of results.
  ///
  /// An aten name serves every overload that has no name of its own, such as
  /// "aten.max.dim".
  void add(StringRef name, StringRef declaration, Body body);
  /// Another name for an operator that was added already.
  void alias(StringRef name, StringRef original);
  /// Adds "aten.relu_" for "aten.relu". Its result is the new value of its
  /// first argument, and has that argument's shape and type.
  void addInPlace(StringRef original);

  std::map<std::string, Definition, std::less<>> definitions;
};

/// Makes more operators known. Their names must be new.
void extendRegistry(Registry added);

/// The shape that NumPy broadcasts both to, if there is one.
std::optional<Shape> broadcastShapes(ArrayRef<int64_t> a, ArrayRef<int64_t> b);
/// Refuses a result's shape that is negative or too large, and blames `name`.
/// A shape that comes from attributes must pass this before it is built.
Error checkShape(StringRef name, ArrayRef<int64_t> shape);

/// One for each family of operators.
void registerActivations(Registry &registry);
void registerArithmetic(Registry &registry);
void registerCasts(Registry &registry);
void registerConvolutions(Registry &registry);
void registerCreation(Registry &registry);
void registerLogic(Registry &registry);
void registerCompaction(Registry &registry);
void registerMatrixProducts(Registry &registry);
void registerAttention(Registry &registry);
void registerEinsum(Registry &registry);
void registerLosses(Registry &registry);
void registerNormGradients(Registry &registry);
void registerNorms(Registry &registry);
void registerPooling(Registry &registry);
void registerRanking(Registry &registry);
void registerReductions(Registry &registry);
void registerSoftmax(Registry &registry);
void registerFolding(Registry &registry);
void registerGathers(Registry &registry);
void registerGrids(Registry &registry);
void registerPadding(Registry &registry);
void registerPositions(Registry &registry);
void registerResize(Registry &registry);
void registerScatters(Registry &registry);
void registerSlices(Registry &registry);
void registerUpsampling(Registry &registry);
void registerViews(Registry &registry);
void registerWindows(Registry &registry);

} // namespace kb::ops

#endif // KB_LIB_OPS_DEFINITION_H
