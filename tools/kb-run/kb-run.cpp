// Compiles, tunes, checks, times and records the cases of its files.

#include "kb/CAPI/Compiler.h"

int main(int argc, char **argv) { return kb_run_main(argc, argv); }
