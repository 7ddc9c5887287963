// Runs LLVM's back ends. The schedules have unrolled, vectorised and simplified
// already, and ptxas optimises again, so few LLVM passes are worth their time.

#include "kb/Target/Codegen.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/SubtargetFeature.h"

#include <mutex>

using namespace kb;

static void initializeBackEnds() {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    // Shared addresses then take one register. LLVM has only a flag for that.
    if (llvm::cl::Option *flag =
            llvm::cl::getRegisteredOptions().lookup("nvptx-short-ptr"))
      flag->addOccurrence(0, flag->ArgStr, "true");
  });
}

static Expected<std::unique_ptr<llvm::TargetMachine>>
machineFor(llvm::Module &module, StringRef tripleName, StringRef cpu,
           StringRef features, llvm::CodeGenOptLevel level) {
  initializeBackEnds();
  llvm::Triple triple(tripleName);
  std::string problem;
  const llvm::Target *backEnd =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!backEnd)
    return internalError("{0}", problem);
  llvm::TargetOptions options;
  // A fused kernel must round as its operators do one by one.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  std::unique_ptr<llvm::TargetMachine> machine(backEnd->createTargetMachine(
      triple, cpu, features, options, llvm::Reloc::PIC_, std::nullopt, level));
  module.setTargetTriple(triple);
  module.setDataLayout(machine->createDataLayout());
  return machine;
}

static Error runPasses(llvm::Module &module, llvm::TargetMachine &machine,
                       StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  llvm::ModulePassManager passes;
  KB_TRY(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
  return Error::success();
}

static Expected<std::string> emitFile(llvm::Module &module,
                                      llvm::TargetMachine &machine,
                                      llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type))
    return internalError("LLVM cannot write code for {0}",
                         machine.getTargetCPU());
  passes.run(module);
  return std::string(bytes);
}

static Error linkLibdevice(llvm::Module &module, llvm::TargetMachine &machine) {
  if (llvm::none_of(module, [](llvm::Function &function) {
        return function.getName().starts_with("__nv_") && !function.use_empty();
      }))
    return Error::success();
  std::string path = findLibdevice();
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library =
      path.empty()
          ? nullptr
          : llvm::getLazyIRFileModule(path, problem, module.getContext());
  if (!library)
    return internalError(
        "cannot read libdevice.10.bc; set KB_LIBDEVICE to its path");
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded))
    return internalError("cannot link {0}", path);
  for (llvm::GlobalValue &value : module.global_values()) {
    auto *function = llvm::dyn_cast<llvm::Function>(&value);
    if (!value.isDeclaration() &&
        (!function ||
         function->getCallingConv() != llvm::CallingConv::PTX_Kernel))
      value.setLinkage(llvm::GlobalValue::InternalLinkage);
  }
  return runPasses(
      module, machine,
      "nvvm-reflect,always-inline,globaldce,function(sroa,sccp,simplifycfg)");
}

/// How far to unroll is the schedule's choice, so ptxas must leave loops alone.
static void forbidUnrolling(llvm::Function &function) {
  llvm::LLVMContext &context = function.getContext();
  SmallVector<std::pair<const llvm::BasicBlock *, const llvm::BasicBlock *>>
      edges;
  llvm::FindFunctionBackedges(function, edges);
  for (auto [latch, header] : edges) {
    llvm::MDNode *hint = llvm::MDNode::get(
        context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
    llvm::MDNode *loop = llvm::MDNode::getDistinct(context, {nullptr, hint});
    loop->replaceOperandWith(0, loop);
    const_cast<llvm::BasicBlock *>(latch)->getTerminator()->setMetadata(
        llvm::LLVMContext::MD_loop, loop);
  }
}

/// `mma.sync` of FP8 came with PTX 8.4, which other kernels should not need.
static int ptxVersionFor(const llvm::Module &module, const Target &target) {
  for (const llvm::Function &function : module)
    for (const llvm::Instruction &each : llvm::instructions(function))
      if (const auto *call = dyn_cast<llvm::CallInst>(&each))
        if (const auto *ptx =
                dyn_cast<llvm::InlineAsm>(call->getCalledOperand());
            ptx && ptx->getAsmString().starts_with(
                       "mma.sync.aligned.m16n8k32.row.col.f32"))
          return std::max(ptxVersion(target), 84);
  return ptxVersion(target);
}

/// ptxas 13.0 folds the `b` of a 64-bit `mul.hi(x, y) - b` into the multiply as
/// `-b`, and loses the carry where its low word is 0. So no 64-bit value is
/// negated: `a - b` becomes `a + ~b + 1`. LLVM would undo that in its IR, and
/// makes subtractions of its own as it selects instructions.
static std::string withoutNegations(StringRef ptx) {
  std::string text;
  for (StringRef line : llvm::split(ptx.rtrim('\n'), '\n')) {
    StringRef rest = line.ltrim();
    if (!rest.consume_front("sub.s64") && !rest.consume_front("neg.s64")) {
      text.append(line).push_back('\n');
      continue;
    }
    SmallVector<StringRef, 3> operands(
        llvm::split(rest.split(';').first.trim(), ", "));
    text += llvm::formatv(
        "\t{{ .reg .b64 t; not.b64 t, {2}; add.s64 t, t, {1}; "
        "add.s64 {0}, t, 1; }\n",
        operands.front(), operands.size() == 3 ? operands[1] : "0",
        operands.back());
  }
  return text;
}

Expected<std::string> kb::emitPtx(llvm::Module &module, const Target &target) {
  std::string version = "+ptx" + std::to_string(ptxVersionFor(module, target));
  KB_ASSIGN(auto machine, machineFor(module, "nvptx64-nvidia-cuda", target.arch,
                                     version, llvm::CodeGenOptLevel::Default));
  KB_TRY(linkLibdevice(module, *machine));
  KB_TRY(runPasses(
      module, *machine,
      "function(instsimplify,early-cse,loop-mssa(loop-rotate,licm),dce)"));
  for (llvm::Function &function : module)
    if (!function.isDeclaration())
      forbidUnrolling(function);
  KB_ASSIGN(std::string ptx,
            emitFile(module, *machine, llvm::CodeGenFileType::AssemblyFile));
  return withoutNegations(ptx);
}

Expected<std::string> kb::emitHostObject(llvm::Module &module, bool optimize) {
  static const std::string features = [] {
    llvm::SubtargetFeatures list;
    for (const auto &feature : llvm::sys::getHostCPUFeatures())
      // The host's own conversion to bf16 flushes subnormals, which a GPU
      // keeps.
      list.AddFeature(feature.first(), feature.second &&
                                           !feature.first().contains("bf16") &&
                                           feature.first() != "avxneconvert");
    return list.getString();
  }();
  // Unoptimised, LLVM 22.1.0 garbles a bf16 that one intrinsic hands another.
  optimize |= llvm::any_of(module, [](const llvm::Function &function) {
    return function.getReturnType()->getScalarType()->isBFloatTy();
  });
  KB_ASSIGN(auto machine, machineFor(module, llvm::sys::getProcessTriple(),
                                     "generic", features,
                                     optimize ? llvm::CodeGenOptLevel::Less
                                              : llvm::CodeGenOptLevel::None));
  return emitFile(module, *machine, llvm::CodeGenFileType::ObjectFile);
}
