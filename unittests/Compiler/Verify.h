// Compiles a Model, runs it on the simulator, and compares it with its values.

#ifndef KB_UNITTESTS_COMPILER_VERIFY_H
#define KB_UNITTESTS_COMPILER_VERIFY_H

#include "Model.h"

#include "kb/Compiler/Compiler.h"

namespace kb::test {

/// Of the first function in `text`.
Expected<Plan> planText(StringRef text, StringRef fileName,
                        const Target &target);

struct Trials {
  /// How many configs to draw for each kernel.
  int configs = 3;
  /// Knobs to fix in every kernel, as in "carry=serial".
  std::string pins;
  /// If not 0, how many launches the graph must take.
  size_t launches = 0;
  /// If not 0, the multiprocessors to compile for.
  int numSms = 0;
  std::string arch = "sm_90a";
  /// Of `1 + abs(expected)`.
  double tolerance = 0;
};

/// Checks the reference and each sampled config, of which every second is
/// compiled with `kb.backward`. A Program runs twice, the
/// second time with its threads in reverse and its results in the memory of the
/// inputs that they replace.
void verify(Model &model, ArrayRef<const Array *> results,
            const Trials &trials = {});

} // namespace kb::test

#endif // KB_UNITTESTS_COMPILER_VERIFY_H
