kb_add_library(KBBenchIR MLIR DEPENDS KBCompiler)
