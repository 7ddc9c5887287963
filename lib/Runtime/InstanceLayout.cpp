// Lays out an Instance's allocation and binds kernel parameters to memory.

#include "kb/Runtime/InstanceLayout.h"

#include "kb/Program/InPlace.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace kb;

static int64_t padded(int64_t bytes) {
  constexpr int64_t kAlignment = 256;
  return llvm::divideCeilSigned(bytes, kAlignment) * kAlignment;
}

InstanceLayout::InstanceLayout(const Program &program)
    : program(program), updatedInPlace(outputsUpdatedInPlace(program)) {
  for (size_t i = 0, count = program.numBound(); i < count; ++i)
    boundBytes.push_back(program.buffers[i].spec.storageBytes());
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
  splitWorkspace();
}

void InstanceLayout::splitWorkspace() {
  isKept.resize(program.buffers.size());
  for (const Launch &launch : program.launches)
    if (launch.setUp)
      for (unsigned operand : launch.operands)
        isKept[operand] = true;
  keptEnd = workspaceOffset;
  transientBegin = totalBytes();
  for (size_t i = boundBytes.size(); i < program.buffers.size(); ++i) {
    const ProgramBuffer &temporary = program.buffers[i];
    int64_t begin = workspaceOffset + temporary.workspaceOffset;
    if (isKept[i])
      keptEnd =
          std::max(keptEnd, padded(begin + temporary.spec.storageBytes() + 1));
    else
      transientBegin = std::min(transientBegin, begin);
  }
}

Error InstanceLayout::checkBound(ArrayRef<Span> bound) const {
  size_t count = boundBytes.size() + program.sizes.size();
  if (bound.size() != count)
    return invalid("{0} buffers are bound, and the program needs {1}",
                   bound.size(), count);
  for (auto [size, span] :
       llvm::zip_equal(program.sizes, bound.drop_front(boundBytes.size())))
    KB_TRY(size.check(static_cast<int64_t>(span.address)));
  Shape steps = stepsIn(program, bound);
  for (size_t i = 0; i < boundBytes.size(); ++i) {
    const ProgramBuffer &buffer = program.buffers[i];
    int64_t needed =
        buffer.shape.empty() ? boundBytes[i] : buffer.bytesAt(steps);
    if (bound[i].bytes < needed)
      return invalid("buffer '{0}' is bound to {1} bytes, and needs {2}",
                     buffer.name, bound[i].bytes, needed);
    if ((buffer.shape.empty() ? bound[i].bytes : needed) > 0 &&
        (bound[i].address == 0 || bound[i].address % 16 != 0))
      return invalid("buffer '{0}' is bound to address {1:x}, must be a "
                     "non-zero multiple of 16",
                     buffer.name, bound[i].address);
  }
  return Error::success();
}

SmallVector<InstanceLayout::Copy>
InstanceLayout::copiesFor(ArrayRef<Span> bound) const {
  SmallVector<Copy> copies;
  for (unsigned output : updatedInPlace)
    if (Span to = bound[output], from = bound[program.buffers[output].replaces];
        to.address != from.address)
      copies.push_back(
          {to.slice(0, boundBytes[output]), from.slice(0, boundBytes[output])});
  return copies;
}

InstanceLayout::Origin InstanceLayout::originOf(size_t launch,
                                                size_t param) const {
  constexpr int64_t kWordBytes = sizeof(uint32_t);
  const Launch &call = program.launches[launch];
  const KernelParam &info = program.kernels[call.kernel].params[param];
  if (info.kind == KernelParam::Kind::ErrorWord)
    return {-1, static_cast<int64_t>(launch) * kWordBytes, kWordBytes};
  if (info.kind == KernelParam::Kind::Scratch)
    return {-1, scratchOffsets[launch][param], info.scratchBytes};
  if (info.kind == KernelParam::Kind::Size && program.sizes.empty())
    return {.offset = info.bound, .isValue = true};
  if (info.kind == KernelParam::Kind::Size)
    return {static_cast<int>(boundBytes.size() + info.operand)};
  unsigned index = call.operands[info.operand];
  if (index < boundBytes.size())
    return {static_cast<int>(index)};
  const ProgramBuffer &temporary = program.buffers[index];
  return {-1, workspaceOffset + temporary.workspaceOffset,
          temporary.spec.storageBytes(), !isKept[index], isKept[index]};
}

Span InstanceLayout::spanOf(size_t launch, size_t param, ArrayRef<Span> bound,
                            uint64_t base) const {
  Origin origin = originOf(launch, param);
  return origin.buffer >= 0 ? bound[origin.buffer]
                            : Span{origin.isValue ? 0 : base}.slice(
                                  origin.offset, origin.bytes);
}

Error InstanceLayout::failedCheck(ArrayRef<uint32_t> words) const {
  for (auto [word, launch] : llvm::zip_first(words, program.launches))
    if (word != 0)
      return makeError(checkFailure(program.kernels[launch.kernel], word));
  return Error::success();
}

SmallVector<Span> kb::withSizes(const Program &program,
                                ArrayRef<Span> buffers) {
  SmallVector<Span> all(buffers);
  if (!program.sizes.empty() && buffers.size() == program.numBound())
    for (const SizeRange &size : program.sizes)
      all.push_back({static_cast<uint64_t>(size.high)});
  return all;
}

Shape kb::stepsIn(const Program &program, ArrayRef<Span> bound) {
  Shape steps;
  if (program.sizes.empty())
    return steps;
  for (auto [size, span] :
       llvm::zip_first(program.sizes, bound.drop_front(program.numBound())))
    steps.push_back(static_cast<int64_t>(span.address) / size.multiple);
  return steps;
}

/// A launch after an empty grid, which is left out, follows another than its
/// kernel expects.
std::vector<bool> kb::overlappingLaunches(const Program &program) {
  std::vector<bool> overlaps;
  bool followsLaunch = false;
  for (const Launch &launch : program.launches) {
    const Kernel &kernel = program.kernels[launch.kernel];
    overlaps.push_back(!launch.setUp &&
                       (std::exchange(followsLaunch, kernel.blocks > 0) ||
                        launch.startsEarly) &&
                       kernel.dependent);
  }
  return overlaps;
}

Failure kb::checkFailure(const Kernel &kernel, uint32_t word) {
  if (word > kernel.checks.size())
    return takeFailure(
        internalError("kernel '{0}' reported check {1}, and has only {2}",
                      kernel.name, word, kernel.checks.size()));
  return {ErrorKind::Invalid, kernel.checks[word - 1]};
}
