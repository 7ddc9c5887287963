# Links ptxas and libdevice into the build folder, where the compiler looks for
# them relative to its executable. Set KB_PTXAS or KB_LIBDEVICE to choose others.

# scripts/setup.sh installs the wheels only where the toolkit is missing or too old.
set(wheel_roots ${PROJECT_SOURCE_DIR}/.toolchain/cuda/nvidia/cu13)
find_program(KB_PTXAS ptxas
  HINTS ${wheel_roots} ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda /opt/cuda
  PATH_SUFFIXES bin)

set(ptxas_root "")
if(KB_PTXAS)
  file(REAL_PATH ${KB_PTXAS} ptxas)
  cmake_path(SET ptxas_root NORMALIZE ${ptxas}/../..)
endif()
find_file(KB_LIBDEVICE libdevice.10.bc
  HINTS ${ptxas_root} ENV CUDA_HOME ENV CUDA_PATH ${wheel_roots}
  PATHS /usr/local/cuda /opt/cuda /usr/lib/nvidia-cuda-toolkit ${CMAKE_PREFIX_PATH}
  PATH_SUFFIXES nvvm/libdevice libdevice)

function(kb_link_into_build file folder name consequence)
  if(NOT file)
    message(WARNING "${name} was not found: ${consequence}")
    return()
  endif()
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  file(CREATE_LINK ${file} ${PROJECT_BINARY_DIR}/${folder}/${name} SYMBOLIC COPY_ON_ERROR)
endfunction()

kb_link_into_build(${KB_PTXAS} libexec/kb ptxas "the GPU driver will assemble the PTX")
kb_link_into_build(${KB_LIBDEVICE} share/kb libdevice.10.bc
                   "kernels that call math functions will not compile for a GPU")
