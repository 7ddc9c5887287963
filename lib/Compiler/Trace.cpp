#include "AddedPasses.h"

#include "kb/Compiler/MlirText.h"
#include "kb/Compiler/Stages.h"
#include "kb/Schedules/Schedule.h"
#include "kb/Target/Codegen.h"

#include "mlir/IR/AsmState.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "llvm/Support/CommandLine.h"

using namespace mlir;
using namespace kb;

void kb::registerCompilerFlags() {
  registerPasses();
  registerAsmPrinterCLOptions();
  registerPassManagerCLOptions();
  registerDefaultTimingManagerCLOptions();
}

bool kb::compilerFlagsWantTrace() {
  return llvm::any_of(llvm::cl::getRegisteredOptions(), [](const auto &entry) {
    return entry.second->ArgStr.starts_with("mlir-") &&
           entry.second->getNumOccurrences() > 0;
  });
}

std::string kb::fileNameOf(Stage stage) {
  StringRef name = toString(stage);
  return llvm::formatv("{0}-{1}.{2}", static_cast<int>(stage), name,
                       stage < Stage::Ptx ? "mlir" : name);
}

static Stage stageOf(ModuleOp module) {
  Stage stage = Stage::Llvm;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (kbt::gridOf(function))
      stage = std::min(stage, Stage::Kbt);
    for (Operation &op : function.getOps())
      stage = std::min(stage, isa<CallOp>(op)     ? Stage::Op
                              : isPrimitive(&op)  ? Stage::Kb
                              : isa<KernelOp>(op) ? Stage::Kernel
                                                  : Stage::Llvm);
  }
  return stage;
}

namespace {
/// A Job that is timed and watched as `options` ask.
struct TracedJob {
  TracedJob(const Plan &plan, const TraceOptions &options);
  void notePass(Pass &pass);

  const TraceOptions &options;
  // Declared first, so that it reports once the Job's timers have stopped.
  DefaultTimingManager timers;
  Job job;
  unsigned numPasses = 0;
  /// The module's bytecode before the pass that is running.
  std::string before;
};

struct PassWatcher : PassInstrumentation {
  explicit PassWatcher(TracedJob &traced) : traced(traced) {}
  void runBeforePass(Pass *, Operation *op) override {
    if (!op->getParentOp())
      traced.before = traced.job.bytecode();
  }
  void runAfterPass(Pass *pass, Operation *op) override {
    if (!op->getParentOp())
      traced.notePass(*pass);
  }

  TracedJob &traced;
};
} // namespace

TracedJob::TracedJob(const Plan &plan, const TraceOptions &options)
    : options(options), job(plan.target) {
  job.isUsers = true;
  job.lineInfo = plan.lineInfo;
  if (options.obeysFlags) {
    applyDefaultTimingManagerCLOptions(timers);
    job.timing = timers.getRootScope();
  }
  job.instrument = [this](PassManager &passes) {
    if (this->options.onPass)
      passes.addInstrumentation(std::make_unique<PassWatcher>(*this));
    if (!this->options.obeysFlags)
      return;
    if (takeStatisticsFlag())
      addStatistics(passes);
    (void)applyPassManagerCLOptions(passes);
  };
}

void TracedJob::notePass(Pass &pass) {
  ++numPasses;
  if (std::string after = job.bytecode(); after != before)
    options.onPass(
        {nameOfPass(pass), numPasses, stageOf(*job.module), std::move(after)});
}

static Error chooseConfigs(Job &job, const Plan &plan,
                           const TraceOptions &options) {
  KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
  for (auto [i, kernel] : llvm::enumerate(graph.getOps<KernelOp>())) {
    if (kernel.getConfig())
      continue;
    std::unique_ptr<Schedule> schedule = scheduleFor(kernel);
    if (!schedule)
      return job.diagnosed();
    // Edited IR may have other kernels than those that the configs are for.
    size_t which = i < plan.skeleton.launches.size()
                       ? plan.skeleton.launches[i].kernel
                       : SIZE_MAX;
    if (which < options.configs.size() &&
        plan.kernels[which].space->schedule() == schedule->schedule() &&
        !schedule->whyIllegal(options.configs[which])) {
      kernel.setConfig(schedule->format(options.configs[which]));
      continue;
    }
    KB_ASSIGN(Config config, schedule->defaultConfig(options.limits));
    kernel.setConfig(schedule->format(config));
  }
  return Error::success();
}

static Error reportGpuCode(Job &job, const TraceOptions &options) {
  if (!options.onStage || (job.target.simulated && !options.wantsGpuCode))
    return Error::success();
  KB_ASSIGN(std::string ptx, job.ptx());
  options.onStage(Stage::Ptx, ptx);
  if (findAssembler(job.target).empty())
    return Error::success();
  TimingScope scope = job.timing.nest("stage cubin");
  KB_ASSIGN(Assembled assembled, assemble(ptx, job.target));
  options.onStage(Stage::Cubin, assembled.cubin);
  return Error::success();
}

Error kb::checkSameBuffers(const Program &program, const Plan &plan) {
  auto bound = [](const Program &of) {
    return ArrayRef(of.buffers).take_front(of.numBound());
  };
  if (!llvm::equal(bound(program), bound(plan.skeleton),
                   [](const ProgramBuffer &a, const ProgramBuffer &b) {
                     return a.role == b.role && a.spec == b.spec;
                   }))
    return invalid("its function must have the inputs and outputs of the case");
  return Error::success();
}

static bool isCubin(StringRef text) { return text.starts_with("\177ELF"); }

bool kb::isGpuCode(StringRef text) {
  return isCubin(text) ||
         (text.contains("\n.version ") && text.contains(".entry "));
}

/// Puts PTX or a cubin in the place of the Program's own.
static Error replaceCode(Program &program, StringRef code) {
  if (program.simulated)
    return unsupported(
        "PTX and cubin run only on a GPU; the simulator resumes from the "
        "llvm stage or an earlier one");
  for (Kernel &kernel : program.kernels) {
    kernel.ptx = isCubin(code) ? "" : code;
    kernel.cubin = isCubin(code) ? code : "";
  }
  return Error::success();
}

static Error runStages(Job &job, Stage last, const Plan &plan,
                       const TraceOptions &options) {
  StringRef from = options.fromText;
  if (from.empty() || isGpuCode(from)) {
    KB_TRY(job.load(plan.module));
  } else {
    KB_ASSIGN(std::string text, mlirText(from, options.fromName));
    KB_TRY(job.parse(text, options.fromName));
    setAddedPasses(*job.module, {});
  }
  KB_TRY(job.advanceTo(Stage::Op));
  // A case passes through every stage, as it did when it was planned.
  Stage stage = Stage::Op;
  if (!from.empty() && !isGpuCode(from)) {
    stage = stageOf(*job.module);
    std::vector<AddedPasses> later = options.addedToText;
    llvm::erase_if(
        later, [&](const AddedPasses &each) { return each.stage <= stage; });
    setAddedPasses(*job.module, later);
  }
  if (!options.passPipeline.empty()) {
    std::optional<Failure> problem;
    KB_TRY(job.run(
        [&](OpPassManager &passes) {
          if (Error error = parsePasses(options.passPipeline, passes))
            problem = takeFailure(std::move(error));
          passes.addPass(createCheckGraph());
        },
        "--pass-pipeline"));
    if (problem)
      return withContext("--pass-pipeline", makeError(*problem));
    stage = stageOf(*job.module);
  }
  for (;; stage = static_cast<Stage>(static_cast<int>(stage) + 1)) {
    if (stage == Stage::Kernel)
      KB_TRY(chooseConfigs(job, plan, options));
    if (options.onStage) {
      // A fault's location is then a line of the stage that was handed out.
      std::string text = job.printForReader();
      options.onStage(stage, text);
      if (from.empty() && stage == Stage::Kbt && !job.lineInfo)
        KB_TRY(job.parse(text, "kbt.mlir"));
    }
    if (stage >= std::min(last, Stage::Llvm))
      break;
    KB_TRY(job.advanceTo(static_cast<Stage>(static_cast<int>(stage) + 1)));
  }
  return last > Stage::Llvm ? reportGpuCode(job, options) : Error::success();
}

Error kb::traceUntil(Stage last, const Plan &plan,
                     const TraceOptions &options) {
  return runGuarded([&] {
    TracedJob traced(plan, options);
    return runStages(traced.job, last, plan, options);
  });
}

Expected<Program> kb::compileTraced(const Plan &plan,
                                    const TraceOptions &options) {
  return guarded([&]() -> Expected<Program> {
    TracedJob traced(plan, options);
    Job &job = traced.job;
    KB_TRY(runStages(job, Stage::Cubin, plan, options));
    job.isUsers = !options.fromText.empty();
    job.instrument = nullptr;
    KB_ASSIGN(Program program, job.generateProgram());
    KB_TRY(withContext(options.fromName, checkSameBuffers(program, plan)));
    if (isGpuCode(options.fromText))
      KB_TRY(withContext(options.fromName,
                         replaceCode(program, options.fromText)));
    return program;
  });
}
