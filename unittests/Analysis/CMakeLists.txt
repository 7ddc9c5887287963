kb_add_unittest(Analysis KBAnalysis)
