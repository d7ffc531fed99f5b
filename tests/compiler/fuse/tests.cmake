# The fuser knows no formats, but its tests write their graphs as formulas.
target_link_libraries(support_fuse PUBLIC wick_formats)
