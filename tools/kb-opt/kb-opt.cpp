#include "kb/Compiler/OptMain.h"

int main(int argc, char **argv) { return kb::runOptMain(argc, argv); }
