# Finds MLIR's headers and archives.

# kb names MLIR's archives directly. MLIR's imported targets would insist on
# every file of a full installation, the shared library too, and its package
# leaves them out once MLIRSupport exists.
add_library(MLIRSupport INTERFACE IMPORTED)
find_package(MLIR REQUIRED CONFIG)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "kb needs MLIR 22, and ${MLIR_DIR} has ${LLVM_PACKAGE_VERSION}")
endif()
