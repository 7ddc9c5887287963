# Generates the dialects and passes from their TableGen files.
find_program(KB_TABLEGEN NAMES mlir-tblgen HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
file(GLOB_RECURSE tablegen_files *.td)
list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE tablegen_includes)

macro(kb_generate source output)
  cmake_path(GET CMAKE_CURRENT_BINARY_DIR PARENT_PATH root)
  get_filename_component(folder ${root}/kb/${output} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${KB_TABLEGEN} ${ARGN} ${tablegen_includes} -I${PROJECT_SOURCE_DIR}/include
            --write-if-changed ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output}
    DEPENDS ${tablegen_files})
  list(APPEND generated ${output})
endmacro()

macro(kb_generate_pair source stem kind)
  kb_generate(${source} ${stem}.h.inc -gen-${kind}-decls ${ARGN})
  kb_generate(${source} ${stem}.cpp.inc -gen-${kind}-defs ${ARGN})
endmacro()

foreach(name KB KBT)
  string(TOLOWER ${name} dialect)
  set(stem Dialect/${name}/${name})
  kb_generate_pair(${stem}Ops.td ${stem}Dialect dialect -dialect=${dialect})
  kb_generate_pair(${stem}Ops.td ${stem}Ops op)
  kb_generate_pair(${stem}Ops.td ${stem}Attrs attrdef -attrdefs-dialect=${dialect})
endforeach()
kb_generate_pair(Dialect/KB/KBBase.td Dialect/KB/KBEnums enum)
kb_generate_pair(Dialect/KB/KBInterfaces.td Dialect/KB/KBInterfaces op-interface)
kb_generate_pair(Dialect/KBT/KBTEnums.td Dialect/KBT/KBTEnums enum)
kb_generate_pair(Dialect/KBT/KBTOps.td Dialect/KBT/KBTTypes typedef -typedefs-dialect=kbt)
kb_generate(Transforms/Passes.td Transforms/Passes.h.inc -gen-pass-decls -name=Kb)

add_custom_target(KBGenerated DEPENDS ${generated})
