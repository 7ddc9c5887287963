kb_add_library(KBConversion MLIR DEPENDS KBEmit)
