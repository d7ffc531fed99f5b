# The extension module, for any CPython from 3.11 on. Its threads outlive calls, so it stays loaded.
file(GLOB python_sources CONFIGURE_DEPENDS src/python/*.c)
add_library(wick_python MODULE ${python_sources})
target_compile_definitions(wick_python PRIVATE Py_LIMITED_API=0x030B0000)
# Its loops call small functions of Python's, and of its own other files, for every tensor.
target_compile_options(wick_python PRIVATE -fno-plt)
include(CheckIPOSupported)
check_ipo_supported(RESULT has_ipo)
set_target_properties(wick_python PROPERTIES INTERPROCEDURAL_OPTIMIZATION ${has_ipo})
target_link_libraries(wick_python PRIVATE wick_api Python::Module -Wl,-z,nodelete -Wl,--exclude-libs,ALL)
set_target_properties(wick_python PROPERTIES OUTPUT_NAME _core PREFIX "" SUFFIX .abi3.so)

if(SKBUILD)
  install(TARGETS wick_python DESTINATION wick)
  install(TARGETS wick DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
