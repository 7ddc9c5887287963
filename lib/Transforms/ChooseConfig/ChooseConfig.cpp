// kb-choose-config writes the cost model's config on each kernel that has none,
// and changes nothing else. A tuned config is written there before it runs.
//
// Before:  kb.kernel(%x) : ...
// After:   kb.kernel(%x) config "threads=256,vector=4,items=1" : ...

#include "kb/Schedules/Schedule.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_CHOOSECONFIG
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static Expected<Config> choose(const Schedule &schedule, StringRef pins) {
  KB_ASSIGN(KnobLimits limits, parseKnobLimits(pins));
  return schedule.defaultConfig(limits);
}

namespace {
struct ChooseConfigPass : kb::impl::ChooseConfigBase<ChooseConfigPass> {
  using ChooseConfigBase::ChooseConfigBase;

  void runOnOperation() override {
    getOperation().walk([&](KernelOp kernel) {
      if (kernel.getConfig())
        return;
      std::unique_ptr<Schedule> schedule = scheduleFor(kernel);
      if (!schedule)
        return signalPassFailure();
      Expected<Config> config = choose(*schedule, pins);
      if (!config) {
        kernel.emitError(llvm::toString(config.takeError()));
        return signalPassFailure();
      }
      kernel.setConfig(schedule->format(*config));
    });
  }
};
} // namespace
