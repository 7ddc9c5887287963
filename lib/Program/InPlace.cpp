#include "kb/Program/InPlace.h"

#include "llvm/ADT/STLExtras.h"

using namespace kb;

std::vector<unsigned> kb::outputsUpdatedInPlace(const Program &program) {
  std::vector<unsigned> found;
  std::vector<bool> isSeen(program.buffers.size());
  for (const Launch &launch : program.launches) {
    for (unsigned operand : launch.operands) {
      if (!isSeen[operand] && program.buffers[operand].replaces >= 0 &&
          program.buffers[operand].spec.numElements() > 0 &&
          llvm::count(launch.operands, operand) > 1)
        found.push_back(operand);
      isSeen[operand] = true;
    }
  }
  return found;
}
