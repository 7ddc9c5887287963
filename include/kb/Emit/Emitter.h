// Builds scalar code that is folded, and free of repeats, as it is built. Two
// equal computations are then one Value, which is how a schedule sees that two
// elements share an address or a guard.

#ifndef KB_EMIT_EMITTER_H
#define KB_EMIT_EMITTER_H

#include "kb/Analysis/IndexAnalysis.h"

namespace kb {

class Emitter {
public:
  /// Appends to `root`, and puts constants at its start.
  Emitter(Block *root, Location loc);

  /// Creates an operation with no effects, unless it folds or is there already.
  template <typename Op, typename... Args> Value make(Args &&...args) {
    return intern(Op::create(builder, loc, std::forward<Args>(args)...));
  }
  template <typename Op, typename... Args> Op emit(Args &&...args) {
    return Op::create(builder, loc, std::forward<Args>(args)...);
  }
  /// As `make`, for an operation that was just inserted.
  Value intern(Operation *op);

  Value constant(mlir::TypedAttr attr);
  Value integer(Type type, int64_t value);
  Value i32(int64_t value) { return integer(builder.getI32Type(), value); }
  Value i64(int64_t value) { return integer(builder.getI64Type(), value); }
  Value real(Type type, double value);
  Value zero(Type type);
  Value boolean(bool value) { return integer(builder.getI1Type(), value); }
  Values identities(ArrayRef<Combiner> combiners, mlir::TypeRange types);

  Value value(const Index &index);
  Index index(Value value) { return analysis.get(value); }
  Value toInteger(const Index &index, Type type);
  Index asIndex(Value integer, int64_t bound);
  /// The same index, which the code around it ensures is in [0, bound).
  Index bounded(const Index &index, int64_t bound);
  Index min(const Index &a, const Index &b);
  Index max(const Index &a, const Index &b);

  /// `low <= index < end`. It folds by the ranges, and drops a common factor:
  /// `4 * t + 1 < 1000` and `4 * t + 3 < 1000` are both `t < 250`.
  Value inRange(const Index &index, int64_t low, int64_t end);
  Value less(const Index &a, const Index &b);
  Value equal(const Index &a, const Index &b) { return inRange(a - b, 0, 1); }
  /// A null guard holds.
  Value both(Value a, Value b);
  Value negate(Value condition);
  Value select(Value condition, Value yes, Value no);
  static bool isTrue(Value condition);
  static bool isFalse(Value condition);

  Values combine(ArrayRef<Combiner> combiners, ValueRange a, ValueRange b);
  Value combine(Combiner combiner, Value a, Value b);
  /// Of many `terms` at once. An extreme is found first and its place after,
  /// which takes half the comparisons of combining them one by one.
  Values combine(ArrayRef<Combiner> combiners, ArrayRef<Values> terms);

  /// Control flow, which vanishes where the condition or the trips are known.
  void when(Value condition, function_ref<void()> then);
  Values choose(Value condition, function_ref<Values()> then,
                function_ref<Values()> otherwise);
  using LoopBody = function_ref<Values(const Index &, ValueRange)>;
  Values loop(const Index &begin, const Index &end, int64_t step,
              ValueRange inits, LoopBody body);
  void loop(const Index &begin, const Index &end, int64_t step,
            function_ref<void(const Index &)> body);
  /// Runs `fill` at the end of `block`, and forgets what it made there.
  void inside(Block *block, function_ref<void()> fill);

  OpBuilder builder;
  Location loc;
  IndexAnalysis analysis;

protected:
  /// What a load gave: by buffer, address, constant offset and guard.
  using LoadKey = std::tuple<Value, Value, int64_t, Value>;
  Value recall(const LoadKey &key) const { return loaded.lookup(key); }
  void remember(const LoadKey &key, Value value);

private:
  struct SameComputation : llvm::DenseMapInfo<Operation *> {
    static unsigned getHashValue(const Operation *op);
    static bool isEqual(const Operation *a, const Operation *b);
  };

  Block *root;
  llvm::DenseMap<mlir::Attribute, Value> constants;
  llvm::DenseSet<Operation *, SameComputation> computed;
  llvm::DenseMap<LoadKey, Value> loaded;
  /// In order, for leaving a region.
  SmallVector<Operation *> computedLog;
  SmallVector<LoadKey> loadedLog;
};

/// Erases the operations in and below `block` that nothing needs.
void eraseDeadOps(Block &block);

} // namespace kb

#endif // KB_EMIT_EMITTER_H
