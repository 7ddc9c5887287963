kb_add_unittest(fuzz KBFuzz)
target_compile_definitions(kb-test-fuzz PRIVATE KB_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
