# Each folder is one executable, build/bin/kb-test-<folder>.
find_package(GTest)
if(NOT GTest_FOUND)
  message(STATUS "GoogleTest was not found: the unit tests are left out")
  return()
endif()

add_custom_target(kb-unittests)

# kb_add_unittest(NAME lib...)
function(kb_add_unittest name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(kb-test-${name} EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(kb-test-${name} PRIVATE ${ARGN} GTest::gtest_main)
  add_dependencies(kb-unittests kb-test-${name})
endfunction()

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
