quantcheck_library(device
  SOURCES
    cuda_backend.cpp guarded_buffer.cpp host_backend.cpp plugin.cpp process.cpp runner.cpp runner_service.cpp scalars.cpp
    simulated_program.cpp trial.cpp wire.cpp
  LINK quantcheck_reference ${CMAKE_DL_LIBS})
# Only for declarations: the program links no CUDA library.
target_include_directories(quantcheck_device SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
