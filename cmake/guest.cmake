# What `wick exec` puts in place of NVIDIA's libraries. It all lies in one folder: guest/ beside the
# program here, and lib/wick once installed.
function(wick_guest_file target file)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file} PREFIX "" SUFFIX ""
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/guest
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
  add_dependencies(wick ${target})
  install(TARGETS ${target} DESTINATION ${guest_destination})
endfunction()

set(guest_destination lib/wick)
if(SKBUILD)
  set(guest_destination ${SKBUILD_DATA_DIR}/lib/wick)
endif()

file(GLOB guest_sources CONFIGURE_DEPENDS src/forward/guest/*.c)
add_library(wick_guest SHARED ${guest_sources})
target_link_libraries(wick_guest PRIVATE wick_forward wick_fatbin
  -Wl,-z,nodelete -Wl,--exclude-libs,ALL -Wl,--no-undefined)
wick_guest_file(wick_guest libwick-guest.so)

add_library(wick_audit MODULE src/forward/stand_ins/audit.c src/forward/stand_ins/ranks.c)
target_link_libraries(wick_audit PRIVATE ${CMAKE_DL_LIBS})
wick_guest_file(wick_audit libwick-audit.so)

file(READ src/forward/calls.h header)
set(row_pattern "X\\(([A-Z]+), \"(lib[^\"]+)\"")
string(REGEX MATCHALL ${row_pattern} rows "${header}")
foreach(row ${rows})
  string(REGEX MATCH ${row_pattern} ignored "${row}")
  set(id ${CMAKE_MATCH_1})
  set(file ${CMAKE_MATCH_2})
  set(list ${PROJECT_SOURCE_DIR}/src/forward/stand_ins/${file}.txt)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${list})
  file(READ ${list} names)
  string(REGEX REPLACE "([A-Za-z0-9_]+)" "NAME(\\1)" names "${names}")
  file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/generated/${file}.def CONTENT "${names}")

  add_library(stand_in_${id} SHARED src/forward/stand_ins/stand_in.c)
  target_compile_definitions(stand_in_${id} PRIVATE LIBRARY=LIBRARY_${id} NAMES="${file}.def")
  target_compile_options(stand_in_${id} PRIVATE -g0 -O1 -fno-sanitize=all)
  target_link_libraries(stand_in_${id} PRIVATE wick_guest)
  if(NOT file MATCHES "\\.so\\.1$") # Programs expect a version of each symbol, except the driver's.
    target_link_options(stand_in_${id} PRIVATE -Wl,--default-symver)
  endif()
  wick_guest_file(stand_in_${id} ${file})
endforeach()

# It has a folder to itself, which goes on a guest's PATH.
file(GLOB smi_sources CONFIGURE_DEPENDS src/forward/smi/*.c)
add_executable(wick_smi ${smi_sources})
target_link_libraries(wick_smi wick_base)
set_target_properties(wick_smi PROPERTIES OUTPUT_NAME nvidia-smi
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/guest/bin)
add_dependencies(wick wick_smi)
install(TARGETS wick_smi DESTINATION ${guest_destination}/bin)

configure_file(src/forward/stand_ins/jax_plugin.py guest/python/jax_plugins/wick_exec.py COPYONLY)
install(FILES src/forward/stand_ins/jax_plugin.py
  DESTINATION ${guest_destination}/python/jax_plugins RENAME wick_exec.py)

# For -lcuda. A wheel cannot hold a link, so this is a linker's script.
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/guest/libcuda.so CONTENT "INPUT(libcuda.so.1)\n")
install(FILES ${CMAKE_BINARY_DIR}/guest/libcuda.so DESTINATION ${guest_destination})
