# Enables C, and finds what tools/packages.txt lists. If anything is missing, it stops with one
# message that names all of it, so that a single command makes the next attempt work.
#
# A row that names a header sets NAME_INCLUDE, and one that names a library sets NAME_LIBRARY. NAME
# is the row's name in capitals, less a leading "lib": libiberty gives IBERTY_LIBRARY.
set(package_table ${PROJECT_SOURCE_DIR}/tools/packages.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${package_table})

set(groups build)
if(WICK_PYTHON)
  string(APPEND groups "|python")
endif()
if(WICK_TESTS)
  string(APPEND groups "|test")
endif()
file(STRINGS ${package_table} packages REGEX "^(${groups}) ")

# Sets name, headers, library, debian and fedora to the cells of a row.
function(wick_read_package row)
  string(REGEX REPLACE " *\\| *" ";" cells "${row}")
  list(POP_FRONT cells group name headers library debian fedora)
  separate_arguments(headers)
  foreach(cell name headers library debian fedora)
    set(${cell} "${${cell}}" PARENT_SCOPE)
  endforeach()
endfunction()

# The arguments after the first are the rows whose packages to install. CMake wraps the lines of a
# message unless they are indented, and a wrapped command could not be pasted.
function(wick_stop_for_packages problem)
  foreach(row ${ARGN})
    wick_read_package("${row}")
    string(APPEND for_debian " ${debian}")
    string(APPEND for_fedora " ${fedora}")
  endforeach()
  message(FATAL_ERROR " ${problem}\n"
    " On Debian or Ubuntu:  sudo apt-get update && sudo apt-get install${for_debian}\n"
    " On Fedora:            sudo dnf install${for_fedora}\n")
endfunction()

# CMake learns from the compiler where libraries lie, so without one nothing else can be looked for.
if(NOT CMAKE_C_COMPILER)
  # pip's build sets CC to the compiler that built Python, whether or not this machine has it.
  string(REGEX MATCH "[^ ]+" wanted_compiler "$ENV{CC}")
  find_program(WICK_ANY_COMPILER NAMES ${wanted_compiler} cc gcc clang)
  if(NOT WICK_ANY_COMPILER)
    wick_stop_for_packages(
      "wick cannot be built without a C compiler. Install one, with all else that it needs."
      ${packages})
  endif()
endif()
enable_language(C)
find_package(Threads REQUIRED)

# CMake has its own, more thorough searches for these two.
set(missing "")
find_package(OpenSSL 3 QUIET COMPONENTS Crypto SSL)
if(NOT OpenSSL_FOUND)
  list(APPEND missing "OpenSSL 3")
endif()
if(WICK_PYTHON)
  find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module)
  if(NOT Python_FOUND)
    list(APPEND missing "Python 3.11+")
  endif()
endif()

# Any system that can run Python has the other shared libraries, so a wheel needs a copy only of
# Jansson. Once this has found it, the search below leaves it be.
if(SKBUILD)
  find_library(JANSSON_LIBRARY libjansson.a)
endif()

set(missing_names "")
set(missing_rows "")
foreach(row ${packages})
  wick_read_package("${row}")
  string(TOUPPER "${name}" prefix)
  string(REGEX REPLACE "^LIB" "" prefix "${prefix}")
  if(headers)
    find_path(${prefix}_INCLUDE NAMES ${headers})
    if(${prefix}_INCLUDE)
      include_directories(SYSTEM ${${prefix}_INCLUDE})
    else()
      list(APPEND missing "${name}")
    endif()
  endif()
  if(library)
    find_library(${prefix}_LIBRARY ${library})
    if(NOT ${prefix}_LIBRARY)
      list(APPEND missing "${name}")
    endif()
  endif()
  if(name IN_LIST missing)
    list(APPEND missing_names "${name}")
    list(APPEND missing_rows "${row}")
  endif()
endforeach()

if(missing)
  list(JOIN missing_names ", " names)
  wick_stop_for_packages("wick cannot be built without the headers and libraries of: ${names}."
    ${missing_rows})
endif()
