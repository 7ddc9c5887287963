kb_add_library(KBAnalysis MLIR DEPENDS KBDialect)
