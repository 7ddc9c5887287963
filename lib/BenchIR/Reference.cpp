// Compiles a graph's reference. A model's has hundreds of kernels, most of them
// twins, so each distinct one is compiled once, and on all cores.

#include "kb/BenchIR/Reference.h"

#include "kb/Compiler/Job.h"
#include "kb/Compiler/Parallel.h"

using namespace mlir;
using namespace kb;

/// A module that holds `kernel` alone, under a name that all share.
static std::string printAlone(func::FuncOp kernel, const Target &target) {
  OwningOpRef<ModuleOp> module = ModuleOp::create(kernel.getLoc());
  setTarget(*module, target);
  func::FuncOp copy = kernel.clone();
  copy.setName("reference");
  module->push_back(copy);
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, OpPrintingFlags().assumeVerified());
  return text;
}

static Expected<Kernel> compileAlone(StringRef text, const Target &target) {
  return guarded([&]() -> Expected<Kernel> {
    Job job(target);
    KB_TRY(job.parse(text, "reference.mlir"));
    KB_ASSIGN(std::vector<Kernel> kernels, job.generate());
    return std::move(kernels.front());
  });
}

/// Gives the Program with no kernels, and their text in `texts`.
static Expected<Program> lower(StringRef source, const Target &target,
                               ReferenceKind kind,
                               std::vector<std::string> &texts) {
  Job job(target);
  KB_TRY(job.parse(source, "op.mlir"));
  KB_TRY(job.lowerToPrimitives());
  KB_TRY(job.run([&](OpPassManager &passes) {
    passes.addPass(createReference(
        {kind == ReferenceKind::Magnitudes, kind == ReferenceKind::Perturbed}));
  }));
  KB_TRY(job.verify());
  KB_ASSIGN(func::FuncOp graph, graphOf(*job.module));
  KB_ASSIGN(Program program, planBuffers(graph, target));
  SymbolTable symbols(*job.module);
  llvm::StringMap<unsigned> known;
  for (auto [launch, op] :
       llvm::zip_equal(program.launches, graph.getOps<kbt::LaunchOp>())) {
    auto [entry, isNew] = known.try_emplace(
        printAlone(symbols.lookup<func::FuncOp>(op.getKernel()), target),
        texts.size());
    launch.kernel = entry->second;
    if (isNew)
      texts.push_back(entry->first().str());
  }
  return program;
}

Expected<Program> kb::compileReference(StringRef source, const Target &target,
                                       ReferenceKind kind) {
  std::vector<std::string> texts;
  KB_ASSIGN(Program program,
            guarded([&] { return lower(source, target, kind, texts); }));
  program.kernels.resize(texts.size());
  // A few are not worth a context on another thread.
  int threads = texts.size() > 8 ? 0 : 1;
  KB_TRY(forEachInParallel(texts.size(), threads, [&](size_t index) {
    return compileAlone(texts[index], target).moveInto(program.kernels[index]);
  }));
  return program;
}
