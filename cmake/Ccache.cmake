# Compiles through ccache, if it is installed, so that clones share objects.

option(KB_USE_CCACHE "Compile through ccache where it is installed" ON)
find_program(KB_CCACHE ccache)
if(KB_USE_CCACHE AND KB_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env
    CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
    CCACHE_DEPEND=1
    CCACHE_PCH_EXTSUM=1
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
    ${KB_CCACHE})
  # The Makefile says why, and sets it for every other build.
  if(SKBUILD)
    list(INSERT CMAKE_CXX_COMPILER_LAUNCHER 1 CCACHE_IGNOREOPTIONS=-Xclang)
  endif()
endif()

# A precompiled header holds the paths of its clone. So it is never cached, and
# ccache hashes a .sum file in its place when it looks up an object that uses it.
function(kb_share_precompiled_header target headers)
  set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "")
  foreach(suffix pch gch)
    file(CONFIGURE OUTPUT CMakeFiles/${target}.dir/cmake_pch.hxx.${suffix}.sum
         CONTENT "${LLVM_PACKAGE_VERSION} ${headers}\n")
  endforeach()
endfunction()
