# libkb_runtime.so only runs Programs. libkb.so has the compiler too.

add_library(KBCRuntime OBJECT Common.cpp Runtime.cpp)
target_link_libraries(KBCRuntime PUBLIC KBCuda)
add_library(kb_runtime SHARED)
target_link_libraries(kb_runtime PRIVATE KBCRuntime)
target_link_options(kb_runtime PRIVATE LINKER:--strip-all)

file(GLOB sources CONFIGURE_DEPENDS Compiler/*.cpp)
add_library(kb SHARED ${sources})
target_link_libraries(kb PRIVATE KBCRuntime KBDriver nlohmann_json::nlohmann_json)
# Its calls of its own functions must not go to a libkb_runtime.so in the process.
target_link_options(kb PRIVATE LINKER:-Bsymbolic)

# Only the C names are exported, so the parts of LLVM inside cannot clash with
# another LLVM in the process, and the linker drops all that they do not reach.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
foreach(library kb kb_runtime)
  target_link_options(${library} PRIVATE LINKER:--version-script=${exports},--no-undefined)
  set_target_properties(${library} PROPERTIES LINK_DEPENDS ${exports})
endforeach()
if(NOT CMAKE_BUILD_TYPE)
  target_compile_options(KBCRuntime PRIVATE -O2)
  target_compile_options(kb PRIVATE -O2)
endif()
