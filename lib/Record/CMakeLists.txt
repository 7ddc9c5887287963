set(revision ${CMAKE_CURRENT_BINARY_DIR}/Revision.inc)
add_custom_target(KBRevision
  COMMAND ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DVERSION=${PROJECT_VERSION}
          -DOUTPUT=${revision} -P ${CMAKE_CURRENT_SOURCE_DIR}/Revision.cmake
  BYPRODUCTS ${revision}
  COMMENT "Noting the commit"
  VERBATIM)

kb_add_library(KBRecord DEPENDS KBWorkload)
target_include_directories(KBRecord PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(KBRecord KBRevision)
