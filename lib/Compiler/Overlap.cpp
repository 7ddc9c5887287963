// Finds the launches that may run at the same time as the one before.

#include "kb/Compiler/Job.h"

using namespace mlir;
using namespace kb;

/// An output and the input that it replaces may be one memory.
static unsigned memoryOf(const Program &program, unsigned buffer) {
  int replaced = program.buffers[buffer].replaces;
  return replaced >= 0 ? replaced : buffer;
}

static bool mayOverlap(const Program &program, unsigned a, unsigned b) {
  const ProgramBuffer &x = program.buffers[a], &y = program.buffers[b];
  if (x.role != ProgramBuffer::Role::Temporary || x.role != y.role)
    return memoryOf(program, a) == memoryOf(program, b);
  return x.workspaceOffset < y.workspaceOffset + y.spec.storageBytes() &&
         y.workspaceOffset < x.workspaceOffset + x.spec.storageBytes();
}

/// Only a wait is promised to make earlier launches' stores visible, even if
/// those have ended. So reading any of them rules a launch out.
std::vector<bool> kb::selfContainedLaunches(func::FuncOp graph,
                                            const Program &program) {
  std::vector<bool> found, isWritten(program.buffers.size());
  const Launch *before = nullptr;
  for (auto [kernel, launch] :
       llvm::zip_equal(graph.getOps<KernelOp>(), program.launches)) {
    bool isOwn = before && !launch.setUp;
    for (unsigned operand : launch.operands)
      isOwn = isOwn && !isWritten[memoryOf(program, operand)];
    ArrayRef<unsigned> results =
        ArrayRef(launch.operands).take_back(kernel.getNumResults());
    for (unsigned result : results) {
      isOwn = isOwn && llvm::none_of(before->operands, [&](unsigned other) {
                return mayOverlap(program, result, other);
              });
      isWritten[memoryOf(program, result)] = !launch.setUp;
    }
    found.push_back(isOwn);
    before = launch.setUp ? before : &launch;
  }
  return found;
}
