// Checks a Program so that a device can follow its indices without looking.

#include "kb/Program/Program.h"

#include "kb/Support/Target.h"

using namespace kb;

/// Far beyond any device, and small enough that sums of sizes cannot overflow.
constexpr int64_t kMaxBytes = int64_t(1) << 50;

static Error inRange(const char *field, int64_t value, int64_t low,
                     int64_t high) {
  if (value >= low && value <= high)
    return Error::success();
  return invalid("{0} is {1}, must be in [{2}, {3}]", field, value, low, high);
}

static Error isIndex(const char *field, int64_t value, size_t count) {
  return inRange(field, value, 0, static_cast<int64_t>(count) - 1);
}

static Error multipleOf(const char *field, int64_t value, int64_t step) {
  if (value % step == 0)
    return Error::success();
  return invalid("{0} is {1}, must be a multiple of {2}", field, value, step);
}

static Error validateWindows(const TensorMapSpec &map) {
  size_t count = map.isIm2col() ? map.sizes.size() - 2 : 0;
  if (map.steps.size() != count || map.lower.size() != count ||
      map.upper.size() != count)
    return invalid("the tensor map's corners and steps must have an entry for "
                   "each axis but two, or none");
  for (auto [axis, lower, upper, step] :
       llvm::enumerate(map.lower, map.upper, map.steps)) {
    int64_t half = windowReachOf(map.sizes.size()) / 2;
    KB_TRY(inRange("a tensor map's lower corner", lower, -half, half - 1));
    KB_TRY(inRange("a tensor map's upper corner", upper,
                   std::max(-half, lower - map.sizes[axis + 1] + 1), half - 1));
    KB_TRY(inRange("a tensor map's step", step, 1, kLargestWindowStep));
  }
  return Error::success();
}

Error kb::validate(const TensorMapSpec &map) {
  size_t rank = map.sizes.size();
  KB_TRY(inRange("the tensor map's rank", static_cast<int64_t>(rank), 1, 5));
  size_t boxRank = map.isIm2col() ? 2 : rank;
  if (map.box.size() != boxRank || map.strideBytes.size() != rank - 1)
    return invalid("the tensor map has {0} box sizes and {1} strides, must "
                   "have {2} and {3}",
                   map.box.size(), map.strideBytes.size(), boxRank, rank - 1);
  KB_TRY(inRange("the tensor map's offset", map.offsetBytes, 0, kMaxBytes));
  KB_TRY(multipleOf("the tensor map's offset", map.offsetBytes, 16));
  for (int64_t size : map.sizes)
    KB_TRY(inRange("a tensor map's size", size, 1, int64_t(1) << 32));
  for (int64_t size : map.box)
    KB_TRY(inRange("a tensor map's box size", size, 1, 256));
  for (int64_t stride : map.strideBytes) {
    KB_TRY(inRange("a tensor map's stride", stride, 0, (int64_t(1) << 40) - 1));
    KB_TRY(multipleOf("a tensor map's stride", stride, 16));
  }
  KB_TRY(validateWindows(map));
  int64_t rowBytes = map.box[0] * byteWidth(map.dtype);
  KB_TRY(multipleOf("the box's width in bytes", rowBytes, 16));
  if (map.roundsToTf32 && map.dtype != DType::F32)
    return invalid("a tensor map of {0} cannot round to TF32",
                   toString(map.dtype));
  int swizzle = map.swizzleBytes;
  if (swizzle == 0)
    return Error::success();
  if (swizzle != 32 && swizzle != 64 && swizzle != 128)
    return invalid("the tensor map's swizzle is {0}, must be 0, 32, 64 or 128",
                   swizzle);
  return inRange("the swizzled box's width in bytes", rowBytes, 16, swizzle);
}

static Error validateFields(const Kernel &kernel) {
  KB_TRY(inRange("'blocks'", kernel.blocks, 0, INT32_MAX));
  KB_TRY(inRange("'threads'", kernel.threads, 1, 1024));
  KB_TRY(inRange("'clusterBlocks'", kernel.clusterBlocks, 1, 16));
  KB_TRY(multipleOf("'blocks'", kernel.blocks, kernel.clusterBlocks));
  KB_TRY(inRange("'sharedBytes'", kernel.sharedBytes, 0, 1 << 20));
  int64_t paramBytes = 0;
  for (const KernelParam &param : kernel.params) {
    paramBytes = param.kind == KernelParam::Kind::TensorMap
                     ? (paramBytes + 63) / 64 * 64 + 128
                     : paramBytes + 8;
    KB_TRY(inRange("'scratchBytes'", param.scratchBytes, 0, int64_t(1) << 40));
    if (param.kind == KernelParam::Kind::TensorMap && kernel.blocks > 0)
      KB_TRY(validate(param.map));
  }
  KB_TRY(inRange("the size of the parameters", paramBytes, 0, 32764));
  for (const SimSite &site : kernel.sites) {
    KB_TRY(inRange("a site's size", site.bytes, 0, 1 << 20));
    if (site.param != -1)
      KB_TRY(isIndex("a site's parameter", site.param, kernel.params.size()));
  }
  return Error::success();
}

Error kb::validate(const Kernel &kernel) {
  return withContext("kernel '" + llvm::Twine(kernel.name) + "'",
                     validateFields(kernel));
}

/// The stride of an axis of one element means nothing.
static bool isLaidOutAlike(TensorSpec a, const TensorSpec &b) {
  if (a.shape != b.shape || a.strides.size() != b.strides.size())
    return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis)
    if (a.shape[axis] == 1 || b.numElements() == 0)
      a.strides[axis] = b.strides[axis];
  return a == b;
}

static Error validateReplacement(const ProgramBuffer &output,
                                 const Program &program) {
  KB_TRY(isIndex("'replaces'", output.replaces, program.buffers.size()));
  const ProgramBuffer &input = program.buffers[output.replaces];
  if (output.role != ProgramBuffer::Role::Output ||
      input.role != ProgramBuffer::Role::Input || input.constant ||
      !isLaidOutAlike(input.spec, output.spec))
    return invalid("'replaces' is {0}, must lead from an output to an input "
                   "that is laid out alike and is not constant",
                   output.replaces);
  return Error::success();
}

/// They must give `bounds` at the upper bounds, and nothing larger or negative.
static Error validateFormulas(ArrayRef<Formula> formulas,
                              ArrayRef<int64_t> bounds, SizeRanges sizes) {
  if (formulas.size() != bounds.size())
    return invalid("it has {0} formulas, must have {1}", formulas.size(),
                   bounds.size());
  for (auto [formula, bound] : llvm::zip_equal(formulas, bounds)) {
    for (const Formula::Term &term : formula.terms)
      for (unsigned size : term.sizes)
        KB_TRY(isIndex("a formula's size", size, sizes.size()));
    if (!formula.neverFalls(sizes) || formula.bounds(sizes).first < 0 ||
        formula.at(highestSteps(sizes)) != bound)
      return invalid("the formula '{0}' must rise from 0 or more to {1}",
                     formula.toString(sizes), bound);
  }
  return Error::success();
}

static Error validateBuffer(const ProgramBuffer &buffer, bool isBound,
                            const Program &program) {
  KB_TRY(buffer.spec.validate());
  if (!buffer.shape.empty()) {
    KB_TRY(validateFormulas(buffer.shape, buffer.spec.shape, program.sizes));
    KB_TRY(
        validateFormulas(buffer.strides, buffer.spec.strides, program.sizes));
  }
  if (isBound == (buffer.role == ProgramBuffer::Role::Temporary))
    return invalid("temporaries must come after all other buffers");
  if (buffer.constant && buffer.role != ProgramBuffer::Role::Input)
    return invalid("only an input can be constant");
  if (buffer.replaces != -1)
    KB_TRY(validateReplacement(buffer, program));
  if (!isBound)
    return inRange("'workspaceOffset'", buffer.workspaceOffset, 0,
                   program.workspaceBytes - buffer.spec.storageBytes());
  if (buffer.countBuffer == -1)
    return Error::success();
  KB_TRY(isIndex("'countBuffer'", buffer.countBuffer, program.buffers.size()));
  if (program.buffers[buffer.countBuffer].role != ProgramBuffer::Role::Count)
    return invalid("'countBuffer' is {0}, must be a count", buffer.countBuffer);
  return isIndex("'countAxis'", buffer.countAxis, buffer.spec.shape.size());
}

static Error validateLaunch(const Launch &launch, const Program &program) {
  KB_TRY(isIndex("the kernel", launch.kernel, program.kernels.size()));
  for (unsigned operand : launch.operands) {
    KB_TRY(isIndex("an operand", operand, program.buffers.size()));
    const ProgramBuffer &buffer = program.buffers[operand];
    if (launch.setUp && !buffer.constant &&
        buffer.role != ProgramBuffer::Role::Temporary)
      return invalid("it sets up, so '{0}' must be a constant or a temporary",
                     buffer.name);
  }
  for (const KernelParam &param : program.kernels[launch.kernel].params) {
    if (param.kind == KernelParam::Kind::Buffer ||
        param.kind == KernelParam::Kind::TensorMap)
      KB_TRY(isIndex("a parameter's operand", param.operand,
                     launch.operands.size()));
    if (program.sizes.empty())
      continue;
    if (!param.map.liveSizes.empty())
      KB_TRY(validateFormulas(param.map.liveSizes, param.map.sizes,
                              program.sizes));
    if (param.kind == KernelParam::Kind::Size)
      KB_TRY(
          isIndex("a parameter's size", param.operand, program.sizes.size()));
    if (launch.setUp &&
        (param.kind == KernelParam::Kind::Size || !param.map.liveSizes.empty()))
      return invalid("it sets up, so it must take no size");
  }
  return Error::success();
}

/// No launch may read an input once the output that replaces it has been
/// written.
static Error validateOrder(const Program &program) {
  std::vector<bool> replaced(program.buffers.size());
  for (size_t i = 0; i < program.launches.size(); ++i) {
    for (unsigned operand : program.launches[i].operands)
      if (replaced[operand])
        return invalid("launch {0} reads '{1}' after an output has replaced it",
                       i, program.buffers[operand].name);
    for (unsigned operand : program.launches[i].operands)
      if (int input = program.buffers[operand].replaces; input >= 0)
        replaced[input] = true;
  }
  return Error::success();
}

Error kb::validate(const Program &program) {
  KB_TRY(inRange("'workspaceBytes'", program.workspaceBytes, 0, kMaxBytes));
  KB_TRY(validate(program.sizes));
  size_t numBound = program.numBound();
  for (size_t i = 0; i < program.buffers.size(); ++i)
    KB_TRY(
        withContext("buffer '" + llvm::Twine(program.buffers[i].name) + "'",
                    validateBuffer(program.buffers[i], i < numBound, program)));
  for (const Kernel &kernel : program.kernels)
    KB_TRY(validate(kernel));
  for (size_t i = 0; i < program.launches.size(); ++i)
    KB_TRY(withContext("launch " + llvm::Twine(i),
                       validateLaunch(program.launches[i], program)));
  return validateOrder(program);
}
