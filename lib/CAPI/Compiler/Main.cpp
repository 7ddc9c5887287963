// kb-run lies in the library, so that the compiler is stored once and both have
// one build id, under which binaries are cached.

#include "kb/CAPI/Compiler.h"
#include "kb/Driver/Driver.h"
#include "kb/Tune/Tuner.h"

#include "llvm/Support/InitLLVM.h"

int kb_run_main(int argc, char **argv) {
  kb::runWorkerIfAsked(argc, argv);
  llvm::InitLLVM crashReports(argc, argv);
  llvm::setBugReportMsg("kb-run crashed. This is a bug in kb.\n");
  return kb::driver::runMain(argc, argv);
}
