kb_add_library(KBBench DEPENDS KBBenchIR KBProgram KBWorkload)
target_link_libraries(KBBench PUBLIC nlohmann_json::nlohmann_json)
