kb_add_unittest(Bench KBBench KBOps KBSim)
