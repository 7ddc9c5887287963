// Builds the kbt program of one thread block.

#ifndef KB_EMIT_BLOCKEMITTER_H
#define KB_EMIT_BLOCKEMITTER_H

#include "kb/Dialect/KBT/KBT.h"
#include "kb/Emit/Emitter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace kb {

/// The fields of `kbt::GridAttr`, as plain data.
struct Grid {
  int64_t blocks = 1;
  int64_t threads = kbt::kWarpSize;
  int64_t cluster = 1;
  int64_t resident = 1;
  bool ordered = false;
};

/// Adds an empty kernel to `module`, whose arguments are `buffers`.
mlir::func::FuncOp createKernel(mlir::ModuleOp module, Location loc,
                                StringRef name, mlir::TypeRange buffers,
                                const Grid &grid);

/// The flat buffer that holds a tensor, from its base to its last element.
mlir::MemRefType bufferTypeFor(Type tensor);

/// Whether atomic updates of a tensor or buffer can move several neighbours.
bool combinesVectors(Combiner combiner, Type shaped);

/// One element of a buffer, which is accessed only where `guard` holds.
struct Place {
  Index address;
  Value guard;
};

class BlockEmitter : public Emitter {
public:
  explicit BlockEmitter(mlir::func::FuncOp kernel);
  /// Emits before `op`, which is in a kernel.
  explicit BlockEmitter(Operation *op);

  /// Ends the kernel, and drops what it does not need.
  void finish();

  Value shared(Type element, int64_t count,
               std::optional<int64_t> atByte = std::nullopt);
  Value scratch(Type element, int64_t count);
  void barrier() { emit<kbt::BarrierOp>(mlir::IntegerAttr()); }
  void sync(kbt::SyncKind kind, int64_t pending = 0) {
    emit<kbt::SyncOp>(kind, pending);
  }

  /// One access of `type`: by default, the buffer's element.
  Value load(Value buffer, const Place &place, Type type = {},
             bool coherent = false);
  void store(Value value, Value buffer, const Place &place,
             bool coherent = false);

  /// Elements that lie side by side, aligned and under one guard, move as one
  /// vector. A buffer that is `readOnly` gives each element only once.
  Values loadAll(Value buffer, ArrayRef<Place> places, bool readOnly = false);
  void storeAll(ArrayRef<Value> values, Value buffer, ArrayRef<Place> places);
  /// Combines atomically, as vectors where stores would and `combinesVectors`.
  void combineAll(Combiner combiner, ArrayRef<Value> values, Value buffer,
                  ArrayRef<Place> places);

  Value element(Value vector, int64_t position);
  Value vectorOf(ArrayRef<Value> elements);

  mlir::func::FuncOp function;
  int64_t numThreads = 0;
  Index thread, block, lane, warp;

private:
  /// Places that one access covers: for each element of the vector, which.
  using Run = SmallVector<SmallVector<size_t, 1>, 4>;
  SmallVector<Run> findRuns(Value buffer, ArrayRef<Place> places);
  LoadKey keyOf(Value buffer, const Place &place);
  void findPlaceInGrid();
};

} // namespace kb

#endif // KB_EMIT_BLOCKEMITTER_H
