// The compiler as the rest of kb sees it. This header is free of MLIR, and
// every function may be called from any thread.

#ifndef KB_COMPILER_COMPILER_H
#define KB_COMPILER_COMPILER_H

#include "kb/Program/Program.h"
#include "kb/Support/Graph.h"
#include "kb/Support/Knobs.h"
#include "kb/Support/Target.h"

#include <functional>
#include <map>
#include <memory>
#include <set>

namespace kb {

/// The forms that a graph takes, in order. `Op` is the graph of `kb.op`, and
/// `Kb` its primitives.
enum class Stage : uint8_t { Op, Kb, Kernel, Kbt, Llvm, Ptx, Cubin };

/// "op", "kb", "kernel", "kbt", "llvm", "ptx" or "cubin".
StringRef toString(Stage stage);

/// Multiply-adds count as two operations.
struct Arithmetic {
  double flops = 0;
  /// The operands' type, which decides the peak rate.
  DType dtype = DType::F32;
  bool tf32 = false;
  /// Whether f32 is multiplied as pieces of bf16, six products for one.
  bool inPieces = false;

  /// One multiprocessor's nominal rate, on the fastest unit for the type.
  double flopsPerClock(const Target &target) const {
    double tensor = target.hasWarpGroups() ? 4096 : 2048;
    if (byteWidth(dtype) <= 2)
      return 2 * tensor / static_cast<double>(byteWidth(dtype));
    return tf32 ? tensor / 2 : inPieces ? tensor / 6 : 256;
  }
};

/// One kernel, fused and laid out, that waits for a config.
struct KernelPlan {
  std::string name;
  /// A module that holds this kernel alone. It has all sizes, strides and
  /// alignments and no name from the graph, so equal kernels have equal text.
  std::string ir;
  std::shared_ptr<const KnobSpace> space;
  /// Asks for `Kernel::dependent`, where the target is a GPU that has it. That
  /// changes the code, so it is part of what names a compiled kernel.
  bool dependent = false;
  /// Whether each of its launches needs nothing of the run's earlier ones. As a
  /// dependent it then works beside the launch before, and waits at its end.
  bool selfContained = false;
  /// Whether it is compiled with `kb.backward`, which also names its code. Both
  /// directions share a config.
  bool backward = false;
  /// What one launch must move and compute.
  int64_t bytes = 0;
  Arithmetic arithmetic;
  /// The config that the graph has written on it, if any.
  KnobLimits pins;
  /// The first place in the user's source that it comes from, for messages.
  std::string source;
  /// By the message of a check, the lines or nodes that its launches have it
  /// from.
  std::map<std::string, std::set<std::string>> checkSources;
  /// With `PlanOptions::lineInfo`: `ir` with its locations, as bytecode. The
  /// code is then compiled from this, so it is part of what names that code.
  std::string locatedIr;
};

/// Bytes of one bound buffer that any implementation must move.
struct Traffic {
  unsigned buffer = 0;
  int64_t bytes = 0;
  /// If not -1, an output whose size depends on data: `bytes` is for its upper
  /// bound, and shrinks in proportion to its count.
  int scalesWithOutput = -1;
};

/// A graph after all that does not depend on a config.
struct Plan {
  Target target;
  std::vector<Traffic> traffic;
  /// Of the contractions.
  Arithmetic arithmetic;
  /// The graph as it was given, before any pass.
  GraphModule module;
  /// The same as text with no locations, which keys what is cached for it.
  std::string source;
  /// As in `PlanOptions`.
  bool lineInfo = false;
  /// The Program, with no kernels in it yet.
  Program skeleton;
  /// The distinct kernels, as `skeleton.launches` number them.
  std::vector<KernelPlan> kernels;
  /// For each launch, the operators that it holds all or part of, each with the
  /// number of its `kb.op` in the op stage after a "#".
  std::vector<std::vector<std::string>> operators;
  /// For each launch, the lines or nodes of the user's that it comes from.
  std::vector<std::vector<std::string>> sources;
};

/// Keeps bytes between runs. A key is any text, and says nothing of the
/// compiler's build, which the store must add. Both functions may be empty, and
/// are called from many threads.
struct ByteStore {
  std::function<std::optional<std::string>(StringRef key)> load;
  std::function<void(StringRef key, StringRef bytes)> save;
};

/// A refusal by an operator's definition is `Invalid` and names the input or
/// attribute; an unknown operator is `Unsupported`.
Expected<GraphModule> buildModule(const Graph &graph);

struct PlanOptions {
  /// Saves a large graph the passes that form its kernels, which take most of
  /// the time.
  ByteStore store;
  /// Whether the kernels' code says which line each instruction comes from.
  bool lineInfo = false;
};

Expected<Plan> planModule(const GraphModule &module, const Target &target,
                          const PlanOptions &options = {});

/// `buildModule`, and then `planModule`.
Expected<Plan> planGraph(const Graph &graph, const Target &target,
                         const PlanOptions &options = {});

/// Gives the same bytes for the same arguments.
Expected<Kernel> compileKernel(const KernelPlan &plan, const Config &config,
                               const Target &target);

/// `kernels` are those of `plan.kernels`, compiled.
Program linkProgram(const Plan &plan, std::vector<Kernel> kernels);

/// From now on, a crash inside the compiler is an `Internal` error of the call
/// that caused it. It takes over the process's handlers for such signals.
void surviveCompilerCrashes();

/// What `ptxas` says of a kernel, so that no GPU is needed.
struct AssemblerReport {
  int registers = 0;
  int64_t spillBytes = 0;
};
/// `Unsupported` where there is no assembler.
Expected<AssemblerReport> assemblerReport(const KernelPlan &plan,
                                          const Config &config,
                                          const Target &target);

} // namespace kb

#endif // KB_COMPILER_COMPILER_H
