# Languages, compiler flags and output folders.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

if(QUANTCHECK_CUDA)
  # ci/setup puts a toolkit here when the machine has none.
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(CMAKE_CUDA_COMPILER nvcc HINTS "${PROJECT_SOURCE_DIR}/.tools/cuda/bin" PATHS /usr/local/cuda/bin)
    if(NOT CMAKE_CUDA_COMPILER)
      message(FATAL_ERROR "nvcc was not found. Install CUDA 13, or run ci/setup.")
    endif()
  endif()

  # 80 embeds machine code and PTX; the simulator runs the PTX, and newer GPUs compile it.
  set(CMAKE_CUDA_ARCHITECTURES 80 CACHE STRING "CUDA architectures")
  # A statically linked runtime could not be replaced by the simulator's.
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
  # CMake before 3.25.2 does not know nvcc's C++20 flag.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 20)
endif()

find_program(QUANTCHECK_CCACHE ccache)
if(QUANTCHECK_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${QUANTCHECK_CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER "${QUANTCHECK_CCACHE}")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
# For folders whose CUDA sources only serve tests. Their host code is not optimised; the device's always is.
set(QUANTCHECK_CUDA_TEST_FLAGS -DNDEBUG)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(QUANTCHECK_LIBRARY_DIR "${PROJECT_BINARY_DIR}/lib/quantcheck")
set(QUANTCHECK_TEST_DIR "${PROJECT_BINARY_DIR}/tests")
set(QUANTCHECK_TORCH_DIR "${PROJECT_BINARY_DIR}/include/quantcheck/torch/stand_ins")

# Where the program also looks for its tools. A wheel is for other machines.
if(NOT SKBUILD)
  set(QUANTCHECK_REMEMBERED_NVCC "${CMAKE_CUDA_COMPILER}")
  set(QUANTCHECK_REMEMBERED_PYTHON "${PROJECT_SOURCE_DIR}/.tools/python/bin/python3")
endif()

include_directories("${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")

# References and simulator round every operation separately, so the compiler may not fuse any.
set(host_flags -ffp-contract=off -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
# Position-independent code could otherwise inline no function that is defined outside a header.
list(APPEND host_flags -fno-semantic-interposition)
# Each program uses a part of the static libraries. Dropping the rest keeps the GPU bundle small.
list(APPEND host_flags -ffunction-sections -fdata-sections)
add_link_options(LINKER:--gc-sections)
# Without --fmad=false, ptxas would fuse what the PTX keeps apart.
set(cuda_flags -lineinfo --fmad=false -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
if(QUANTCHECK_WERROR)
  list(APPEND host_flags -Werror)
  list(APPEND cuda_flags --Werror=all-warnings)
endif()
if(QUANTCHECK_SANITIZE)
  set(sanitizers -fsanitize=address -fsanitize=undefined -fsanitize=float-cast-overflow)
  if(QUANTCHECK_FUZZ)
    list(APPEND sanitizers -fsanitize=fuzzer-no-link)
  endif()
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")
  list(APPEND host_flags ${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(${sanitizers})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda_flags}>")
