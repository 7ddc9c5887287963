kb_add_library(KBTarget DEPENDS KBSupport)
