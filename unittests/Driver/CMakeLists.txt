kb_add_unittest(Driver KBDriver)
target_include_directories(kb-test-Driver PRIVATE ${PROJECT_SOURCE_DIR}/lib/Driver)
