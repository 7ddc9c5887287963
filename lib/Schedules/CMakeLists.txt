kb_add_library(KBSchedules MLIR DEPENDS KBTile)
