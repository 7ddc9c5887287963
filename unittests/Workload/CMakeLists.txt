kb_add_unittest(workload KBWorkload)
target_compile_definitions(kb-test-workload PRIVATE KB_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
