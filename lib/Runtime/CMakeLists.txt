kb_add_library(KBCuda FOLDERS Cuda DEPENDS KBProgram)
kb_add_library(KBSim FOLDERS Sim DEPENDS KBProgram)
