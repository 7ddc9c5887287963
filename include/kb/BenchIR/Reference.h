// The Programs that a graph, or one of its kernels, is checked against.

#ifndef KB_BENCHIR_REFERENCE_H
#define KB_BENCHIR_REFERENCE_H

#include "kb/Compiler/Compiler.h"

namespace kb {

/// What a reference Program computes.
enum class ReferenceKind : uint8_t {
  Values,
  /// The same, but each sum of floats adds its terms' absolute values: the
  /// scale of the rounding error of a result that cancels.
  Magnitudes,
  /// The values with a random error in place of each rounding. It binds one
  /// more input, the last: an int64 seed, of which 0 gives no errors at all.
  Perturbed,
};

/// Plain loops in f64, with no optimisation or schedule. `source` is a
/// `Plan::source`, and the result binds the same buffers as that plan's
/// Program.
Expected<Program> compileReference(StringRef source, const Target &target,
                                   ReferenceKind kind = ReferenceKind::Values);

/// A plan whose last launch is `kernel`, with its operands as inputs and
/// outputs, and whose reference computes the same. `Unsupported` if the kernel
/// may leave some of its results unwritten.
Expected<Plan> planAlone(const KernelPlan &kernel, const Target &target);

} // namespace kb

#endif // KB_BENCHIR_REFERENCE_H
