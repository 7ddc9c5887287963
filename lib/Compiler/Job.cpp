#include "kb/Compiler/Job.h"

#include "AddedPasses.h"
#include "Crashes.h"

#include "kb/Analysis/Extents.h"
#include "kb/Analysis/Locations.h"
#include "kb/Conversion/KernelInfo.h"
#include "kb/Program/SimPrint.h"
#include "kb/Support/Words.h"
#include "kb/Target/Codegen.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Transforms/Utils/Cloning.h"

using namespace mlir;
using namespace kb;

/// A context takes milliseconds to set up and never frees what it holds, so
/// each thread keeps one for a while.
static thread_local int jobsOfContext = 0;

void kb::dropThreadContext() { jobsOfContext = 0; }

static std::shared_ptr<MLIRContext> threadContext() {
  constexpr int kJobsPerContext = 256;
  thread_local std::shared_ptr<MLIRContext> context;
  if (jobsOfContext++ % kJobsPerContext == 0) {
    DialectRegistry registry;
    registerDialects(registry);
    registerBuiltinDialectTranslation(registry);
    registerLLVMDialectTranslation(registry);
    registerNVVMDialectTranslation(registry);
    context = std::make_shared<MLIRContext>(registry,
                                            MLIRContext::Threading::DISABLED);
    context
        ->loadDialect<KBDialect, kbt::KBTDialect, func::FuncDialect,
                      math::MathDialect, scf::SCFDialect, vector::VectorDialect,
                      LLVM::LLVMDialect, NVVM::NVVMDialect>();
    context->printOpOnDiagnostic(false);
  }
  return context;
}

static std::string describe(const Diagnostic &diagnostic) {
  std::string text = describeLocation(diagnostic.getLocation());
  text += text.empty() ? "" : ": ";
  if (diagnostic.getSeverity() == DiagnosticSeverity::Warning)
    text += "warning: ";
  if (diagnostic.getSeverity() == DiagnosticSeverity::Remark)
    text += "remark: ";
  return text + diagnostic.str();
}

Job::Job(const Target &target) : Job(threadContext(), target, false) {}

Job Job::sibling() const { return {context, target, isUsers}; }

Job::Job(std::shared_ptr<MLIRContext> shared, const Target &target,
         bool isUsers)
    : context(std::move(shared)),
      module(ModuleOp::create(UnknownLoc::get(context.get()))), target(target),
      isUsers(isUsers), handler(context.get(), [this](Diagnostic &diagnostic) {
        bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
        if (isError && diagnostics.empty())
          diagnostics = describe(diagnostic);
        if (!isError && this->isUsers)
          llvm::errs() << printable(describe(diagnostic), /*keepLines=*/true) +
                              "\n";
      }) {
  setTarget(*module, target);
}

Error Job::diagnosed() {
  ErrorKind kind = isUsers ? ErrorKind::Invalid : ErrorKind::Internal;
  // As `needsNumber` words it.
  if (StringRef(diagnostics).ends_with("' as a number"))
    kind = ErrorKind::Unsupported;
  return makeError({kind, std::exchange(diagnostics, "")});
}

Error Job::parse(StringRef text, StringRef fileName) {
  // The parser needs the terminating zero of a string.
  module = parseSourceString<ModuleOp>(text.str(), context.get(), fileName);
  if (!module)
    return diagnosed();
  setTarget(*module, target);
  return Error::success();
}

Error Job::load(const GraphModule &graph) {
  // It was verified when it was made.
  module = parseSourceString<ModuleOp>(
      graph.bytecode, ParserConfig(context.get(), /*verifyAfterParse=*/false));
  if (!module)
    return diagnosed();
  setTarget(*module, target);
  return Error::success();
}

static std::string printWith(ModuleOp module, OpPrintingFlags flags) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  module.print(stream, flags.assumeVerified());
  return StringRef(text).rtrim().str() + "\n";
}

std::string Job::print() const {
  return printWith(*module, OpPrintingFlags()
                                .enableDebugInfo(false)
                                .printGenericOpForm(false)
                                .printNameLocAsPrefix(false)
                                .printUniqueSSAIDs(false)
                                .printValueUsers(false)
                                .skipRegions(false)
                                .useLocalScope(false));
}

std::string Job::printForReader() const {
  OpPrintingFlags flags;
  return printWith(*module, lineInfo ? flags.enableDebugInfo() : flags);
}

std::string Job::bytecode() const {
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  // It fails only for a version other than the default.
  (void)writeBytecodeToFile(*module, stream);
  return bytes;
}

void Job::forgetTarget() {
  for (StringRef name : {kTargetAttr, kSmsAttr})
    module.get()->removeAttr(name);
}

Error Job::verify() {
  return failed(mlir::verify(*module)) ? diagnosed() : Error::success();
}

Error Job::run(function_ref<void(OpPassManager &)> addPasses, StringRef name) {
  TimingScope scope = timing.nest(name);
  auto passes =
      PassManager::on<ModuleOp>(context.get(), PassManager::Nesting::Implicit);
  addPasses(passes);
  passes.enableVerifier(isUsers);
  passes.enableTiming(scope);
  if (instrument)
    instrument(passes);
  trackPasses(passes);
  if (diagnostics.empty() && succeeded(passes.run(*module)))
    return Error::success();
  if (std::string pass = takeUnfinishedPass(); diagnostics.empty())
    diagnostics = "the pass '" + pass + "' failed, and gave no reason";
  return diagnosed();
}

Error Job::advanceTo(Stage stage) {
  // Nothing before that stage checks formulas against their operators.
  llvm::SaveAndRestore blame(
      isUsers,
      isUsers || (stage == Stage::Kb && module.get()->hasAttr(kSizesAttr)));
  KB_TRY(runAddedPasses(*this, Side::Before, stage));
  KB_TRY(run([&](OpPassManager &passes) { addPassesFor(stage, passes); },
             ("stage " + toString(stage)).str()));
  // LLVM is built without assertions, so this is what catches a pass's mistake.
  if (stage > Stage::Op && stage < Stage::Llvm)
    KB_TRY(verify());
  return runAddedPasses(*this, Side::After, stage);
}

Error Job::lowerToPrimitives() {
  KB_TRY(run([](OpPassManager &passes) {
    passes.addPass(createExpandOps());
    passes.addPass(createUnfuse());
  }));
  return verify();
}

static std::unique_ptr<llvm::Module> translate(ModuleOp module, bool lineInfo,
                                               llvm::LLVMContext &context) {
  OwningOpRef<ModuleOp> copy;
  if (lineInfo) {
    copy = module.clone();
    module = *copy;
    if (failed(addLineInfo(module)))
      return nullptr;
  }
  // The graph's function is not for LLVM.
  SmallVector<func::FuncOp> graphs(module.getOps<func::FuncOp>());
  for (func::FuncOp graph : graphs)
    graph->remove();
  std::unique_ptr<llvm::Module> translated =
      translateModuleToLLVMIR(module, context, "kb");
  for (func::FuncOp graph : graphs)
    module.push_back(graph);
  return translated;
}

/// Only the simulator prints.
static Expected<std::string> emitGpuCode(llvm::Module &module,
                                         const Target &target) {
  if (llvm::Function *print = module.getFunction(kSimPrintHook)) {
    while (!print->use_empty())
      cast<llvm::Instruction>(print->user_back())->eraseFromParent();
    print->eraseFromParent();
  }
  return emitPtx(module, target);
}

Expected<std::string> Job::ptx() {
  TimingScope scope = timing.nest("stage ptx");
  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> translated =
      translate(*module, lineInfo, llvmContext);
  if (!translated)
    return diagnosed();
  return emitGpuCode(*translated, target);
}

/// Whether the simulator would spend longer running `kernel` than LLVM takes to
/// optimise it.
static bool runsLong(const Kernel &kernel) {
  return kernel.blocks * kernel.threads >= 1 << 17 ||
         kernel.schedule == "service";
}

static Error addCode(Kernel &kernel, llvm::Module &module,
                     const Target &target) {
  if (target.simulated) {
    KB_ASSIGN(kernel.hostObject, emitHostObject(module, runsLong(kernel)));
    return Error::success();
  }
  KB_ASSIGN(kernel.ptx, emitGpuCode(module, target));
  Expected<Assembled> assembled = assemble(kernel.ptx, target);
  if (assembled) {
    kernel.cubin = std::move(assembled->cubin);
    return Error::success();
  }
  // With no assembler, the driver takes the PTX.
  Failure failure = takeFailure(assembled.takeError());
  return failure.kind == ErrorKind::Unsupported ? Error::success()
                                                : makeError(failure);
}

Expected<std::vector<Kernel>> Job::generate() {
  KB_TRY(advanceTo(Stage::Llvm));
  if (target.simulated)
    KB_TRY(run([](OpPassManager &passes) { passes.addPass(createNvvmToSim()); },
               "for the simulator"));
  TimingScope scope = timing.nest("machine code");
  std::vector<Kernel> kernels;
  for (auto function : module->getOps<LLVM::LLVMFuncOp>())
    if (kbt::gridOf(function))
      kernels.push_back(readKernelInfo(function));
  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> all =
      translate(*module, lineInfo && !target.simulated, llvmContext);
  if (!all)
    return diagnosed();
  for (Kernel &kernel : kernels) {
    llvm::ValueToValueMapTy mapping;
    std::unique_ptr<llvm::Module> own;
    if (kernels.size() > 1)
      own =
          llvm::CloneModule(*all, mapping, [&](const llvm::GlobalValue *value) {
            return value->getName() == kernel.name;
          });
    if (own)
      for (llvm::Function &other : llvm::make_early_inc_range(*own))
        if (other.isDeclaration() && other.use_empty())
          other.eraseFromParent();
    KB_TRY(addCode(kernel, own ? *own : *all, target));
  }
  return kernels;
}

Expected<Program> Job::generateProgram() {
  KB_ASSIGN(func::FuncOp graph, graphOf(*module));
  KB_ASSIGN(Program program, planBuffers(graph, target));
  KB_ASSIGN(program.kernels, generate());
  for (auto [launch, op] :
       llvm::zip(program.launches, graph.getOps<kbt::LaunchOp>()))
    launch.kernel = llvm::find_if(program.kernels,
                                  [&](const Kernel &kernel) {
                                    return kernel.name == op.getKernel();
                                  }) -
                    program.kernels.begin();
  return program;
}

Expected<func::FuncOp> kb::graphOf(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (!kbt::gridOf(function) && function.getBody().hasOneBlock())
      return function;
  return invalid("the module has no function that holds a graph");
}
