// The parts of kb-import-linalg.

#ifndef KB_LIB_TRANSFORMS_IMPORTLINALG_IMPORT_H
#define KB_LIB_TRANSFORMS_IMPORTLINALG_IMPORT_H

#include "kb/Emit/Primitives.h"

namespace kb::upstream {

/// Whether `evaluate` can take the map's results.
bool isPlainAffine(mlir::AffineMap map);

/// Whether `Scalars` can copy `op`.
Error checkScalarOp(Operation *op);

/// Copies scalar code into a primitive's body, from wherever it is defined, as
/// it is asked for. An `index` that is not affine is computed as an i64.
class Scalars {
public:
  explicit Scalars(Emitter &out) : out(out) {}

  void bind(Value old, Value value) { values[old] = value; }
  void bind(ValueRange old, ArrayRef<Index> affine);
  /// What `linalg.index` gives.
  Indices loops;

  Value value(Value old);
  /// Fails a check at run time unless it is in [0, bound), and is then 0.
  Index index(mlir::OpFoldResult old, int64_t bound);
  /// An element of `tensor`, whose indices are checked likewise.
  Value read(Value tensor, Indices at);
  /// Turns each `cf.assert` of `block` into a check.
  void copyAssertions(Block &block);

  Emitter &out;

private:
  void copySlice(Value old);
  void copy(Operation *op);
  std::optional<Index> affineResultOf(Operation *op);
  Value copyAffine(mlir::AffineExpr expr, ValueRange inputs);
  Value copyComputation(Operation *op);
  Index checked(Value integer, int64_t bound);
  Index checked(const Index &index, int64_t bound);

  llvm::DenseMap<Value, Value> values;
  llvm::DenseMap<Value, Index> indices;
};

/// A map that stands just before the operation of `result`, and has its type.
Value mapLike(Value result,
              function_ref<Value(Scalars &, const Indices &)> element);

/// Each of these builds what replaces one result, before its operation.
Expected<Value> importStructured(mlir::OpResult result);
Expected<Value> importTensorOp(mlir::OpResult result);

} // namespace kb::upstream

#endif // KB_LIB_TRANSFORMS_IMPORTLINALG_IMPORT_H
