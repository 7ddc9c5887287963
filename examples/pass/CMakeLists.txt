cmake_minimum_required(VERSION 3.22)
project(split_reduction CXX)

find_package(kb REQUIRED)
kb_add_pass_plugin(SplitReduction SplitReduction.cpp)

find_program(LIT lit REQUIRED)
add_custom_target(check
  COMMAND ${LIT} -v ${PROJECT_SOURCE_DIR}/test
          -Dtools=$<TARGET_FILE_DIR:kb::kb-opt> -Dplugin=$<TARGET_FILE:SplitReduction>
  DEPENDS SplitReduction)
