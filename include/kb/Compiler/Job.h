// One module on its way through the compiler.

#ifndef KB_COMPILER_JOB_H
#define KB_COMPILER_JOB_H

#include "kb/Compiler/Pipeline.h"
#include "kb/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Support/Timing.h"

namespace kb {

/// Turns MLIR's diagnostics into errors.
class Job {
public:
  /// Starts with an empty module for `target`.
  explicit Job(const Target &target);
  /// Likewise, but operations can move between the two. While it lives, it
  /// hears this one's diagnostics too.
  Job sibling() const;

  /// Takes text or bytecode.
  Error parse(StringRef text, StringRef fileName);
  Error load(const GraphModule &graph);
  /// The same for equal modules, whatever their locations and MLIR's flags.
  std::string print() const;
  /// As MLIR's flags ask, and with `lineInfo` its locations.
  std::string printForReader() const;
  std::string bytecode() const;
  /// For a module that serves any target.
  void forgetTarget();
  Error verify();
  /// `name` stands for the passes in a report of times.
  Error run(function_ref<void(mlir::OpPassManager &)> addPasses,
            StringRef name = "passes");
  Error advanceTo(Stage stage);
  /// Leaves only primitives, and optimises nothing.
  Error lowerToPrimitives();
  /// The error that the diagnostics so far describe.
  Error diagnosed();

  /// Lowers the rest of the way from kbt, and gives the kernels in order.
  Expected<std::vector<Kernel>> generate();
  /// Likewise, with the launches and buffers of the module's graph.
  Expected<Program> generateProgram();
  /// Of all kernels together, from the llvm stage.
  Expected<std::string> ptx();

private:
  Job(std::shared_ptr<mlir::MLIRContext> shared, const Target &target,
      bool isUsers);

  // Declared first, so that it outlives the module.
  std::shared_ptr<mlir::MLIRContext> context;

public:
  mlir::OwningOpRef<mlir::ModuleOp> module;
  Target target;
  /// Set for IR that a user wrote or edited: it is verified after each pass,
  /// and a failure is theirs and not kb's.
  bool isUsers = false;
  /// Whether PTX says which line each instruction comes from.
  bool lineInfo = false;
  /// If set, it sees each pass manager before that runs.
  std::function<void(mlir::PassManager &)> instrument;
  mlir::TimingScope timing;

private:
  std::string diagnostics;
  mlir::ScopedDiagnosticHandler handler;
};

/// Makes the next Job of this thread start with a new context.
void dropThreadContext();

/// Runs `work`; see `surviveCompilerCrashes`. After a crash, what `work` had
/// made is lost.
Error runGuarded(function_ref<Error()> work);

template <typename Work> auto guarded(Work work) -> decltype(work()) {
  std::optional<typename decltype(work())::value_type> result;
  KB_TRY(runGuarded([&] { return work().moveInto(result); }));
  return std::move(*result);
}

/// The graph's function: the first that is not a kernel.
Expected<mlir::func::FuncOp> graphOf(mlir::ModuleOp module);

/// From the llvm stage. Each location becomes one line, with its debug scope.
LogicalResult addLineInfo(mlir::ModuleOp module);

/// Adds the function of `graph`, made of kb.op.
Error importGraph(const Graph &graph, mlir::ModuleOp module);

/// What its operator calls it; null unless a kb.op gives it.
mlir::StringAttr resultNameOf(Value result);

/// The buffers and launches of a function of kb.kernel or kbt.launch. Launch
/// `i` names kernel `i`.
Expected<Program> planBuffers(mlir::func::FuncOp graph, const Target &target);

/// For each launch of a function of kb.kernel: whether it follows another in a
/// run, reads nothing that the run has written, and writes nothing that the one
/// before touches.
std::vector<bool> selfContainedLaunches(mlir::func::FuncOp graph,
                                        const Program &program);

/// Fills in `KernelPlan::backward`, for those kernels that are reversible.
void chooseDirections(Plan &plan, ArrayRef<bool> isReversible);

/// Fills in the bytes and flops of `plan`, from the kernel stage.
void describeKernels(mlir::func::FuncOp graph, Plan &plan);
void describeKernel(KernelOp kernel, KernelPlan &plan);

/// Fills in the launches and the kernels of `plan`, from the kernel stage.
Error planKernels(Job &job, mlir::func::FuncOp graph, Plan &plan);

} // namespace kb

#endif // KB_COMPILER_JOB_H
