kb_add_library(KBTransforms MLIR DEPENDS KBOps KBSchedules)
