#include "kb/Compiler/Pipeline.h"
#include "kb/Compiler/Plugins.h"
#include "kb/Transforms/ImportLinalg.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

#include <mutex>

namespace kb {
#define GEN_PASS_REGISTRATION
#include "kb/Transforms/Passes.h.inc"
} // namespace kb

using namespace mlir;
using namespace kb;

static constexpr std::array<llvm::StringLiteral, 7> kStageNames = {
    "op", "kb", "kernel", "kbt", "llvm", "ptx", "cubin"};

StringRef kb::toString(Stage stage) {
  return kStageNames[static_cast<size_t>(stage)];
}

std::optional<Stage> kb::parseIrStage(StringRef name) {
  auto stage =
      static_cast<Stage>(llvm::find(kStageNames, name) - kStageNames.begin());
  return stage <= Stage::Llvm ? std::optional(stage) : std::nullopt;
}

void kb::registerDialects(DialectRegistry &registry) {
  registry
      .insert<KBDialect, kbt::KBTDialect, arith::ArithDialect,
              func::FuncDialect, math::MathDialect, scf::SCFDialect,
              vector::VectorDialect, LLVM::LLVMDialect, NVVM::NVVMDialect>();
  registerInputDialects(registry);
}

void kb::addPassesFor(Stage stage, OpPassManager &passes) {
  switch (stage) {
  case Stage::Op:
    passes.addPass(createImportLinalg());
    passes.addPass(createCheckGraph());
    passes.addPass(createFoldNorms());
    break;
  case Stage::Kb:
    passes.addPass(createExpandOps());
    break;
  case Stage::Kernel:
    passes.addPass(createFuseChains());
    passes.addPass(createFindContractions());
    passes.addPass(createSplitSorts());
    passes.addPass(createSimplifyIndex());
    passes.addPass(createFuse());
    passes.addPass(createPlaceResults());
    passes.addPass(createAssignLayout());
    passes.addPass(createPackFactors());
    passes.addPass(createSimplifyIndex());
    passes.addPass(createMergeSiblings());
    break;
  case Stage::Kbt:
    passes.addPass(createChooseConfig());
    passes.addPass(createSchedule());
    break;
  case Stage::Llvm:
    passes.addPass(createExpandCollectives());
    passes.addPass(createToNvvm());
    break;
  default:
    break;
  }
}

static llvm::cl::ValuesClass irStages() {
  llvm::cl::ValuesClass stages = {
      {"op", static_cast<int>(Stage::Op), ""},
      {"kb", static_cast<int>(Stage::Kb), ""},
      {"kernel", static_cast<int>(Stage::Kernel), ""},
      {"kbt", static_cast<int>(Stage::Kbt), ""},
      {"llvm", static_cast<int>(Stage::Llvm), ""}};
  return stages;
}

namespace {
struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<Stage> first{*this, "first", llvm::cl::desc("The first stage to make"),
                      llvm::cl::init(Stage::Op), irStages()};
  Option<Stage> last{*this, "last", llvm::cl::desc("The last stage to make"),
                     llvm::cl::init(Stage::Llvm), irStages()};
};
} // namespace

void kb::registerPasses() {
  static std::once_flag once;
  std::call_once(once, [] {
    registerKbPasses();
    registerCanonicalizerPass();
    registerCSEPass();
    registerLoopInvariantCodeMotionPass();
    registerLocationSnapshotPass();
    registerPrintIRPass();
    registerPrintOpStatsPass();
    registerSCCPPass();
    registerStripDebugInfoPass();
    registerSymbolDCEPass();
    registerViewOpGraphPass();
    PassPipelineRegistration<PipelineOptions>(
        "kb-pipeline", "Lower a graph to the llvm and nvvm dialects",
        [](OpPassManager &passes, const PipelineOptions &options) {
          for (Stage stage :
               {Stage::Op, Stage::Kb, Stage::Kernel, Stage::Kbt, Stage::Llvm})
            if (stage >= options.first.getValue() &&
                stage <= options.last.getValue())
              addPassesFor(stage, passes);
        });
  });
}
