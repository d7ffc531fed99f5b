# For requests written by hand.
target_link_libraries(support_worker PUBLIC support_service)

# It waits out silences. wire_circuit and test_resume.py have quick tests of the same.
set_tests_properties(worker_resume PROPERTIES LABELS slow)
