add_executable(kb-lsp-server kb-lsp-server.cpp)
target_link_libraries(kb-lsp-server PRIVATE KBCompiler)
kb_use_mlir(kb-lsp-server)
