kb_add_library(KBTile MLIR DEPENDS KBEmit)
