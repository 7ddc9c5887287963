// libFuzzer's entry. The build names the function of Targets.h that it calls.

#include "Targets.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  kb::fuzz::KB_FUZZ_TARGET({data, size});
  return 0;
}
