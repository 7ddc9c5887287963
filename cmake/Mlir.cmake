# Finds MLIR's headers, archives and mlir-tblgen.

# kb names MLIR's archives directly. MLIR's imported targets would insist on
# every file of a full installation, the shared library too, and its package
# leaves them out once MLIRSupport exists.
add_library(MLIRSupport INTERFACE IMPORTED)
find_package(MLIR REQUIRED CONFIG)
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "kb needs MLIR 22, and ${MLIR_DIR} has ${LLVM_PACKAGE_VERSION}")
endif()

find_program(KB_MLIR_TBLGEN mlir-tblgen REQUIRED NO_DEFAULT_PATH
  HINTS ${MLIR_INSTALL_PREFIX}/bin ${LLVM_TOOLS_BINARY_DIR})
add_executable(mlir-tblgen IMPORTED GLOBAL)
set_target_properties(mlir-tblgen PROPERTIES IMPORTED_LOCATION ${KB_MLIR_TBLGEN})
