# What `cmake --install` puts in a prefix. A wheel has its own list, in python.cmake.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# DLPack's header lies apart, so that it cannot overwrite another package's copy.
set(own_headers ${CMAKE_INSTALL_INCLUDEDIR}/wick/third_party)
install(DIRECTORY include/wick DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY third_party/dlpack/ DESTINATION ${own_headers})
install(TARGETS wick DESTINATION bin)
install(FILES LICENSE packaging/wick.service DESTINATION ${CMAKE_INSTALL_DOCDIR})

set_target_properties(wick_shared PROPERTIES EXPORT_NAME wick)
install(TARGETS wick_shared EXPORT wick INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${own_headers})
install(EXPORT wick NAMESPACE wick:: FILE wick-config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/wick)
write_basic_package_version_file(wick-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_BINARY_DIR}/wick-config-version.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/wick)

# Its paths start from its own folder, so the prefix may be chosen late, or moved.
file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(packaging/wick.pc.in wick.pc @ONLY)
install(FILES ${CMAKE_BINARY_DIR}/wick.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
