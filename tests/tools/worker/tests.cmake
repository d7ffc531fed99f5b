# For requests written by hand.
target_link_libraries(support_worker PUBLIC support_service)
