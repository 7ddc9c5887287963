// Compiles, tunes, checks, times and records the cases of its files.

#include "kb/Driver/Driver.h"
#include "kb/Tune/Tuner.h"

#include "llvm/Support/InitLLVM.h"

int main(int argc, char **argv) {
  kb::runWorkerIfAsked(argc, argv);
  llvm::InitLLVM crashReports(argc, argv);
  llvm::setBugReportMsg("kb-run crashed. This is a bug in kb.\n");
  return kb::driver::runMain(argc, argv);
}
