kb_add_unittest(Tune KBTune)
target_include_directories(kb-test-Tune PRIVATE ${PROJECT_SOURCE_DIR}/lib/Tune)
