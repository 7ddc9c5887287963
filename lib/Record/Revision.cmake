# cmake -DSOURCE=dir -DVERSION=x.y.z -DOUTPUT=file -P Revision.cmake
# Runs in every build, and touches OUTPUT only where its text changes.

set(commit "")
set(changes false)
# Sources that were unpacked inside another repository must not take its commit.
if(EXISTS "${SOURCE}/.git")
  execute_process(COMMAND git rev-parse HEAD WORKING_DIRECTORY "${SOURCE}"
                  OUTPUT_VARIABLE head OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND git --no-optional-locks status --porcelain --untracked-files=no
                  WORKING_DIRECTORY "${SOURCE}" OUTPUT_VARIABLE status ERROR_QUIET)
  string(LENGTH "${head}" length)
  if(length EQUAL 40 AND head MATCHES "^[0-9a-f]+$")
    set(commit ${head})
    if(NOT status STREQUAL "")
      set(changes true)
    endif()
  endif()
endif()

file(CONFIGURE OUTPUT "${OUTPUT}" CONTENT "#define KB_VERSION \"${VERSION}\"
#define KB_COMMIT \"${commit}\"
#define KB_LOCAL_CHANGES ${changes}
")
