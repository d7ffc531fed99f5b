# The module in src/FOLDER/NAME is the library wick_NAME. It links only what it names, and so do its
# tests.
function(wick_module path)
  cmake_path(GET path FILENAME name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${path}/*.c)
  add_library(wick_${name} STATIC ${sources})
  target_link_libraries(wick_${name} PUBLIC ${ARGN})
  add_dependencies(wick_${name} check_folders)
endfunction()

wick_module(support/base Threads::Threads m ${CMAKE_DL_LIBS})
wick_module(support/cache wick_base OpenSSL::Crypto)
wick_module(support/nvidia wick_base)
wick_module(support/profile wick_nvidia)

wick_module(fatbin wick_base ${LZ4_LIBRARY} ${ZSTD_LIBRARY})

wick_module(net/wire wick_profile OpenSSL::SSL)
wick_module(net/session wick_wire)
wick_module(net/sharing wick_session)

wick_module(compiler/graph wick_base)
wick_module(compiler/formats wick_graph)
wick_module(compiler/fuse wick_graph)

wick_module(runtime/device wick_fuse wick_profile)
wick_module(runtime/cpu wick_device wick_cache)
wick_module(runtime/cuda wick_device wick_cache wick_nvidia)
wick_module(runtime/remote wick_device wick_session)
wick_module(runtime/api wick_cpu wick_cuda wick_remote wick_formats)
wick_module(runtime/bandwidth wick_cuda wick_remote)
wick_module(runtime/service wick_api wick_bandwidth wick_sharing)

add_library(wick_forward STATIC src/forward/calls.c src/forward/descriptors.c
  src/forward/digest_map.c src/forward/settings.c)
target_link_libraries(wick_forward PUBLIC wick_session wick_cache)
wick_module(forward/host wick_forward wick_sharing)

wick_module(tools/worker wick_service wick_host)
