// kb-opt runs kb's passes on MLIR text, each alone or all as --kb-pipeline.

#include "kb/Compiler/Tools.h"

#include "kb/Compiler/MlirText.h"
#include "kb/Compiler/Pipeline.h"
#include "kb/Compiler/Plugins.h"
#include "kb/Ops/Notation.h"
#include "kb/Support/Output.h"
#include "kb/Support/Text.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

#include <csignal>

using namespace kb;

/// As MLIR's own driver, but within kb's limits, and a failure leaves the
/// output file as it was.
static Expected<mlir::LogicalResult> run(ArrayRef<std::string> definitions,
                                         StringRef input, StringRef output,
                                         mlir::DialectRegistry &registry) {
  for (const std::string &path : definitions) {
    KB_ASSIGN(std::string bytes, readFile(path));
    KB_TRY(defineOperators(bytes, path));
  }
  StringRef name = input == "-" ? "<stdin>" : input;
  KB_ASSIGN(std::string text, readFile(input));
  KB_ASSIGN(text, mlirText(text, input));
  auto given = mlir::MlirOptMainConfig::createFromCLOptions(), config = given;
  if (takeStatisticsFlag())
    config.setPassPipelineSetupFn([&](mlir::PassManager &passes) {
      addStatistics(passes);
      return given.setupPassPipeline(passes);
    });
  std::string printed;
  llvm::raw_string_ostream buffer(printed);
  llvm::raw_ostream &standardOutput = llvm::outs();
  mlir::LogicalResult result = mlir::MlirOptMain(
      output == "-" ? standardOutput : buffer,
      llvm::MemoryBuffer::getMemBuffer(text, name), registry, config);
  if (mlir::succeeded(result) && output != "-")
    KB_TRY(writeFile(output, std::move(printed)));
  return result;
}

/// Takes their flags out of `arguments`. MLIR would load them too late for
/// their passes to be flags, and would go on after a failure.
static Error loadPlugins(SmallVector<char *> &arguments) {
  for (size_t at = 1; at < arguments.size();) {
    auto [flag, path] = StringRef(arguments[at]).split('=');
    bool takesNext = flag == arguments[at];
    if ((flag != "--load-pass-plugin" && flag != "-load-pass-plugin") ||
        at + takesNext == arguments.size()) {
      ++at;
      continue;
    }
    KB_TRY(loadPassPlugin(takesNext ? arguments[at + 1] : path));
    arguments.erase(&arguments[at], &arguments[at] + 1 + takesNext);
  }
  return Error::success();
}

static int refuse(Error error) {
  llvm::errs() << "kb-opt: error: " << llvm::toString(std::move(error)) << "\n";
  return 2;
}

int kb::runOptMain(int argc, char **argv) {
  SmallVector<char *> arguments(argv, argv + argc);
  if (Error error = loadPlugins(arguments))
    return refuse(std::move(error));
  argc = static_cast<int>(arguments.size());
  argv = arguments.data();
  // Those so far belong to LLVM's back ends.
  llvm::cl::HideUnrelatedOptions(ArrayRef<const llvm::cl::OptionCategory *>());
  llvm::cl::list<std::string> definitions(
      "define", llvm::cl::value_desc("FILE.kb"),
      llvm::cl::desc("Add the operators of this file; may be repeated"));
  mlir::DialectRegistry registry;
  kb::registerDialects(registry);
  kb::registerPasses();
  auto [input, output] = mlir::registerAndParseCLIOptions(
      argc, argv, "kb's pass driver\n", registry);
  auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return mlir::asMainReturnCode(
        mlir::MlirOptMain(argc, argv, input, output, registry));

  llvm::InitLLVM crashReports(argc, argv);
  std::signal(SIGXFSZ, SIG_IGN);
  Expected<mlir::LogicalResult> result =
      run(std::vector<std::string>(definitions.begin(), definitions.end()),
          input, output, registry);
  return result ? mlir::asMainReturnCode(*result) : refuse(result.takeError());
}
