# pip runs CMake with nothing set up, so a wheel gets its toolchain as `make` does.

# pip's variables would keep the toolchain's own Python from finding its packages.
set(clean ${CMAKE_COMMAND} -E env --unset=PYTHONPATH --unset=PYTHONNOUSERSITE)
execute_process(COMMAND ${clean} ${CMAKE_SOURCE_DIR}/scripts/setup.sh wheel RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "scripts/setup.sh could not get MLIR 22 and clang. To use your own, set "
                      "the variable MLIR_DIR; see \"Plain CMake\" in docs/building.md.")
endif()
foreach(name PATH CMAKE_PREFIX_PATH CC CXX)
  execute_process(COMMAND sh -c ". .toolchain/env.sh && printenv ${name}"
    WORKING_DIRECTORY ${CMAKE_SOURCE_DIR} OUTPUT_VARIABLE value OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  set(ENV{${name}} ${value})
endforeach()
# The build itself will not have that PATH, and clang looks for lld there.
cmake_path(SET tools "$ENV{CMAKE_PREFIX_PATH}/bin")
add_link_options(-B${tools})
