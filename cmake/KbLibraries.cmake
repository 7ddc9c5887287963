# How kb's libraries and tools are compiled and linked.

# LLVM and MLIR are linked statically: the tools then start quickly and run on a
# host that has neither. Debian's MLIR targets depend on the shared libLLVM, so
# the archives are named directly, in one group.
file(GLOB mlir_archives ${LLVM_LIBRARY_DIR}/libMLIR*.a)
file(GLOB llvm_archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
list(JOIN mlir_archives "\n" mlir_list)
list(JOIN llvm_archives "\n" llvm_list)
file(CONFIGURE OUTPUT llvm.rsp CONTENT "${llvm_list}\n")
file(CONFIGURE OUTPUT mlir.rsp CONTENT "${mlir_list}\n")

add_library(KBLlvm INTERFACE)
target_include_directories(KBLlvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_include_directories(KBLlvm INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(KBLlvm INTERFACE
  -Wl,--start-group,@${PROJECT_BINARY_DIR}/mlir.rsp,@${PROJECT_BINARY_DIR}/llvm.rsp,--end-group
  z zstd Threads::Threads ${CMAKE_DL_LIBS})

include(CheckLinkerFlag)
check_linker_flag(CXX -fuse-ld=lld KB_HAVE_LLD)
if(KB_HAVE_LLD)
  target_link_options(KBLlvm INTERFACE -fuse-ld=lld)
endif()
# The build id tells one build of the compiler from another in stored results.
target_link_options(KBLlvm INTERFACE LINKER:--gc-sections,--as-needed,--build-id)

add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)

# kb_add_library(NAME [MLIR] [DEPENDS lib...] [FOLDERS dir...])
# Builds the sources of FOLDERS (by default this folder and all below it).
# MLIR gives it the generated headers and the precompiled header.
function(kb_add_library name)
  cmake_parse_arguments(ARG "MLIR" "" "DEPENDS;FOLDERS" ${ARGN})
  if(ARG_FOLDERS)
    list(TRANSFORM ARG_FOLDERS APPEND /*.cpp)
    file(GLOB sources CONFIGURE_DEPENDS ${ARG_FOLDERS})
  else()
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARG_DEPENDS} KBLlvm)
  if(ARG_MLIR)
    kb_use_mlir(${name})
    target_precompile_headers(${name} REUSE_FROM KBPrecompiled)
  elseif(NOT CMAKE_BUILD_TYPE)
    target_compile_options(${name} PRIVATE -O2)
  endif()
endfunction()

function(kb_use_mlir name)
  target_include_directories(${name} SYSTEM PRIVATE
    ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
  add_dependencies(${name} KBGenerated)
  # The passes spend their time inside MLIR, and -O2 would double the build's.
  if(NOT CMAKE_BUILD_TYPE)
    target_compile_options(${name} PRIVATE -O1)
  endif()
endfunction()

# The headers are named one by one, so that the file CMake writes for them holds
# no path of this clone and ccache can share objects between clones.
set(header_list ${PROJECT_SOURCE_DIR}/cmake/Precompiled.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header_list})
file(STRINGS ${header_list} headers REGEX "^#include")
list(TRANSFORM headers REPLACE "^#include .(.*).$" "<\\1>")

file(CONFIGURE OUTPUT Precompiled.cpp CONTENT "")
add_library(KBPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
target_link_libraries(KBPrecompiled PUBLIC KBLlvm)
target_precompile_headers(KBPrecompiled PRIVATE ${headers})
kb_use_mlir(KBPrecompiled)
kb_share_precompiled_header(KBPrecompiled "${headers}")
