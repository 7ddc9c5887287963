kb_add_library(KBWorkload DEPENDS KBSupport)
target_link_libraries(KBWorkload PRIVATE nlohmann_json::nlohmann_json)
# A fill gives the same bits on every host, with or without a fused multiply-add.
target_compile_options(KBWorkload PRIVATE -ffp-contract=off)
