// What the fuzzers call. Each takes any bytes, and aborts if the parser breaks
// a promise. The unit tests replay fuzz/inputs/ through the same functions.

#ifndef KB_FUZZ_TARGETS_H
#define KB_FUZZ_TARGETS_H

#include "llvm/ADT/StringRef.h"

namespace kb::fuzz {

/// A case file or a trace; which of them a run explores is up to its seeds.
void readWorkloadFile(llvm::StringRef bytes);
void evaluateMetric(llvm::StringRef bytes);
void checkNotation(llvm::StringRef bytes);

void require(bool holds, const char *promise);

} // namespace kb::fuzz

#endif // KB_FUZZ_TARGETS_H
