cmake_minimum_required(VERSION 3.22)
project(faulty_pass CXX)

find_package(kb REQUIRED)
kb_add_pass_plugin(Faulty Faulty.cpp)
