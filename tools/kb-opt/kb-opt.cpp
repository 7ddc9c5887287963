#include "kb/Compiler/Tools.h"

int main(int argc, char **argv) { return kb::runOptMain(argc, argv); }
