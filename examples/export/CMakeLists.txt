# Exports model.mlir with kb-run, and links both of its functions into one program.
cmake_minimum_required(VERSION 3.20)
project(kb_export_example LANGUAGES C CXX)

find_program(KB_RUN kb-run REQUIRED)
set(KB_FLAGS "" CACHE STRING "More flags for kb-run, such as --tune or --gpu=A100")

set(exported ${PROJECT_BINARY_DIR}/exported)
set(files ${exported}/kbx_layer.c ${exported}/kbx_layer.h ${exported}/kbx_keep.c
          ${exported}/kbx_keep.h)
add_custom_command(OUTPUT ${files} DEPENDS model.mlir ${KB_RUN} VERBATIM
  COMMAND ${KB_RUN} ${PROJECT_SOURCE_DIR}/model.mlir --export ${exported} ${KB_FLAGS})

add_executable(example main.cpp ${files})
target_compile_features(example PRIVATE c_std_11 cxx_std_17)
target_include_directories(example PRIVATE ${exported})
target_link_libraries(example PRIVATE ${CMAKE_DL_LIBS})
