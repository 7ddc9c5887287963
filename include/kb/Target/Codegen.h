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

/// Empty if there is none. It looks at `KB_PTXAS`, beside kb, on the path, and
/// in the CUDA toolkit.
std::string findAssembler();
/// Likewise, from `KB_LIBDEVICE`.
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
