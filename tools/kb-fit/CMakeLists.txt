add_executable(kb-fit EXCLUDE_FROM_ALL kb-fit.cpp Fit.cpp)
target_compile_options(kb-fit PRIVATE -O2)
target_link_libraries(kb-fit PRIVATE KBDriver nlohmann_json::nlohmann_json)
