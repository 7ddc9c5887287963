kb_add_library(KBProgram DEPENDS KBSupport)
