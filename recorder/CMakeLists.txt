if(NOT QUANTCHECK_CUDA OR NOT BUILD_TESTING)
  return()
endif()

add_executable(record_instructions main.cpp probes.cpp)
target_link_libraries(record_instructions PRIVATE quantcheck_io CUDA::cudart)
quantcheck_batch_sources(record_instructions)

add_executable(replay_captures replay_captures.cpp)
target_link_libraries(replay_captures PRIVATE quantcheck_io CUDA::cudart)

# Small programs for Hopper's instructions, each with a model on the host (docs/hopper.md).
set(CMAKE_CUDA_FLAGS_RELEASE ${QUANTCHECK_CUDA_TEST_FLAGS})
add_custom_target(hopper_cases)
foreach(name IN ITEMS cluster errors mma_sync pipeline tma wgmma)
  add_executable(hopper_${name} hopper/${name}.cu)
  quantcheck_for_hopper(hopper_${name})
  set_target_properties(hopper_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY "${QUANTCHECK_TEST_DIR}/hopper")
  add_dependencies(hopper_cases hopper_${name})
endforeach()
