# The targets, which the unit tests call too. With KB_FUZZ, in a build folder of
# its own, the parsers get sanitizers and each target a fuzzer.
option(KB_FUZZ "Build the parsers for libFuzzer, under ASan and UBSan" OFF)

add_library(KBFuzz OBJECT EXCLUDE_FROM_ALL Notation.cpp Readers.cpp)
target_link_libraries(KBFuzz PUBLIC KBOps KBWorkload)
kb_use_mlir(KBFuzz)

function(kb_add_fuzzer name target)
  add_executable(kb-fuzz-${name} EXCLUDE_FROM_ALL Main.cpp)
  target_compile_definitions(kb-fuzz-${name} PRIVATE KB_FUZZ_TARGET=${target})
  target_link_libraries(kb-fuzz-${name} PRIVATE KBFuzz)
  target_link_options(kb-fuzz-${name} PRIVATE -fsanitize=fuzzer,address,undefined)
  add_dependencies(kb-fuzzers kb-fuzz-${name})
endfunction()

if(NOT KB_FUZZ)
  target_precompile_headers(KBFuzz REUSE_FROM KBPrecompiled)
  # So that Main.cpp has a command for clang-tidy.
  add_library(KBFuzzMain OBJECT EXCLUDE_FROM_ALL Main.cpp)
  target_compile_definitions(KBFuzzMain PRIVATE KB_FUZZ_TARGET=readWorkloadFile)
  target_link_libraries(KBFuzzMain PRIVATE KBLlvm)
  return()
endif()

# The linker takes these in place of their twins in KBOps, which stays as it is.
foreach(part Checker Lexer Parser Source)
  target_sources(KBFuzz PRIVATE ${PROJECT_SOURCE_DIR}/lib/Ops/Notation/${part}.cpp)
endforeach()
foreach(library KBFuzz KBSupport KBWorkload)
  target_compile_options(${library} PRIVATE -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
endforeach()

add_custom_target(kb-fuzzers)
kb_add_fuzzer(case_file readWorkloadFile)
kb_add_fuzzer(trace readWorkloadFile)
kb_add_fuzzer(expression evaluateMetric)
kb_add_fuzzer(notation checkNotation)
