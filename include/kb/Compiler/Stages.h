// Compiles a whole module stage by stage, for people who work on passes. This
// header is free of MLIR.

#ifndef KB_COMPILER_STAGES_H
#define KB_COMPILER_STAGES_H

#include "kb/Compiler/Plugins.h"

namespace kb {

/// The module, after a pass that changed it.
struct PassResult {
  std::string pass;
  /// Among all that ran, from 1.
  unsigned number = 0;
  Stage stage = Stage::Op;
  std::string bytecode;
};

struct TraceOptions {
  /// Any stage to resume from, and its file's name for locations. PTX and cubin
  /// carry no launch shape, so they take that of `configs`.
  std::string fromText;
  std::string fromName;
  /// Those of the stages after `fromText` run. The plan's module has its own.
  std::vector<AddedPasses> addedToText;
  /// Passes in MLIR's syntax, which run after those of `Stage::Op`; the
  /// standard pipeline then goes on from the stage that they reach.
  std::string passPipeline;
  /// One for each of the plan's kernels, or none. A kernel that has no config,
  /// here or in its IR, takes the default within `limits`.
  std::vector<Config> configs;
  KnobLimits limits;
  /// Called with each stage that is reached. A plan for the simulator gives
  /// `Ptx` and `Cubin` only where `wantsGpuCode` is set, and `Cubin` needs an
  /// assembler. Several kernels give one PTX module and one cubin.
  std::function<void(Stage, StringRef text)> onStage;
  bool wantsGpuCode = false;
  std::function<void(PassResult)> onPass;
  /// Whether MLIR's flags for printing, timing and statistics apply.
  bool obeysFlags = false;
};

Expected<Program> compileTraced(const Plan &plan, const TraceOptions &options);

/// Whether `program` binds the inputs and outputs that `plan` does.
Error checkSameBuffers(const Program &program, const Plan &plan);

/// Gives "3-kbt.mlir".
std::string fileNameOf(Stage stage);

/// Adds `--mlir-print-ir-after-all`, `--mlir-timing` and their kin to LLVM's
/// command line.
void registerCompilerFlags();
/// Whether any of them is given, which needs `compileTraced`.
bool compilerFlagsWantTrace();

/// Whether `TraceOptions::fromText` is PTX or a cubin, and not IR.
bool isGpuCode(StringRef text);

/// As `compileTraced`, but it ends once `onStage` has had `last`, or a stage
/// after it.
Error traceUntil(Stage last, const Plan &plan, const TraceOptions &options);

} // namespace kb

#endif // KB_COMPILER_STAGES_H
