add_executable(kb-run kb-run.cpp)
target_include_directories(kb-run PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kb-run PRIVATE kb_compiler)
add_dependencies(kb-run kb)
