kb_add_unittest(record KBRecord)
target_compile_definitions(kb-test-record PRIVATE KB_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
