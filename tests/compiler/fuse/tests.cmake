# The fuser knows no formats and no devices, but its tests write formulas and plan for real targets.
target_link_libraries(support_fuse PUBLIC wick_formats wick_device)
