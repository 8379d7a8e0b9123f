# Each entry of the two lists becomes a plug-in: a working kernel's source, with one piece of text replaced in it or in
# a header. So a fault is always a small change to correct code. plant.py builds them.
if(NOT BUILD_TESTING)
  return()
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)

# Plain host code compiles fastest, and a fault may well earn a warning.
set(nvcc ${CMAKE_CUDA_COMPILER_LAUNCHER} "${CMAKE_CUDA_COMPILER}" -std=c++20 -arch=sm_80 -lineinfo --fmad=false -w
         -Xcompiler=-O0,-fPIC,-fvisibility=hidden "-I${PROJECT_SOURCE_DIR}/include")
set(folder "${QUANTCHECK_TEST_DIR}/faults")
set(shares 4)
set(stamps "")
math(EXPR last_share "${shares} - 1")
foreach(share RANGE ${last_share})
  add_custom_command(
    OUTPUT "${folder}/share${share}.stamp"
    COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/plant.py" --share ${share} ${shares} --folder "${folder}"
            --cxx "${CMAKE_CXX_COMPILER}"
            --libraries $<TARGET_FILE:CUDA::cudart> $<TARGET_FILE:CUDA::cublas> $<TARGET_FILE:CUDA::cusolver> --nvcc ${nvcc}
    DEPENDS plant.py "${PROJECT_SOURCE_DIR}/include/quantcheck/kernel.h" "${PROJECT_SOURCE_DIR}/include/quantcheck/kernel.hpp"
    DEPFILE "${folder}/share${share}.d"
    COMMENT "Planting share ${share} of the faults"
    VERBATIM)
  list(APPEND stamps "${folder}/share${share}.stamp")
endforeach()
add_custom_target(faults ALL DEPENDS ${stamps})

# Plug-ins with sources of their own.
function(add_test_plugin name)
  quantcheck_plugin(${name} DIRECTORY "${QUANTCHECK_TEST_DIR}" SOURCES ${ARGN})
  add_dependencies(faults ${name})
endfunction()

add_test_plugin(misbehaving misbehaving.cpp)
add_test_plugin(cheats cheats.cu)
add_test_plugin(hazards hazards.cu)
add_test_plugin(product_study study/study.cu)
add_test_plugin(split_k split_k.cu)
add_test_plugin(short_grid launchers/short_grid.cu)
add_test_plugin(launchers launchers/paired.cu launchers/persistent.cu launchers/tuned.cu)
