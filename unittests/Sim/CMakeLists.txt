# An object file for the loader to link.
add_library(kb-sim-object OBJECT EXCLUDE_FROM_ALL Object/Kernels.c)
target_compile_options(kb-sim-object PRIVATE -O1 -fno-stack-protector -fno-sanitize=all)

kb_add_unittest(sim KBSim)
add_dependencies(kb-test-sim kb-sim-object)
target_include_directories(kb-test-sim PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime/Sim)
target_compile_definitions(kb-test-sim PRIVATE
  KB_SIM_OBJECT="$<TARGET_OBJECTS:kb-sim-object>")
