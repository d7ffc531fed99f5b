foreach(mock driver nvrtc)
  add_library(mock_${mock} MODULE ${CMAKE_CURRENT_LIST_DIR}/mock/${mock}.c)
  set_target_properties(mock_${mock} PROPERTIES C_VISIBILITY_PRESET default)
  string(TOUPPER ${mock} upper)
  target_compile_definitions(support_nvidia PUBLIC MOCK_${upper}="$<TARGET_FILE:mock_${mock}>")
  add_dependencies(support_nvidia mock_${mock})
endforeach()

find_path(WICK_CUDA_HEADERS cudaTypedefs.h
  PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(WICK_CUDA_HEADERS AND EXISTS ${WICK_CUDA_HEADERS}/nvrtc.h)
  target_include_directories(nvidia_declarations SYSTEM PRIVATE ${WICK_CUDA_HEADERS})
  target_compile_definitions(nvidia_declarations PRIVATE HAS_CUDA_HEADERS)
endif()
