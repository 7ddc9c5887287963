add_executable(kb-opt kb-opt.cpp)
target_include_directories(kb-opt PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kb-opt PRIVATE kb_compiler)
