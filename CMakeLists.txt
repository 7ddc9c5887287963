cmake_minimum_required(VERSION 3.22)
if(SKBUILD AND NOT DEFINED ENV{MLIR_DIR})
  include(cmake/WheelToolchain.cmake)
endif()
project(kb VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

include(cmake/Mlir.cmake)
find_package(Threads REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
include(cmake/Sqlite.cmake)

include(cmake/Ccache.cmake)
include(cmake/CudaTools.cmake)
include(cmake/KbLibraries.cmake)

add_subdirectory(include/kb)
file(GLOB parts CONFIGURE_DEPENDS lib/*/CMakeLists.txt tools/*/CMakeLists.txt
     unittests/CMakeLists.txt test/CMakeLists.txt)
foreach(part IN LISTS parts)
  cmake_path(GET part PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
include(cmake/Install.cmake)
# Last, since it changes how some of the libraries are built.
add_subdirectory(fuzz)
