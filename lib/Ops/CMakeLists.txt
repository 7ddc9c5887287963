kb_add_library(KBOps MLIR DEPENDS KBAnalysis)
