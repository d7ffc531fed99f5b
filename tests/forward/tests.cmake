# A guest that breaks the rules, for test_exec_table.py.
add_executable(exec_rogue forward/rogue.c)
target_link_libraries(exec_rogue wick_forward)
