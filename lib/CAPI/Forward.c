// libkb.so passes each call on to libkb_compiler.so. That library exports MLIR
// to pass plugins, so it is opened privately: a program that links libkb.so may
// have an LLVM of its own.

#include "kb/CAPI/Bench.h"
#include "kb/CAPI/Compiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define KB_FUNCTION(result, name, parameters, call)                            \
  static result(*real_##name) parameters;                                      \
  result name parameters { call; }
#include "Functions.inc"
#undef KB_FUNCTION

/// A failure ends the process, as a missing library would.
static void *checked(void *found) {
  if (found)
    return found;
  fprintf(stderr, "libkb.so: %s\n", dlerror());
  exit(127);
}

__attribute__((constructor)) static void openCompiler(void) {
  void *library =
      checked(dlopen("$ORIGIN/libkb_compiler.so", RTLD_NOW | RTLD_LOCAL));
#define KB_FUNCTION(result, name, parameters, call)                            \
  *(void **)&real_##name = checked(dlsym(library, #name));
#include "Functions.inc"
}
