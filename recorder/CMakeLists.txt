if(NOT QUANTCHECK_CUDA OR NOT BUILD_TESTING)
  return()
endif()

add_executable(record_instructions main.cpp probes.cpp)
target_link_libraries(record_instructions PRIVATE quantcheck_io CUDA::cudart)
quantcheck_batch_sources(record_instructions)

add_executable(replay_captures replay_captures.cpp)
target_link_libraries(replay_captures PRIVATE quantcheck_io CUDA::cudart)
