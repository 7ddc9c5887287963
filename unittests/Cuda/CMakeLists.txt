# The mock is compiled against the toolkit's own cuda.h, so that the tests check
# kb's copy of the driver's interface: names, values and layouts.
find_path(KB_CUDA_INCLUDE_DIR cuda.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES include)
if(NOT KB_CUDA_INCLUDE_DIR)
  message(STATUS "cuda.h was not found: the tests of the CUDA device are left out")
  return()
endif()

add_library(kb-mock-cuda SHARED EXCLUDE_FROM_ALL Mock/MockDriver.cpp
  Mock/MockCaller.cpp Mock/MockLaunches.cpp)
# It has the driver's name, for exported code that looks for nothing else. So it
# stays out of lib/, where the tools would find it.
set_target_properties(kb-mock-cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock)
target_include_directories(kb-mock-cuda SYSTEM PUBLIC ${KB_CUDA_INCLUDE_DIR})

kb_add_unittest(cuda KBExport KBCuda kb_runtime kb-mock-cuda)
target_compile_definitions(kb-test-cuda PRIVATE
  KB_C_COMPILER="${CMAKE_C_COMPILER}"
  KB_MOCK_DRIVER="$<TARGET_FILE:kb-mock-cuda>")
