# What `cmake --install`, the wheel and the bundle hold. kb finds its parts relative to
# each other, so the folders are fixed and the tree can be moved.
#
#   core          kb-run, both libraries and libdevice
#   development   kb-opt, the headers and the files for find_package(kb)
#   vendored      the shared libraries that a host may lack; only on request

include(CMakePackageConfigHelpers)

set(products kb kb_runtime kb-run kb-opt)
# A search path that changed on installing would be padded with an empty entry. The loader
# takes that for the working folder, and the search for `needed` below stops at it.
set_target_properties(${products} PROPERTIES
  INSTALL_RPATH $ORIGIN/../lib INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
# A process such as Python may have loaded an older C++ library already.
set(static_runtime -static-libstdc++ -static-libgcc)
check_linker_flag(CXX "${static_runtime}" KB_HAVE_STATIC_RUNTIME)
foreach(product IN LISTS products)
  if(KB_HAVE_STATIC_RUNTIME)
    target_link_options(${product} PRIVATE ${static_runtime})
  endif()
endforeach()

set_target_properties(kb_runtime PROPERTIES EXPORT_NAME runtime)
install(TARGETS kb kb_runtime kb-run EXPORT kb RUNTIME_DEPENDENCY_SET needed
  RUNTIME DESTINATION bin COMPONENT core
  LIBRARY DESTINATION lib COMPONENT core
  INCLUDES DESTINATION include)
install(TARGETS kb-opt EXPORT kb RUNTIME_DEPENDENCY_SET needed
  RUNTIME DESTINATION bin COMPONENT development)
if(KB_LIBDEVICE)
  file(REAL_PATH ${KB_LIBDEVICE} libdevice)
  install(FILES ${libdevice} DESTINATION share/kb RENAME libdevice.10.bc COMPONENT core)
elseif(SKBUILD)
  message(FATAL_ERROR "a wheel needs libdevice.10.bc: name it with -Ccmake.define.KB_LIBDEVICE=FILE")
endif()

write_basic_package_version_file(kbConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(DIRECTORY include/kb/CAPI DESTINATION include/kb COMPONENT development)
install(EXPORT kb NAMESPACE kb:: FILE kbConfig.cmake DESTINATION lib/cmake/kb COMPONENT development)
install(FILES ${PROJECT_BINARY_DIR}/kbConfigVersion.cmake DESTINATION lib/cmake/kb
  COMPONENT development)

install(RUNTIME_DEPENDENCY_SET needed
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|pthread|rt|kb)\\.so"
  LIBRARY DESTINATION lib COMPONENT vendored EXCLUDE_FROM_ALL)
# A conda compiler adds its own folder to the search path, and that may be a temporary one.
install(CODE [[
  file(GLOB binaries "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/bin/kb-*"
                     "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/libkb*.so")
  foreach(binary IN LISTS binaries)
    file(RPATH_SET FILE "${binary}" NEW_RPATH "$ORIGIN/../lib")
  endforeach()]] COMPONENT vendored EXCLUDE_FROM_ALL)
