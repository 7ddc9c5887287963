# libkb_runtime.so only runs Programs. libkb_compiler.so has the compiler too, and the
# tools, Python and pass plugins use it. libkb.so gives its C functions alone.

add_library(KBCRuntime OBJECT Common.cpp Runtime.cpp)
target_link_libraries(KBCRuntime PUBLIC KBCuda)
add_library(kb_runtime SHARED)
target_link_libraries(kb_runtime PRIVATE KBCRuntime)
target_link_options(kb_runtime PRIVATE LINKER:--strip-all)

file(GLOB sources CONFIGURE_DEPENDS Compiler/*.cpp)
add_library(kb_compiler SHARED ${sources})
target_link_libraries(kb_compiler PRIVATE KBCRuntime KBDriver nlohmann_json::nlohmann_json)
# Its calls of its own functions must not go to another library in the process.
target_link_options(kb_compiler PRIVATE LINKER:-Bsymbolic)
# Only the tools call these, which are kb::runOptMain and kb::runLspMain.
target_link_options(kb_compiler PRIVATE
  LINKER:--undefined=_ZN2kb10runOptMainEiPPc,--undefined=_ZN2kb10runLspMainEiPPc)

# Plugins get what a pass needs. The linker drops all else that nothing reaches.
# These helpers are linked whole, since kb itself calls few of them.
set(helpers MLIRAnalysis MLIRArithUtils MLIRDialectUtils MLIRSCFUtils MLIRTransformUtils)
list(TRANSFORM helpers REPLACE ".+" "${LLVM_LIBRARY_DIR}/lib\\0.a" OUTPUT_VARIABLE whole)
list(JOIN whole , whole)
target_link_options(kb_compiler PRIVATE LINKER:--whole-archive,${whole},--no-whole-archive)
set(for_plugins
  LLVMSupport ${helpers}
  "MLIR(IR|Support|Parser|Pass|Rewrite|Transforms|.*Interfaces?)"
  "MLIR(Arith|ControlFlow|Func|LLVM|Math|NVVM|SCF|UB|Vector)Dialect")
list(JOIN for_plugins | for_plugins)
set(hidden ${mlir_archives} ${llvm_archives})
list(TRANSFORM hidden REPLACE ".*/" "")
list(FILTER hidden EXCLUDE REGEX "^lib(${for_plugins})\\.a$")
foreach(name Bench BenchIR Conversion Cuda Driver Export Ops Program Record Runtime Sim Target
             Tune Workload)
  list(APPEND hidden libKB${name}.a)
endforeach()
list(JOIN hidden : hidden)
file(CONFIGURE OUTPUT hidden.rsp CONTENT "--exclude-libs=${hidden}\n")
target_link_options(kb_compiler PRIVATE LINKER:@${CMAKE_CURRENT_BINARY_DIR}/hidden.rsp)
configure_file(compiler.map.in compiler.map @ONLY)

include(Functions.cmake)
add_library(kb SHARED Forward.c)
target_include_directories(kb PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kb PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(kb kb_compiler)

function(kb_export library script)
  target_link_options(${library} PRIVATE LINKER:--version-script=${script},--no-undefined)
  set_property(TARGET ${library} APPEND PROPERTY LINK_DEPENDS ${script})
endfunction()
kb_export(kb ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
kb_export(kb_runtime ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
kb_export(kb_compiler ${CMAKE_CURRENT_BINARY_DIR}/compiler.map)
set_property(TARGET kb_compiler APPEND PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/hidden.rsp)

if(NOT CMAKE_BUILD_TYPE)
  foreach(target KBCRuntime kb_compiler kb)
    target_compile_options(${target} PRIVATE -O2)
  endforeach()
endif()
