cmake_minimum_required(VERSION 3.20)
project(wick VERSION 0.1.0 LANGUAGES C)

option(WICK_TESTS "Build the tests, which need cmocka" OFF)
option(WICK_PYTHON "Build the Python extension" OFF)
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
find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_library(JANSSON_LIBRARY jansson REQUIRED)

add_compile_definitions(_GNU_SOURCE)
# Contraction would let the two CPU tiers round differently.
add_compile_options(-ffp-contract=off -fno-math-errno
  -Wall -Wextra -Wstrict-prototypes -Wvla $<IF:$<C_COMPILER_ID:GNU>,-Wshadow=local,-Wshadow>
  $<$<BOOL:${WICK_WERROR}>:-Werror>)
if(WICK_SANITIZE)
  add_compile_options(-fsanitize=${WICK_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${WICK_SANITIZE})
endif()
include_directories(include src ${CMAKE_BINARY_DIR}/generated)
include_directories(SYSTEM third_party/dlpack)

# One library for each folder of src. It links only the layers that it names, and so do its tests.
function(wick_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${name}/*.c)
  if(sources)
    add_library(wick_${name} STATIC ${sources})
    target_link_libraries(wick_${name} PUBLIC ${ARGN})
  endif()
endfunction()

wick_layer(base Threads::Threads m ${CMAKE_DL_LIBS})
wick_layer(nvidia wick_base)
wick_layer(graph wick_base)
wick_layer(formats wick_graph)
wick_layer(files wick_graph ${JANSSON_LIBRARY})
wick_layer(cache wick_base OpenSSL::Crypto)
include(cmake/engine.cmake)
if(WICK_PYTHON)
  include(cmake/python.cmake)
endif()

if(WICK_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
