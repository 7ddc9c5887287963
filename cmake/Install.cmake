# What `cmake --install`, the wheel and the bundle hold. kb finds its parts relative to
# each other, so the folders are fixed and the tree can be moved.
#
#   core          kb-run, the libraries and libdevice
#   development   kb-opt, kb-lsp-server, the headers, and the files for find_package(kb)
#   vendored      the shared libraries that a host may lack, and notices; only on request

include(CMakePackageConfigHelpers)

set(products kb_compiler kb_runtime kb-run kb-opt kb-lsp-server)
# A search path that changed on installing would be padded with an empty entry. The loader
# takes that for the working folder.
set_target_properties(kb ${products} PROPERTIES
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
set_target_properties(kb_compiler PROPERTIES EXPORT_NAME compiler)
install(TARGETS kb kb_compiler kb_runtime kb-run EXPORT kb
  RUNTIME DESTINATION bin COMPONENT core
  LIBRARY DESTINATION lib COMPONENT core
  INCLUDES DESTINATION include)
install(TARGETS kb-opt kb-lsp-server EXPORT kb
  RUNTIME DESTINATION bin COMPONENT development)
if(KB_LIBDEVICE)
  file(REAL_PATH ${KB_LIBDEVICE} libdevice)
  install(FILES ${libdevice} DESTINATION share/kb RENAME libdevice.10.bc COMPONENT core)
elseif(SKBUILD)
  message(FATAL_ERROR "a wheel needs libdevice.10.bc: name it with -Ccmake.define.KB_LIBDEVICE=FILE")
endif()

write_basic_package_version_file(package/kbConfigVersion.cmake COMPATIBILITY SameMajorVersion)
configure_file(cmake/kbConfig.cmake.in package/kbConfig.cmake @ONLY)
foreach(folder CAPI Support Dialect Analysis Emit Tile Schedules Transforms)
  install(DIRECTORY include/kb/${folder} DESTINATION include/kb COMPONENT development)
endforeach()
foreach(folder Dialect Transforms)
  install(DIRECTORY ${PROJECT_BINARY_DIR}/include/kb/${folder} DESTINATION include/kb
    COMPONENT development FILES_MATCHING PATTERN *.h.inc)
endforeach()
install(EXPORT kb NAMESPACE kb:: FILE kbTargets.cmake DESTINATION lib/cmake/kb COMPONENT development)
install(DIRECTORY ${PROJECT_BINARY_DIR}/package/ DESTINATION lib/cmake/kb COMPONENT development)

# One file of each package that is built into kb, by which its notices are found.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
  OUTPUT_VARIABLE cxx_library OUTPUT_STRIP_TRAILING_WHITESPACE)
find_file(KB_JSON_HEADER nlohmann/json.hpp HINTS ${nlohmann_json_DIR}/../../../include)
set(built_in ${LLVM_LIBRARY_DIR}/libLLVMSupport.a ${LLVM_LIBRARY_DIR}/libMLIRIR.a
  ${KB_JSON_HEADER} ${cxx_library} ${libdevice})
find_package(Python3 COMPONENTS Interpreter)
install(CODE "set(vendor [[${Python3_EXECUTABLE};${PROJECT_SOURCE_DIR}/scripts/vendor.py]])
              set(built_in [[${built_in}]])" COMPONENT vendored EXCLUDE_FROM_ALL)
install(CODE [[
  execute_process(COMMAND ${vendor} "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}" ${built_in}
                  COMMAND_ERROR_IS_FATAL ANY)]] COMPONENT vendored EXCLUDE_FROM_ALL)
