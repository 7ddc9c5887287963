kb_add_unittest(program KBProgram)
