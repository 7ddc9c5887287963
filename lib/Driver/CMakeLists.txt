kb_add_library(KBDriver DEPENDS KBBench KBCuda KBExport KBOps KBRecord KBSim KBTune)
target_link_libraries(KBDriver PRIVATE nlohmann_json::nlohmann_json)
