# Only the C names are exported, so the parts of LLVM inside cannot clash with
# another LLVM in the process, and the linker drops all that they do not reach.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_library(kb_runtime SHARED Runtime.cpp)
target_link_libraries(kb_runtime PRIVATE KBCuda)
target_link_options(kb_runtime PRIVATE
  LINKER:--version-script=${exports},--no-undefined,--strip-all)
set_target_properties(kb_runtime PROPERTIES LINK_DEPENDS ${exports})
if(NOT CMAKE_BUILD_TYPE)
  target_compile_options(kb_runtime PRIVATE -O2)
endif()
