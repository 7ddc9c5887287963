kb_add_library(KBTune DEPENDS KBBench KBCompiler KBCuda KBSim KBWorkload
               KBSqlite nlohmann_json::nlohmann_json)

# The configs of tuned/ become a list of bytes, so that kb needs no file beside it.
file(GLOB shipped CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tuned/*.jsonl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shipped})
set(bytes "")
foreach(file IN LISTS shipped)
  file(READ ${file} hex HEX)
  string(REGEX REPLACE "(..)" "0x\\1," hex "${hex}0a")
  string(APPEND bytes "${hex}\n")
endforeach()
file(CONFIGURE OUTPUT ShippedConfigs.inc CONTENT "${bytes}")
target_include_directories(KBTune PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
