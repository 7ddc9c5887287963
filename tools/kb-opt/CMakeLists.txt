add_executable(kb-opt kb-opt.cpp)
target_link_libraries(kb-opt PRIVATE KBCompiler)
kb_use_mlir(kb-opt)
