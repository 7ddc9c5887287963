add_executable(kb-run kb-run.cpp)
target_link_libraries(kb-run PRIVATE KBDriver)
