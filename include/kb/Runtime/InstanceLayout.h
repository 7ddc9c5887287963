// What every device needs to run a Program: where the parts of an Instance's
// one allocation lie, and the span that each kernel parameter stands for.

#ifndef KB_RUNTIME_INSTANCELAYOUT_H
#define KB_RUNTIME_INSTANCELAYOUT_H

#include "kb/Runtime/Device.h"

namespace kb {

/// The allocation holds an error word for each launch, then the scratch of each
/// launch, then the workspace. The Program must be valid, and outlive this.
class InstanceLayout {
public:
  explicit InstanceLayout(const Program &program);

  int64_t totalBytes() const {
    return workspaceOffset + program.workspaceBytes;
  }
  /// The leading bytes that must be zero before the first run.
  int64_t stateBytes() const { return workspaceOffset; }
  /// The leading bytes that must last from run to run: the state, and the
  /// temporaries of set-up launches.
  int64_t keptBytes() const { return keptEnd; }
  /// Those temporaries alone, which follow the state.
  int64_t preparedBytes() const { return keptEnd - workspaceOffset; }
  /// The other temporaries are transient: they may lie elsewhere in each run.
  /// They take the bytes from this offset to the end.
  int64_t transientOffset() const { return transientBegin; }
  int64_t transientBytes() const { return totalBytes() - transientBegin; }
  /// 0 if no kernel has an error word, else one for each launch.
  size_t numErrorWords() const { return errorWords; }

  /// Refuses too few or too many spans, and short or misaligned ones. After the
  /// buffers comes a span for each size, whose address is the value.
  Error checkBound(ArrayRef<Span> bound) const;

  /// What a run must copy first: the inputs of the outputs that are updated in
  /// place, where `bound` has those apart.
  struct Copy {
    Span to, from;
  };
  SmallVector<Copy> copiesFor(ArrayRef<Span> bound) const;

  /// The memory behind a parameter. For a tensor map it is the buffer.
  struct Origin {
    /// A bound buffer or size; or -1, for `bytes` at `offset` in the
    /// allocation.
    int buffer = -1;
    int64_t offset = 0;
    int64_t bytes = 0;
    bool isTransient = false, isPrepared = false;
    /// For a size that nobody binds: `offset` is the value itself.
    bool isValue = false;
  };
  Origin originOf(size_t launch, size_t param) const;
  /// The same in an Instance whose allocation starts at `base`.
  Span spanOf(size_t launch, size_t param, ArrayRef<Span> bound,
              uint64_t base) const;

  /// The failed check of the first launch that has one, as an `Invalid` error.
  Error failedCheck(ArrayRef<uint32_t> words) const;

private:
  void splitWorkspace();

  const Program &program;
  /// What each bound buffer needs.
  std::vector<int64_t> boundBytes;
  std::vector<unsigned> updatedInPlace;
  size_t errorWords = 0;
  /// By launch, then by parameter.
  std::vector<SmallVector<int64_t>> scratchOffsets;
  int64_t workspaceOffset = 0, keptEnd = 0, transientBegin = 0;
  /// By buffer: whether a set-up launch touches it.
  std::vector<bool> isKept;
};

/// `buffers`, and then the upper bounds of the sizes if it has none.
SmallVector<Span> withSizes(const Program &program, ArrayRef<Span> buffers);
/// Those of the sizes in a binding that `checkBound` has passed.
Shape stepsIn(const Program &program, ArrayRef<Span> bound);

/// For each launch, whether it starts while the one before still runs.
std::vector<bool> overlappingLaunches(const Program &program);

/// What `kernel` reports by storing `word`, which is not 0, to its error word.
Failure checkFailure(const Kernel &kernel, uint32_t word);

} // namespace kb

#endif // KB_RUNTIME_INSTANCELAYOUT_H
