kb_add_unittest(Compiler KBBenchIR KBSim)
