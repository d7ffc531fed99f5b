# The program, the example and the benchmarks.
wick_module(tools/files wick_fuse ${JANSSON_LIBRARY})
wick_module(tools/stream wick_files wick_api)
wick_module(tools/measure wick_api wick_bandwidth ${JANSSON_LIBRARY})
wick_embed(wick_measure tools/measure tools/measure/runners.py runners_script)

file(GLOB_RECURSE cli_sources CONFIGURE_DEPENDS src/tools/cli/*.c)
add_executable(wick ${cli_sources})
target_link_libraries(wick wick_worker wick_measure wick_stream wick_fatbin ${IBERTY_LIBRARY})

add_executable(wick_example examples/formula.c)
target_link_libraries(wick_example wick_shared)

file(GLOB bench_sources CONFIGURE_DEPENDS bench/*.c)
add_executable(wick_targets ${bench_sources})
target_link_libraries(wick_targets wick_measure)
set_target_properties(wick_targets PROPERTIES OUTPUT_NAME wick-targets)

add_executable(wick_remote_targets bench/remote/main.c bench/remote/floors.c
  tests/tools/worker/private.c)
target_include_directories(wick_remote_targets PRIVATE tests)
target_link_libraries(wick_remote_targets wick_worker wick_measure)
set_target_properties(wick_remote_targets PROPERTIES OUTPUT_NAME wick-remote-targets)
