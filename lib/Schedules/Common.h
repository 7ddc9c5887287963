// What the schedules share: their factories, their knobs and a kernel's
// tensors.

#ifndef KB_LIB_SCHEDULES_COMMON_H
#define KB_LIB_SCHEDULES_COMMON_H

#include "BodyCost.h"

#include "kb/Analysis/KernelParts.h"
#include "kb/Emit/Evaluation.h"
#include "kb/Schedules/Schedule.h"

namespace kb {

std::unique_ptr<Schedule> pointwiseSchedule(const KernelParts &,
                                            const Target &);
std::unique_ptr<Schedule> siblingsSchedule(const KernelParts &, const Target &);
std::unique_ptr<Schedule> reductionSchedule(const KernelParts &,
                                            const Target &);
std::unique_ptr<Schedule> scanSchedule(const KernelParts &, const Target &);
std::unique_ptr<Schedule> sortSchedule(const KernelParts &, const Target &);
std::unique_ptr<Schedule> contractionSchedule(const KernelParts &,
                                              const Target &);

inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t roundUp(int64_t a, int64_t b) { return ceilDiv(a, b) * b; }

/// The powers of two from `first`, until one reaches `enough` or `last`.
std::vector<int> powersOfTwo(int64_t first, int64_t enough, int64_t last);

Knob sizeKnob(std::string name, std::vector<int> values, std::string help);
/// `values` are the labels that apply, by number.
Knob choiceKnob(std::string name, std::vector<std::string> labels,
                std::vector<int> values, std::string help);

/// Why a block cannot have this many threads, or null.
const char *whyIllegalThreads(int64_t threads);

/// Emits primitives against the buffers of the kernel that holds them.
class KernelEmitter : public BlockEmitter {
public:
  KernelEmitter(KernelOp kernel, mlir::func::FuncOp function);

  /// Null for a tensor that stays in registers.
  Value bufferOf(Value tensor) const { return buffers.lookup(tensor); }
  /// Starts on a body; a scatter's reads happen only under its guard.
  Evaluation evaluate(Block &body, ArrayRef<Point> points);
  /// Stores elements of a primitive's result, at points of its domain, if the
  /// kernel gives that result.
  void write(Value result, ArrayRef<Point> points, ArrayRef<Value> elements);
  /// Finishes the evaluation of a map or a scatter, and stores what it gives.
  void write(Operation *op, Evaluation &evaluation);
  /// Where the element at a point of the domain goes.
  static Index addressIn(Value result, ArrayRef<Index> point);
  /// An element as memory holds it.
  Value toStorage(Value element);

  KernelParts parts;

private:
  Values read(Value tensor, ArrayRef<Point> points);

  llvm::DenseMap<Value, Value> buffers;
};

} // namespace kb

#endif // KB_LIB_SCHEDULES_COMMON_H
