if(QUANTCHECK_CUDA)
  set(cuda_backend cuda_backend.cpp)
else()
  set(cuda_backend no_cuda_backend.cpp)
endif()

quantcheck_library(device
  SOURCES
    cards.cpp compiler.cpp ${cuda_backend} cuda_libraries.cpp engine.cpp operation.cpp
    guarded_buffer.cpp host_backend.cpp local_rig.cpp placed_call.cpp plugin.cpp process.cpp rehearser.cpp remote_rig.cpp
    repetition.cpp runner.cpp runner_process.cpp
    runner_service.cpp scalars.cpp simulated_program.cpp staged_simulator.cpp steps.cpp toolkit.cpp trial.cpp wire.cpp
  LINK quantcheck_reference ${CMAKE_DL_LIBS})
target_compile_definitions(quantcheck_device PRIVATE QUANTCHECK_NVCC="${QUANTCHECK_REMEMBERED_NVCC}")

if(NOT QUANTCHECK_CUDA)
  return()
endif()

# Only for declarations: the program links no CUDA library.
target_include_directories(quantcheck_device SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})

if(NOT BUILD_TESTING)
  return()
endif()

add_executable(record_instructions recorder/main.cpp recorder/probes.cpp)
target_link_libraries(record_instructions PRIVATE quantcheck_reference CUDA::cudart)
quantcheck_batch_sources(record_instructions)

add_executable(replay_captures recorder/replay_captures.cpp)
target_link_libraries(replay_captures PRIVATE quantcheck_reference CUDA::cudart)
