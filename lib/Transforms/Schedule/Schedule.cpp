// kb-schedule turns each kernel into one block's program, as its config says.
// It decides nothing, so default and tuned configs take the same path. A kernel
// with no config is an error.
//
// Before:  %y = kb.kernel(%x) config "threads=256,vector=4,items=1" ...
// After:   %y = kbt.launch @pointwise(%x)
//          func.func @pointwise(%x: memref<4096xf32>, %y: memref<4096xf32>)
//              attributes {kbt.grid = #kbt.grid<blocks = 4, threads = 256>}

#include "kb/Schedules/Schedule.h"
#include "kb/Analysis/Locations.h"
#include "kb/Analysis/Overwrites.h"
#include "kb/Analysis/Weights.h"
#include "kb/Transforms/Passes.h"

namespace kb {
#define GEN_PASS_DEF_SCHEDULE
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static LogicalResult applySchedule(ModuleOp module, SymbolTable &symbols,
                                   KernelOp kernel) {
  if (!kernel.getConfig())
    return kernel.emitOpError("has no config; run kb-choose-config first");
  std::unique_ptr<Schedule> schedule = scheduleFor(kernel);
  if (!schedule)
    return failure();
  Expected<Config> config = schedule->parse(*kernel.getConfig());
  if (!config)
    return kernel.emitError(llvm::toString(config.takeError()));

  SmallVector<Type> buffers;
  for (TypeRange types : {TypeRange(kernel.getInputs().getTypes()),
                          TypeRange(kernel.getResultTypes())})
    llvm::append_range(buffers, llvm::map_range(types, bufferTypeFor));
  func::FuncOp function = createKernel(
      module, kernel.getLoc(), kernelNameOf(kernel, schedule->schedule()),
      buffers, schedule->grid(*config));
  symbols.insert(function);
  OpBuilder builder(kernel);
  function->setAttr(kbt::kScheduleAttr,
                    builder.getStringAttr(schedule->schedule()));
  function->setAttr(kbt::kConfigAttr,
                    builder.getStringAttr(schedule->format(*config)));
  if (Attribute order = module->getAttr(kbt::kDependentAttr)) {
    if (!schedule->startsEarly(*config))
      function->setAttr(kbt::kDependentAttr,
                        builder.getStringAttr(kbt::kPrimary));
    else if (Shape weights = weightsOf(kernel);
             isa<UnitAttr>(order) && !weights.empty())
      function->setAttr(kPrefetchAttr, builder.getDenseI64ArrayAttr(weights));
  }
  schedule->emit(kernel, *config, function);
  auto launch =
      kbt::LaunchOp::create(builder, kernel.getLoc(), kernel.getResultTypes(),
                            function.getName(), kernel.getInputs());
  Shape into;
  for (Value result : kernel.getResults()) {
    OpOperand *old = overwrittenBy(result);
    into.push_back(old ? static_cast<int64_t>(old->getOperandNumber()) : -1);
  }
  if (*llvm::max_element(into) >= 0)
    launch->setAttr(kbt::kIntoAttr,
                    into.size() == 1
                        ? Attribute(builder.getI64IntegerAttr(into[0]))
                        : builder.getDenseI64ArrayAttr(into));
  kernel->replaceAllUsesWith(launch);
  kernel.erase();
  return success();
}

namespace {
struct SchedulePass : kb::impl::ScheduleBase<SchedulePass> {
  void runOnOperation() override {
    SmallVector<KernelOp> kernels;
    getOperation().walk([&](KernelOp kernel) { kernels.push_back(kernel); });
    SymbolTable symbols(getOperation());
    for (KernelOp kernel : kernels)
      if (failed(applySchedule(getOperation(), symbols, kernel)))
        return signalPassFailure();
  }
};
} // namespace
