kb_add_unittest(Support KBSupport)
