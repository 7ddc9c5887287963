kb_add_unittest(program KBRuntime)
