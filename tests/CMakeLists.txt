find_library(CMOCKA_LIBRARY cmocka REQUIRED)

# tests/LAYER/test_NAME.c is the program LAYER_NAME. It links that layer, and the other C files of
# its folder.
file(GLOB programs CONFIGURE_DEPENDS */test_*.c)
foreach(source ${programs})
  string(REGEX MATCH "([a-z]+)/test_([a-z0-9_]+)\\.c$" ignored ${source})
  set(layer ${CMAKE_MATCH_1})
  set(name ${layer}_${CMAKE_MATCH_2})
  if(NOT TARGET support_${layer})
    file(GLOB support CONFIGURE_DEPENDS ${layer}/*.c)
    list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
    add_library(support_${layer} STATIC support.c ${support})
    target_link_libraries(support_${layer} PUBLIC wick_${layer} ${CMOCKA_LIBRARY})
    target_include_directories(support_${layer} PUBLIC .)
    target_compile_definitions(support_${layer} PUBLIC SOURCE_ROOT="${PROJECT_SOURCE_DIR}")
  endif()
  add_executable(${name} ${source})
  target_link_libraries(${name} support_${layer})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
    ENVIRONMENT WICK_CACHE_DIR=${CMAKE_BINARY_DIR}/kernel-cache)
endforeach()

# A folder whose tests need more says so in a file of its own.
file(GLOB extras CONFIGURE_DEPENDS */tests.cmake)
foreach(extra ${extras})
  include(${extra})
endforeach()
