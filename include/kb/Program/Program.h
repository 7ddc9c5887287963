// A compiled graph: kernels, a buffer plan and launches. It is immutable,
// serialisable and free of MLIR.

#ifndef KB_PROGRAM_PROGRAM_H
#define KB_PROGRAM_PROGRAM_H

#include "kb/Support/Sizes.h"

#include <map>
#include <vector>

namespace kb {

/// How the tensor copy engine sees a buffer. Axis 0 is the innermost and has
/// stride 1. Copies are not interleaved, and fill with zeros past edges.
struct TensorMapSpec {
  DType dtype = DType::F16;
  /// From the buffer's base to element 0; a multiple of 16.
  int64_t offsetBytes = 0;
  Shape sizes;
  /// For the axes from 1 on; multiples of 16.
  Shape strideBytes;
  Shape box;
  /// 0, 32, 64 or 128.
  int swizzleBytes = 0;
  /// For f32: whether a copy rounds the elements to TF32 on their way.
  bool roundsToTf32 = false;
  /// Empty, or a formula for each of `sizes`, which are then upper bounds.
  Formulas liveSizes;
  /// For TMA's im2col mode, each has an entry for each axis but the first and
  /// the last. Windows start from `lower` on, `steps` apart, and before the
  /// size plus `upper`. `box` is then the channels and the windows of a copy.
  Shape lower, upper, steps;

  bool isIm2col() const { return !steps.empty(); }
};

struct KernelParam {
  enum class Kind : uint8_t {
    Buffer,    ///< A pointer to the base of the launch's `operand`.
    Scratch,   ///< A pointer to `scratchBytes` that the Instance zeroed once.
    ErrorWord, ///< A pointer to the launch's own 32-bit error word.
    TensorMap, ///< 128 bytes by value: `map` over the launch's `operand`.
    Size,      ///< 8 bytes by value: the size that `operand` numbers.
  };
  Kind kind = Kind::Buffer;
  unsigned operand = 0;
  int64_t scratchBytes = 0;
  TensorMapSpec map;
  /// A size's upper bound, which stands for it in a Program that has no sizes.
  int64_t bound = 0;
};

/// A memory access or an instruction in a simulated kernel; see SimAbi.h.
struct SimSite {
  enum class Kind : uint8_t {
    Load,
    Store,
    Atomic,
    Poll, ///< An atomic load, which another block may be about to satisfy.
    Instruction,
  };
  Kind kind = Kind::Load;
  bool shared = false;
  /// The bytes accessed, and the alignment that the GPU needs for them.
  int bytes = 0;
  /// The kernel parameter that a global address derives from, or -1.
  int param = -1;
  /// The operation and its place in the IR, for fault messages.
  std::string location;
};

struct Kernel {
  /// The symbol in `ptx`, `cubin` and `hostObject`.
  std::string name;
  std::string schedule;
  /// As `KnobSpace::format` gives it.
  std::string config;

  /// Grids and blocks have one dimension. A grid of 0 launches nothing.
  int64_t blocks = 1;
  int threads = 32;
  int clusterBlocks = 1;
  /// All of it is dynamic shared memory, whose base is aligned to 1024 bytes.
  int64_t sharedBytes = 0;
  /// Whether a block waits for those with a lower index. The compiler allows
  /// that only in a grid that the GPU holds at once.
  bool waitsForEarlierBlocks = false;
  std::vector<KernelParam> params;
  /// A failed `kb.check` stores its place in this list, plus 1, to the error
  /// word.
  std::vector<std::string> checks;

  /// For a GPU. `cubin` is empty where no assembler was found, and the driver
  /// then takes the PTX, as it does when it cannot load the cubin.
  std::string ptx;
  std::string cubin;

  /// For the simulator: a relocatable object for the host.
  std::string hostObject;
  std::vector<SimSite> sites;
  /// Whether threads ever wait for each other. If not, they need no fibers.
  bool hasCollectives = false;

  /// Whether it waits by itself for the launch before it, and so may start
  /// while that one runs: programmatic dependent launch, from sm_90 on.
  bool dependent = false;
};

struct ProgramBuffer {
  enum class Role : uint8_t {
    Input,
    Output,    ///< Has no gaps and no offset.
    Count,     ///< One int64: the true size of an axis of some output.
    Temporary, ///< Lies in the Instance's workspace.
  };
  Role role = Role::Input;
  std::string name;
  /// For an output whose size depends on data, its upper bound.
  TensorSpec spec;
  /// For such an output: the Count buffer, and the axis that it cuts. What lies
  /// past the count is not written.
  int countBuffer = -1;
  int countAxis = 0;
  int64_t workspaceOffset = 0;
  /// For an input: whether set-up launches may read it.
  bool constant = false;
  /// For an output: the input whose memory may be bound for it too, or -1.
  int replaces = -1;
  /// Empty unless they vary with the Program's sizes; `spec` is then at the
  /// upper bounds.
  Formulas shape, strides;
  /// For such an output: whether it needs the storage of `spec` at every size.
  bool padded = false;

  /// Where the sizes have these `stepsOf`.
  TensorSpec specAt(ArrayRef<int64_t> steps) const;
  int64_t bytesAt(ArrayRef<int64_t> steps) const;
};

struct Launch {
  unsigned kernel = 0;
  /// Indices of buffers: what the kernel reads, then what it writes.
  std::vector<unsigned> operands;
  /// Whether it runs once, before any run, and not in each. It reads only
  /// constants and what set-up launches wrote, and writes only temporaries.
  bool setUp = false;
  /// For a run's first launch, if its kernel is a dependent: whether it may
  /// start before the stream's earlier work has ended.
  bool startsEarly = false;
};

struct Program {
  std::string arch;
  bool simulated = false;
  /// Inputs in the graph's order, outputs likewise, counts, then temporaries.
  /// The caller binds all but the temporaries.
  std::vector<ProgramBuffer> buffers;
  int64_t workspaceBytes = 0;
  std::vector<Kernel> kernels;
  /// In the graph's order. Those of a run go one after another, and so do the
  /// set-up launches, which may stand anywhere among them.
  std::vector<Launch> launches;
  /// A run binds a value for each, after its buffers.
  std::vector<SizeRange> sizes;

  /// How many buffers the caller binds.
  size_t numBound() const {
    size_t count = 0;
    for (const ProgramBuffer &buffer : buffers)
      count += buffer.role != ProgramBuffer::Role::Temporary;
    return count;
  }
  /// The launches of one run: not those that set up, or whose grid is empty.
  size_t numRunLaunches() const {
    size_t count = 0;
    for (const Launch &launch : launches)
      count += !launch.setUp && kernels[launch.kernel].blocks > 0;
    return count;
  }
};

/// The `stepsOf` a run's sizes. It refuses one that is out of range.
Expected<Shape> stepsOf(const Program &program, ArrayRef<uint64_t> values);

/// Sets the offsets of the temporaries, and the size of the workspace. Those
/// that are never needed together share bytes. Launches need no kernels yet.
/// `donors` has those that take the bytes of another: of one of equal size,
/// whose last launch is their first.
void placeTemporaries(Program &program,
                      const std::map<unsigned, unsigned> &donors = {});

/// The bytes begin with a magic word and the format's version.
std::string serialize(const Program &program);
/// Refuses damaged bytes and versions newer than this build's.
Expected<Program> deserializeProgram(StringRef bytes);

/// The same for one kernel.
std::string serialize(const Kernel &kernel);
Expected<Kernel> deserializeKernel(StringRef bytes);

/// Refuses what the CUDA driver would not encode.
Error validate(const TensorMapSpec &map);
/// Refuses a launch shape that no GPU takes, and indices out of range.
Error validate(const Kernel &kernel);
Error validate(const Program &program);

} // namespace kb

#endif // KB_PROGRAM_PROGRAM_H
