// Lays out an Instance's allocation and binds kernel parameters to memory.

#include "kb/Runtime/InstanceLayout.h"

#include "llvm/Support/MathExtras.h"

using namespace kb;

static int64_t padded(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  return llvm::divideCeilSigned(bytes, kAlignment) * kAlignment;
}

InstanceLayout::InstanceLayout(const Program &program) : program(program) {
  for (const Kernel &kernel : program.kernels)
    for (const KernelParam &param : kernel.params)
      if (param.kind == KernelParam::Kind::ErrorWord)
        errorWords = program.launches.size();

  int64_t end = padded(static_cast<int64_t>(errorWords * sizeof(uint32_t)));
  for (const Launch &launch : program.launches) {
    SmallVector<int64_t> &offsets = scratchOffsets.emplace_back();
    for (const KernelParam &param : program.kernels[launch.kernel].params) {
      offsets.push_back(end);
      if (param.kind == KernelParam::Kind::Scratch)
        end += padded(param.scratchBytes);
    }
  }
  workspaceOffset = end;
}

Error InstanceLayout::checkBound(ArrayRef<Span> bound) const {
  if (bound.size() != program.numBound())
    return invalid("{0} buffers are bound, and the program needs {1}",
                   bound.size(), program.numBound());
  for (size_t i = 0; i < bound.size(); ++i) {
    const ProgramBuffer &buffer = program.buffers[i];
    int64_t needed = buffer.spec.storageBytes();
    if (bound[i].bytes < needed)
      return invalid("buffer '{0}' is bound to {1} bytes, and needs {2}",
                     buffer.name, bound[i].bytes, needed);
    if (bound[i].bytes > 0 &&
        (bound[i].address == 0 || bound[i].address % 16 != 0))
      return invalid("buffer '{0}' is bound to address {1:x}, must be a "
                     "non-zero multiple of 16",
                     buffer.name, bound[i].address);
  }
  return Error::success();
}

Span InstanceLayout::spanOf(size_t launch, size_t param, ArrayRef<Span> bound,
                            uint64_t base) const {
  const Launch &call = program.launches[launch];
  const KernelParam &info = program.kernels[call.kernel].params[param];
  if (info.kind == KernelParam::Kind::ErrorWord)
    return {base + launch * sizeof(uint32_t), sizeof(uint32_t)};
  if (info.kind == KernelParam::Kind::Scratch)
    return {base + scratchOffsets[launch][param], info.scratchBytes};
  unsigned index = call.operands[info.operand];
  if (index < bound.size())
    return bound[index];
  const ProgramBuffer &temporary = program.buffers[index];
  return {base + workspaceOffset + temporary.workspaceOffset,
          temporary.spec.storageBytes()};
}

Error InstanceLayout::failedCheck(ArrayRef<uint32_t> words) const {
  for (size_t launch = 0; launch < words.size(); ++launch) {
    uint32_t word = words[launch];
    if (word == 0)
      continue;
    const Kernel &kernel = program.kernels[program.launches[launch].kernel];
    if (word > kernel.checks.size())
      return internalError("kernel '{0}' reported check {1}, and has only {2}",
                           kernel.name, word, kernel.checks.size());
    return makeError({ErrorKind::Invalid, kernel.checks[word - 1]});
  }
  return Error::success();
}
