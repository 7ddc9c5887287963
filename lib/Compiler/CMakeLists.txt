kb_add_library(KBCompiler MLIR DEPENDS KBOps KBTransforms KBConversion KBTarget KBProgram)
