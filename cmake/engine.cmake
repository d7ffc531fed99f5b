# Generated kernels begin with the text of a header, and the program holds a script.
function(wick_embed target module header name)
  set(output ${CMAKE_BINARY_DIR}/generated/${name}.c)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS src/${module}/*.h src/${module}/*.cuh)
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src -DHEADER=${header}
      -DNAME=${name} -DOUTPUT=${output} -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${headers} src/${header} src/compiler/fuse/record.h src/compiler/fuse/routine.h
      src/compiler/fuse/separable.h src/runtime/device/gpu_sort.h cmake/embed.cmake)
  target_sources(${target} PRIVATE ${output})
endfunction()
wick_embed(wick_cpu runtime/cpu runtime/cpu/prelude.h cpu_prelude)
file(GLOB cuda_texts CONFIGURE_DEPENDS src/runtime/cuda/*.cuh)
foreach(text ${cuda_texts})
  cmake_path(GET text STEM name)
  wick_embed(wick_cuda runtime/cuda runtime/cuda/${name}.cuh cuda_${name})
endforeach()

# The interpreter's instructions are built for each instruction set, with and without 64-bit lanes.
get_target_property(cpu_sources wick_cpu SOURCES)
list(FILTER cpu_sources EXCLUDE REGEX tile_ops.c)
set_target_properties(wick_cpu PROPERTIES SOURCES "${cpu_sources}")
function(wick_instruction_set name vector_bytes)
  foreach(bits 32 64)
    set(target tile_ops_${name}_${bits})
    math(EXPR lanes "${vector_bytes} * 8 / ${bits}")
    add_library(${target} OBJECT src/runtime/cpu/tile_ops.c)
    target_compile_options(${target} PRIVATE ${ARGN} -g1 -DLANES=${lanes} -DTILE_OPS=${target})
    target_sources(wick_cpu PRIVATE $<TARGET_OBJECTS:${target}>)
  endforeach()
  list(JOIN ARGN " " flags)
  target_compile_definitions(wick_cpu PRIVATE WICK_FLAGS_${name}="${flags}")
endfunction()
wick_instruction_set(portable 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2 -mavx2 -mfma -mf16c)
  wick_instruction_set(avx2 32 ${avx2})
  wick_instruction_set(avx512 64 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
endif()
if(WICK_SANITIZE)
  set(kernel_flags "-fsanitize=${WICK_SANITIZE} -fno-sanitize-recover=all")
endif()
target_compile_definitions(wick_cpu PRIVATE WICK_KERNEL_FLAGS="${kernel_flags}")

# libwick.so exports only what include/wick declares. It is never unloaded, as its threads outlive calls.
set(library_modules wick_api wick_remote wick_cuda wick_cpu wick_device wick_fuse wick_formats
  wick_graph wick_cache wick_fatbin wick_nvidia wick_wire wick_profile wick_base)
file(CONFIGURE OUTPUT ${CMAKE_BINARY_DIR}/generated/empty.c CONTENT "")
add_library(wick_shared SHARED ${CMAKE_BINARY_DIR}/generated/empty.c)
target_link_libraries(wick_shared PRIVATE
  -Wl,-z,nodelete -Wl,--whole-archive ${library_modules} -Wl,--no-whole-archive)
set_target_properties(wick_shared PROPERTIES OUTPUT_NAME wick SOVERSION 0)
