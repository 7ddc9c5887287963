cmake_minimum_required(VERSION 3.22)
project(consumer C)

find_package(kb 0.1 REQUIRED)
add_executable(consumer consumer.c)
target_link_libraries(consumer PRIVATE kb::kb)
