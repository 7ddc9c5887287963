kb_add_library(KBExport DEPENDS KBCuda)
