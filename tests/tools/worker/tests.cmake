# For requests written by hand.
target_link_libraries(support_worker PUBLIC support_service)
# It compares with the unfused baseline.
target_link_libraries(api_random_graphs wick_measure)
