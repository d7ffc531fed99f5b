# The folders of src, in order, and those that each may use besides itself. Every build runs this
# file as a script, which fails on an #include that goes against the order.
cmake_minimum_required(VERSION 3.20)

set(support_uses "")
set(fatbin_uses support)
set(net_uses support)
set(compiler_uses support)
set(runtime_uses support net compiler)
set(forward_uses support fatbin net)
set(tools_uses support fatbin net compiler runtime forward)
set(python_uses support net compiler runtime)

if(NOT CMAKE_SCRIPT_MODE_FILE)
  add_custom_target(check_folders
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -P ${CMAKE_CURRENT_LIST_FILE})
  return()
endif()

file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/*.[ch] ${ROOT}/*.cuh ${ROOT}/*.def)
foreach(file ${files})
  string(REGEX MATCH "^[^/]+" folder ${file})
  set(allowed ${folder} ${${folder}_uses})
  file(STRINGS ${ROOT}/${file} includes REGEX "^#include \"[^\"]+/")
  foreach(include ${includes})
    string(REGEX REPLACE "^#include \"([^/]+)/.*" "\\1" used "${include}")
    if(NOT used IN_LIST allowed)
      list(JOIN allowed ", " names)
      message(SEND_ERROR "src/${file} has ${include}, but ${folder} may use only: ${names}")
    endif()
  endforeach()
endforeach()
