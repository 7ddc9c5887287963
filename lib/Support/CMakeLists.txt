kb_add_library(KBSupport)
