// A schedule is the knobs of one kind of kernel, and the program that each
// setting of them stands for.

#ifndef KB_SCHEDULES_SCHEDULE_H
#define KB_SCHEDULES_SCHEDULE_H

#include "kb/Emit/BlockEmitter.h"
#include "kb/Support/Knobs.h"

#include <memory>

namespace kb {

/// It holds the kernel's sizes as plain data, so it may outlive the IR.
class Schedule : public KnobSpace {
public:
  virtual Grid grid(const Config &config) const = 0;
  /// Fills `function`, which has `grid(config)`, with the program of `kernel`.
  virtual void emit(KernelOp kernel, const Config &config,
                    mlir::func::FuncOp function) const = 0;
  /// Whether to start while the launch before still runs. That saves under a
  /// microsecond, and a long grid of one wave loses more: its blocks land
  /// wherever room comes free, and not evenly or in order.
  virtual bool startsEarly(const Config &config) const { return true; }
  /// Whether it heeds `kb.backward`.
  virtual bool isReversible() const { return false; }
};

/// Null, after an error on `kernel`, if no schedule runs its primitives.
std::unique_ptr<Schedule> scheduleFor(KernelOp kernel);

} // namespace kb

#endif // KB_SCHEDULES_SCHEDULE_H
