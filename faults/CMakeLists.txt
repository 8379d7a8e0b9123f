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
set(stamps "")

# plant(NAME ARGUMENTS...)
macro(plant name)
  add_custom_command(
    OUTPUT "${folder}/${name}.stamp"
    COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/plant.py" --name ${name} --folder "${folder}"
            --cxx "${CMAKE_CXX_COMPILER}" ${ARGN}
    DEPENDS plant.py "${PROJECT_SOURCE_DIR}/include/quantcheck/kernel.h" "${PROJECT_SOURCE_DIR}/include/quantcheck/kernel.hpp"
    DEPFILE "${folder}/${name}.d"
    COMMENT "Planting the faults: ${name}"
    VERBATIM)
  list(APPEND stamps "${folder}/${name}.stamp")
endmacro()

set(shares 4)
math(EXPR last_share "${shares} - 1")
foreach(share RANGE ${last_share})
  plant(share${share} --suffix .cu --share ${share} ${shares}
        --libraries $<TARGET_FILE:CUDA::cudart> $<TARGET_FILE:CUDA::cublas> $<TARGET_FILE:CUDA::cusolver> --compiler ${nvcc})
endforeach()
plant(host --suffix .cpp --share 0 1 --libraries ${HWY_LINK_LIBRARIES} ${OPENBLAS_LINK_LIBRARIES}
      --compiler "${CMAKE_CXX_COMPILER}" -std=c++20 -O1 -w -fPIC -fvisibility=hidden "-I${PROJECT_SOURCE_DIR}/include" ${HWY_CFLAGS} ${OPENBLAS_CFLAGS})
add_custom_target(faults ALL DEPENDS ${stamps})

# Plug-ins with sources of their own.
set(CMAKE_CUDA_FLAGS_RELEASE ${QUANTCHECK_CUDA_TEST_FLAGS})
function(add_test_plugin name)
  quantcheck_plugin(${name} DIRECTORY "${QUANTCHECK_TEST_DIR}" SOURCES ${ARGN})
  add_dependencies(faults ${name})
endfunction()

add_test_plugin(misbehaving misbehaving.cpp)
add_test_plugin(idle_wgmma idle_wgmma.cpp)
add_test_plugin(cheats cheats.cu)
add_test_plugin(hazards hazards.cu)
add_test_plugin(product_study study/study.cu)
add_test_plugin(split_k split_k.cu)
add_test_plugin(short_grid launchers/short_grid.cu)
add_test_plugin(launchers launchers/paired.cu launchers/persistent.cu launchers/tuned.cu)
add_test_plugin(fp8_tensor_cores fp8_tensor_cores.cu)
set_target_properties(fp8_tensor_cores PROPERTIES CUDA_ARCHITECTURES 89)
add_test_plugin(hopper_products hopper/products.cu)
quantcheck_for_hopper(hopper_products)

# Hopper's faults, each on 20 seeds.
quantcheck_batch_cuda_sources(hopper_tests tests/copies_test.cu tests/pipeline_test.cu tests/products_test.cu)
quantcheck_test(hopper SOURCES ${hopper_tests} LINK sim_cudart DEPENDS simulator)
set_target_properties(hopper_test PROPERTIES CUDA_RUNTIME_LIBRARY None)
quantcheck_for_hopper(hopper_test)
