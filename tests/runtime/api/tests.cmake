# These tests are one suite for all devices: each program runs again for each of the others.
target_link_libraries(support_api PUBLIC wick_worker wick_measure)
target_sources(support_api PRIVATE tools/worker/private.c)
set(on_every_device
  edge_cases float8 division bounds folds huge fusion interleaved layouts lists long_rows marches scans sorting updates random_graphs
  products threads blocks)
foreach(name ${on_every_device})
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

# These wait for the C compiler longest, so `make test` leaves them to `make test-slow`.
set_tests_properties(api_random_graphs_compiled api_layouts_compiled api_folds_compiled
  api_long_rows_compiled api_long_rows_worker_cpu
  api_marches_compiled api_scans_compiled api_float8_compiled PROPERTIES LABELS slow)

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

# Generated CUDA kernels, run on the CPU. The sanitizers cannot follow its threads' stacks.
if(NOT WICK_SANITIZE)
  set(folder ${CMAKE_CURRENT_LIST_DIR}/emulator)
  set(intrinsics ${CMAKE_BINARY_DIR}/generated/emulator_intrinsics.c)
  add_custom_command(OUTPUT ${intrinsics}
    COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/tests -DNAME=emulator_intrinsics
      -DHEADER=runtime/api/emulator/intrinsics.cuh -DOUTPUT=${intrinsics}
      -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
    DEPENDS ${folder}/intrinsics.cuh ${folder}/block.h)
  add_library(emulated_gpu MODULE
    ${folder}/driver.c ${folder}/threads.c ${folder}/translate.c ${intrinsics})
  set_target_properties(emulated_gpu PROPERTIES C_VISIBILITY_PRESET default)
  # A jump to another thread changes every register, and would not match a shadow stack.
  target_compile_options(emulated_gpu PRIVATE $<$<C_COMPILER_ID:GNU>:-fno-ipa-ra> -fcf-protection=none)
  target_link_libraries(emulated_gpu PRIVATE wick_cache m)
  set(library $<TARGET_FILE:emulated_gpu>)
  list(APPEND on_every_device replay_copies separable)
  list(REMOVE_ITEM on_every_device huge) # Billions of elements would take hours.
  foreach(name ${on_every_device})
    add_test(NAME api_${name}_emulated COMMAND api_${name})
    set_tests_properties(api_${name}_emulated PROPERTIES LABELS emulated TIMEOUT 1800 ENVIRONMENT
      "${cache};WICK_TEST_DEVICE=cuda;WICK_LIBCUDA=${library};WICK_LIBNVRTC=${library}")
  endforeach()
endif()
