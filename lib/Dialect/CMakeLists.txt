kb_add_library(KBDialect MLIR DEPENDS KBSupport)
