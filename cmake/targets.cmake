# The kinds of target that the folders declare.

# Most compile time goes into Eigen, JSON and GoogleTest headers, so sources are compiled in batches.
option(QUANTCHECK_UNITY "Compile host sources in batches" ON)
set(QUANTCHECK_BATCH_SIZE 8 CACHE STRING "Sources in a batch; 0 for all of a target's")

function(quantcheck_batch_sources target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${QUANTCHECK_UNITY} UNITY_BUILD_BATCH_SIZE ${QUANTCHECK_BATCH_SIZE})
  # In a batch, GCC takes each source for a header.
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endfunction()

# quantcheck_batch_cuda_sources(variable SOURCE...): one source that includes them all, since CMake 3.25 batches no CUDA.
function(quantcheck_batch_cuda_sources variable)
  if(NOT QUANTCHECK_UNITY)
    set(${variable} ${ARGN} PARENT_SCOPE)
    return()
  endif()
  foreach(source IN LISTS ARGN)
    string(APPEND includes "#include \"${CMAKE_CURRENT_SOURCE_DIR}/${source}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT ${variable}.cu CONTENT "${includes}")
  set(${variable} "${CMAKE_CURRENT_BINARY_DIR}/${variable}.cu" PARENT_SCOPE)
endfunction()

# quantcheck_for_hopper(target): its CUDA sources are for sm_90a, which CMake 3.25 cannot name.
function(quantcheck_for_hopper target)
  set_target_properties(${target} PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-gencode=arch=compute_90a,code=[sm_90a,compute_90a]>")
endfunction()

# quantcheck_library(name SOURCES ... LINK ...): the static host library quantcheck_<name>.
function(quantcheck_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  add_library(quantcheck_${name} STATIC ${arg_SOURCES})
  target_link_libraries(quantcheck_${name} PUBLIC ${arg_LINK})
  quantcheck_batch_sources(quantcheck_${name})
endfunction()

# quantcheck_plugin(target DIRECTORY ... SOURCES ... LINK ...): a library of kernels that quantcheck can load.
function(quantcheck_plugin target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "DIRECTORY" "SOURCES;LINK")
  add_library(${target} MODULE ${arg_SOURCES})
  target_link_libraries(${target} PRIVATE ${arg_LINK})
  set_target_properties(${target} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${arg_DIRECTORY}"
                        CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
endfunction()

# quantcheck_test(name [UNOPTIMISED] SOURCES ... LINK ... DEPENDS ...): GoogleTest cases, labelled <name> in ctest.
# UNOPTIMISED is for tests that leave the work to another process, since the linker may give their copies of templates
# to the libraries too.
function(quantcheck_test name)
  if(NOT BUILD_TESTING)
    return()
  endif()
  cmake_parse_arguments(PARSE_ARGV 1 arg UNOPTIMISED "" "SOURCES;LINK;DEPENDS")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  target_compile_definitions(${name}_test PRIVATE QUANTCHECK_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:$<IF:$<BOOL:${arg_UNOPTIMISED}>,-O0,-O1>>)
  set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${QUANTCHECK_TEST_DIR}")
  quantcheck_batch_sources(${name}_test)
  if(arg_DEPENDS)
    add_dependencies(${name}_test ${arg_DEPENDS})
  endif()
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
                       PROPERTIES LABELS ${name} TIMEOUT 900)
endfunction()

# quantcheck_python_test(name file [TORCH]): a pytest file, on the built package and programs. With TORCH it takes the Python
# that has PyTorch, and without it is skipped, or under CI fails.
function(quantcheck_python_test name file)
  if(NOT BUILD_TESTING OR NOT QUANTCHECK_CUDA)
    return()
  endif()
  set(torch_python "${PROJECT_SOURCE_DIR}/.tools/torch/bin/python")
  if(DEFINED ENV{QUANTCHECK_TORCH_PYTHON})
    set(torch_python "$ENV{QUANTCHECK_TORCH_PYTHON}")
  endif()
  set(python "${PROJECT_SOURCE_DIR}/.tools/python/bin/python3")
  if("TORCH" IN_LIST ARGN AND EXISTS "${torch_python}")
    set(python "${torch_python}")
  elseif(NOT EXISTS "${python}")
    set(python python3)
  endif()
  add_test(NAME ${name} COMMAND "${python}" -B -m pytest -q -rs -p no:cacheprovider "${PROJECT_SOURCE_DIR}/${file}")
  set(environment "PYTHONPATH=set:${QUANTCHECK_LIBRARY_DIR}/python" "QUANTCHECK_TORCH_PYTHON=set:${torch_python}"
                  "TRITON_CACHE_DIR=set:${PROJECT_BINARY_DIR}/triton-cache" "PATH=path_list_prepend:${CUDAToolkit_BIN_DIR}"
                  "PATH=path_list_prepend:${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  # pytest's status 5: it ran no test.
  set_tests_properties(${name} PROPERTIES LABELS python TIMEOUT 900 SKIP_RETURN_CODE 5 COST 100 ENVIRONMENT_MODIFICATION "${environment}")
endfunction()
