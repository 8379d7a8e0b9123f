cmake_minimum_required(VERSION 3.25)
project(QuantCheck VERSION 0.1.0 LANGUAGES CXX)

option(QUANTCHECK_SANITIZE "Build host code with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(QUANTCHECK_CUDA "Build the CUDA kernels and the simulator" ON)
option(QUANTCHECK_FUZZ "Build the fuzzers, with clang" OFF)
option(QUANTCHECK_WERROR "Treat compiler warnings as errors" OFF)
option(BUILD_TESTING "Build the tests and the planted faults" ON)

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(reference)
add_subdirectory(checkpoint)
add_subdirectory(fuzz)
if(QUANTCHECK_FUZZ)
  return()
endif()

find_package(OpenMP REQUIRED COMPONENTS CXX)

add_subdirectory(kernels)
if(QUANTCHECK_CUDA)
  add_subdirectory(faults)
  add_subdirectory(simulator)
  add_subdirectory(examples)
endif()

add_subdirectory(device)
add_subdirectory(transcode)
add_subdirectory(properties)
add_subdirectory(golden)
add_subdirectory(bench)
add_subdirectory(quant)
add_subdirectory(cli)
add_subdirectory(api)
add_subdirectory(python)

quantcheck_python_test(Tree.IncludeRules ci/tests/test_include_rules.py)
quantcheck_python_test(Tree.StaleFaults ci/tests/test_plant.py)
quantcheck_python_test(Tree.Manual ci/tests/test_manual.py)

include(cmake/package.cmake)
