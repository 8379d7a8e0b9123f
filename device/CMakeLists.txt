if(QUANTCHECK_CUDA)
  set(cuda_backend cuda_backend.cpp)
else()
  set(cuda_backend no_cuda_backend.cpp)
endif()

quantcheck_library(device
  SOURCES
    ${cuda_backend} architectures.cpp cuda_libraries.cpp device_kind.cpp finding_kind.cpp guarded_buffer.cpp host_backend.cpp plugin.cpp
    process.cpp repetition.cpp steps.cpp wire.cpp
    compiler/compiler.cpp compiler/toolkit.cpp
    engine/engine.cpp engine/operation.cpp
    runner/local_timed_kernel.cpp runner/placed_call.cpp runner/rehearser.cpp runner/remote_timed_kernel.cpp
    runner/runner.cpp runner/runner_process.cpp runner/runner_service.cpp runner/trial.cpp
    simulation/cards.cpp simulation/simulated_program.cpp simulation/staged_simulator.cpp
  LINK quantcheck_io ${CMAKE_DL_LIBS})
target_compile_definitions(quantcheck_device PRIVATE QUANTCHECK_NVCC="${QUANTCHECK_REMEMBERED_NVCC}")

if(NOT QUANTCHECK_CUDA)
  return()
endif()

# Only for declarations: the program links no CUDA library.
target_include_directories(quantcheck_device SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
