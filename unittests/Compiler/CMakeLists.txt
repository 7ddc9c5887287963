kb_add_unittest(Compiler KBCompiler KBSim)
