add_executable(kb-lsp-server kb-lsp-server.cpp)
target_include_directories(kb-lsp-server PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kb-lsp-server PRIVATE kb_compiler)
