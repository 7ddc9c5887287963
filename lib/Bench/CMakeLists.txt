kb_add_library(KBBench DEPENDS KBCompiler KBProgram KBWorkload)
