kb_add_library(KBEmit MLIR DEPENDS KBAnalysis)
