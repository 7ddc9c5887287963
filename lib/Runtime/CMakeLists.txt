kb_add_library(KBRuntime FOLDERS . DEPENDS KBProgram)
kb_add_library(KBCuda FOLDERS Cuda DEPENDS KBRuntime)
kb_add_library(KBSim FOLDERS Sim DEPENDS KBRuntime)
