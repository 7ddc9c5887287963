// From LLVM IR to PTX, cubin, or an object for the simulator.

#ifndef KB_TARGET_CODEGEN_H
#define KB_TARGET_CODEGEN_H

#include "kb/Support/Target.h"

namespace llvm {
class Module;
} // namespace llvm

namespace kb {

/// Links what the module calls of libdevice.
Expected<std::string> emitPtx(llvm::Module &module, const Target &target);

/// Without `optimize` the code is several times slower, and comes much sooner.
Expected<std::string> emitHostObject(llvm::Module &module, bool optimize);

/// As 83 for 8.3: the oldest PTX that has all that kb emits, so that older
/// drivers take it.
inline int ptxVersion(const Target &target) {
  return target.capability >= 100 ? 87 : 83;
}

/// `KB_PTXAS`, else those beside kb, on the path and in the CUDA toolkit.
const std::vector<std::string> &installedAssemblers();
/// The first of those that takes kb's PTX for `target`, or empty.
std::string findAssembler(const Target &target);
/// Empty if there is none. It looks at `KB_LIBDEVICE`, beside kb, and in the
/// CUDA toolkit.
std::string findLibdevice();

struct Assembled {
  std::string cubin;
  int registers = 0;
  int64_t spillBytes = 0;
};

/// `Unsupported` where there is no assembler.
Expected<Assembled> assemble(StringRef ptx, const Target &target);

} // namespace kb

#endif // KB_TARGET_CODEGEN_H
