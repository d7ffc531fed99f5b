cmake_minimum_required(VERSION 3.20)
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version}")
project(wick VERSION ${version} LANGUAGES C)

option(WICK_TESTS "Build the tests, which need cmocka" OFF)
option(WICK_PYTHON "Build the Python extension" OFF)
option(WICK_FUZZ "Build the fuzzers, which need clang" OFF)
option(WICK_WERROR "Treat warnings as errors" OFF)
set(WICK_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_package(Threads REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto SSL)
# Any system that can run Python has the others, so a wheel needs a copy only of Jansson.
if(SKBUILD)
  find_library(JANSSON_LIBRARY libjansson.a)
endif()
find_library(JANSSON_LIBRARY jansson REQUIRED)
find_library(LZ4_LIBRARY lz4 REQUIRED)
find_library(ZSTD_LIBRARY zstd REQUIRED)
find_library(IBERTY_LIBRARY iberty REQUIRED)
find_path(XXHASH_INCLUDE xxhash.h REQUIRED)

add_compile_definitions(_GNU_SOURCE WICK_VERSION="${PROJECT_VERSION}")
# Contraction would let the two CPU tiers round differently.
add_compile_options(-ffp-contract=off -fno-math-errno
  -Wall -Wextra -Wstrict-prototypes -Wvla $<IF:$<C_COMPILER_ID:GNU>,-Wshadow=local,-Wshadow>
  $<$<BOOL:${WICK_WERROR}>:-Werror>)
if(WICK_SANITIZE)
  add_compile_options(-fsanitize=${WICK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WICK_SANITIZE})
endif()
if(WICK_FUZZ) # Clang objects to NULL + 0, which is where every empty array here ends.
  add_compile_options(-fno-sanitize=pointer-overflow)
endif()
include_directories(include src ${CMAKE_BINARY_DIR}/generated)
include_directories(SYSTEM third_party/dlpack)

include(cmake/folders.cmake)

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
target_include_directories(wick_base SYSTEM PRIVATE ${XXHASH_INCLUDE})
wick_module(support/profile wick_base)
wick_module(support/cache wick_base OpenSSL::Crypto)
wick_module(support/nvidia wick_base)

wick_module(fatbin wick_base ${LZ4_LIBRARY} ${ZSTD_LIBRARY})

wick_module(net/wire wick_profile OpenSSL::SSL)

wick_module(compiler/graph wick_base)
wick_module(compiler/formats wick_graph)
wick_module(compiler/fuse wick_graph)

wick_module(runtime/device wick_fuse wick_profile)
wick_module(runtime/cpu wick_device wick_cache)
wick_module(runtime/cuda wick_device wick_cache wick_nvidia)
wick_module(runtime/remote wick_device wick_wire)
wick_module(runtime/api wick_cpu wick_cuda wick_remote wick_formats)

add_library(wick_forward STATIC src/forward/calls.c src/forward/settings.c)
target_link_libraries(wick_forward PUBLIC wick_remote)
wick_module(forward/host wick_forward wick_cuda)

wick_module(tools/files wick_graph ${JANSSON_LIBRARY})
wick_module(tools/measure wick_api)
wick_module(tools/worker wick_measure wick_host)

include(cmake/engine.cmake)
include(cmake/guest.cmake)
if(NOT SKBUILD)
  include(cmake/install.cmake)
endif()
if(WICK_PYTHON)
  include(cmake/python.cmake)
endif()
if(WICK_FUZZ)
  include(cmake/fuzz.cmake)
endif()

if(WICK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
