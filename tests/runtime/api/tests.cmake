# These tests are one suite for all devices: each program runs again for each of the others.
target_link_libraries(support_api PUBLIC wick_worker wick_measure)
target_sources(support_api PRIVATE tools/worker/private.c)
foreach(name edge_cases bounds huge fusion interleaved lists updates random_graphs threads)
  set(cache WICK_CACHE_DIR=${CMAKE_BINARY_DIR}/kernel-cache)
  set_tests_properties(api_${name} PROPERTIES ENVIRONMENT "${cache};WICK_CPU_TIER=interpret")
  add_test(NAME api_${name}_compiled COMMAND api_${name})
  set_tests_properties(api_${name}_compiled PROPERTIES ENVIRONMENT "${cache};WICK_CPU_TIER=compile")
  foreach(device cuda worker/cpu worker/cuda)
    string(REPLACE / _ test api_${name}_${device})
    add_test(NAME ${test} COMMAND api_${name})
    set_tests_properties(${test} PROPERTIES ENVIRONMENT "${cache};WICK_TEST_DEVICE=${device}"
      SKIP_RETURN_CODE 77)
  endforeach()
endforeach()

# Only compiled code shuffles members, and it does so differently for each width of vector.
foreach(isa avx2 portable)
  add_test(NAME api_interleaved_${isa} COMMAND api_interleaved)
  set_tests_properties(api_interleaved_${isa} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
    "WICK_CACHE_DIR=${CMAKE_BINARY_DIR}/kernel-cache;WICK_CPU_TIER=compile;WICK_CPU_ISA=${isa}")
endforeach()

target_link_options(api_no_memory PRIVATE
  LINKER:--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=aligned_alloc,--wrap=strdup)
add_test(NAME api_no_memory_compiled COMMAND api_no_memory)
set_tests_properties(api_no_memory_compiled PROPERTIES ENVIRONMENT "${cache};WICK_CPU_TIER=compile")

add_test(NAME example COMMAND wick_example)
set_tests_properties(example PROPERTIES PASS_REGULAR_EXPRESSION "^0.25 0.5 0.75 1\n$")

add_library(mock_gpu MODULE ${CMAKE_CURRENT_LIST_DIR}/mock/gpu.c)
set_target_properties(mock_gpu PROPERTIES C_VISIBILITY_PRESET default)
foreach(test api_gpu_profile api_gpu_driver nvidia_search)
  target_compile_definitions(${test} PRIVATE MOCK_GPU="$<TARGET_FILE:mock_gpu>")
  add_dependencies(${test} mock_gpu)
endforeach()
