# tests/FOLDER/MODULE/test_NAME.c is the program MODULE_NAME. It links that module, and the other C
# files beside it.
file(GLOB_RECURSE programs CONFIGURE_DEPENDS test_*.c)
foreach(source ${programs})
  string(REGEX MATCH "([a-z]+)/test_([a-z0-9_]+)\\.c$" ignored ${source})
  set(module ${CMAKE_MATCH_1})
  set(name ${module}_${CMAKE_MATCH_2})
  if(NOT TARGET support_${module})
    cmake_path(GET source PARENT_PATH folder)
    file(GLOB support CONFIGURE_DEPENDS ${folder}/*.c)
    list(FILTER support EXCLUDE REGEX "/test_[^/]*$")
    add_library(support_${module} STATIC testing.c ${support})
    target_link_libraries(support_${module} PUBLIC wick_${module} ${CMOCKA_LIBRARY})
    target_include_directories(support_${module} PUBLIC .)
    target_compile_definitions(support_${module} PUBLIC SOURCE_ROOT="${PROJECT_SOURCE_DIR}")
  endif()
  add_executable(${name} ${source})
  target_link_libraries(${name} support_${module})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
    ENVIRONMENT WICK_CACHE_DIR=${CMAKE_BINARY_DIR}/kernel-cache)
endforeach()

# A folder whose tests need more says so in a file of its own.
file(GLOB_RECURSE extras CONFIGURE_DEPENDS tests.cmake)
foreach(extra ${extras})
  include(${extra})
endforeach()
