# The layer is only headers. A probe holds all of it, built for one instruction set and lane count.
add_library(wick_vector INTERFACE)
target_link_libraries(wick_vector INTERFACE wick_base)

set(probe_source ${CMAKE_CURRENT_LIST_DIR}/probe/probe.c)
set(probe_targets PORTABLE:4 PORTABLE:2)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(PREPEND probe_targets AVX512:16 AVX512:8 AVX2:8 AVX2:4)
endif()
set(probe_flags_AVX2 -mavx2 -mfma -mf16c)
set(probe_flags_AVX512 ${probe_flags_AVX2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)

# Kernels are compiled by whatever `cc` is, which need not be what built the interpreter.
if(CMAKE_C_COMPILER_ID STREQUAL GNU)
  find_program(WICK_OTHER_COMPILER clang)
else()
  find_program(WICK_OTHER_COMPILER gcc)
endif()
file(GLOB probe_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/runtime/cpu/vector/*.h)

set(probe_list "")
foreach(target ${probe_targets})
  string(REGEX MATCH "(.*):(.*)" ignored ${target})
  set(isa ${CMAKE_MATCH_1})
  set(flags ${probe_flags_${isa}} -DLANES=${CMAKE_MATCH_2} -DPROBE_ISA=ISA_${isa})
  string(TOLOWER probe_${isa}_x${CMAKE_MATCH_2} name)

  add_library(${name} OBJECT ${probe_source})
  target_compile_options(${name} PRIVATE ${flags} -DPROBE=${name} -g1)
  target_sources(support_vector PRIVATE $<TARGET_OBJECTS:${name}>)
  string(APPEND probe_list "X(${name})")

  if(WICK_OTHER_COMPILER AND NOT WICK_SANITIZE)
    add_custom_command(OUTPUT ${name}_other.o
      COMMAND ${WICK_OTHER_COMPILER} -c -O2 -fPIC -nostdinc -ffp-contract=off -fno-math-errno
        -Wall -Wextra ${flags} -DPROBE=${name}_other -I${PROJECT_SOURCE_DIR}/src
        ${probe_source} -o ${name}_other.o
      DEPENDS ${probe_source} ${probe_headers} ${CMAKE_CURRENT_LIST_DIR}/probe/probe.h
        ${PROJECT_SOURCE_DIR}/src/compiler/fuse/primitives.def)
    target_sources(support_vector PRIVATE ${name}_other.o)
    string(APPEND probe_list "X(${name}_other)")
  endif()
endforeach()
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/generated/probe_list.h
  CONTENT "#define PROBES(X) ${probe_list}\n")
