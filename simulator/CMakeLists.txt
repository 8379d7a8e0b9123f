include(stand_in.cmake)

add_library(quantcheck_simulator_headers INTERFACE)
target_include_directories(quantcheck_simulator_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(quantcheck_simulator_headers INTERFACE fmt::fmt)

# These let the compiler vectorise loops over lanes, and change no result.
set(lane_flags $<$<NOT:$<BOOL:${QUANTCHECK_SANITIZE}>>:-O3> -fopenmp-simd -fno-trapping-math -fno-math-errno)

# At -O3, GCC 12 sees an overflow inside fmt 9 that is not there.
list(APPEND lane_flags $<$<CXX_COMPILER_ID:GNU>:-Wno-stringop-overflow>)

add_custom_target(simulator)

# The simulator itself. With a soname of its own, it can be loaded beside a real runtime, such as PyTorch's.
# 801 is cudaErrorNotSupported.
simulator_stand_in(sim_cudart REAL CUDA::cudart SONAME libquantcheck_sim.so PREFIX cuda REFUSAL 801 EXPORTS_SIMULATOR
  SOURCES
    finding.cpp host_isa.cpp
    ptx/lexer.cpp ptx/operands.cpp ptx/parser.cpp ptx/syntax.cpp ptx/types.cpp
    program/basic_blocks.cpp program/calls.cpp program/coverage.cpp program/decoder.cpp program/peeks.cpp program/program.cpp
    program/register_allocation.cpp program/shared_layout.cpp program/shared_pointers.cpp program/special_registers.cpp
    program/symbols.cpp program/unwritten_registers.cpp program/wgmma_watch.cpp
    instructions/async_copy.cpp instructions/atomic.cpp instructions/bits.cpp instructions/carry.cpp instructions/collective.cpp
    instructions/compare.cpp instructions/control.cpp instructions/convert.cpp instructions/convert_narrow.cpp
    instructions/float_modifiers.cpp instructions/floating.cpp instructions/half.cpp instructions/half_vectors.cpp
    instructions/integer.cpp instructions/matrix.cpp instructions/matrix_fp8.cpp instructions/matrix_moves.cpp
    instructions/matrix_tile.cpp instructions/mbarrier.cpp
    instructions/memory.cpp instructions/memory_order.cpp instructions/move.cpp instructions/opcodes.cpp
    instructions/system_calls.cpp instructions/wmma.cpp
    instructions/bulk_copy.cpp instructions/cluster.cpp instructions/proxies.cpp instructions/wgmma.cpp
    instructions/wgmma_operands.cpp instructions/wgmma_product.cpp
    checks/access_checks.cpp checks/access_log.cpp checks/convergence.cpp checks/finding_log.cpp checks/flags.cpp
    checks/global_race.cpp checks/happens_before.cpp checks/knowledge.cpp checks/launch_check.cpp checks/shared_race.cpp
    checks/stream_race.cpp checks/traffic.cpp checks/uninitialised.cpp
    checks/presence.cpp checks/race_causes.cpp checks/tensor_map_check.cpp
    machine/async_copies.cpp machine/block.cpp machine/cluster_memory.cpp machine/card.cpp machine/global_memory.cpp
    machine/grid.cpp machine/harmless_races.cpp machine/journal.cpp machine/region.cpp machine/thread_pool.cpp machine/warp.cpp
    machine/warp_registers.cpp machine/wave.cpp machine/write_buffer.cpp
    machine/bulk_copies.cpp machine/cluster.cpp machine/cluster_barrier.cpp machine/memory_barriers.cpp machine/reduction.cpp
    machine/tensor_map.cpp machine/warpgroup.cpp
    runtime/api_copies.cpp runtime/api_cuda12.cpp runtime/api_device.cpp runtime/api_graphs.cpp runtime/api_launch.cpp
    runtime/api_memory.cpp runtime/api_properties.cpp runtime/api_sim.cpp runtime/api_streams.cpp runtime/assembler.cpp
    runtime/cubin.cpp runtime/device.cpp runtime/fat_binary.cpp runtime/graph.cpp runtime/modules.cpp runtime/rehearsal.cpp
    runtime/report.cpp runtime/settings.cpp runtime/streams.cpp runtime/target.cpp runtime/work_queue.cpp
    runtime/driver.cpp runtime/driver_device.cpp runtime/driver_launch.cpp runtime/driver_tensor_maps.cpp
    libraries/dense.cpp libraries/operand.cpp)
target_compile_options(sim_cudart PRIVATE ${lane_flags})
target_link_libraries(sim_cudart PRIVATE nlohmann_json::nlohmann_json PkgConfig::HWY PkgConfig::ZSTD PkgConfig::LZ4 Threads::Threads ${CMAKE_DL_LIBS})

# The refusals are CUBLAS_STATUS_NOT_SUPPORTED and CUSOLVER_STATUS_NOT_SUPPORTED.
simulator_stand_in(sim_cublas REAL CUDA::cublas SONAME libcublas.so.13 PREFIX cublas REFUSAL 15 SOURCES libraries/cublas.cpp)
simulator_stand_in(sim_cublas_lt REAL CUDA::cublasLt SONAME libcublasLt.so.13 PREFIX cublasLt REFUSAL 15 SOURCES libraries/cublas_lt.cpp)
simulator_stand_in(sim_cusolver REAL CUDA::cusolver SONAME libcusolver.so.12 PREFIX cusolver REFUSAL 9 SOURCES libraries/cusolver.cpp)
target_link_libraries(sim_cublas PRIVATE sim_cudart)
target_link_libraries(sim_cublas_lt PRIVATE sim_cudart)
target_link_libraries(sim_cusolver PRIVATE sim_cudart)

simulator_driver(sim_driver sim_cudart)

simulator_forwarder(sim_cudart_13 TO sim_cudart SONAME libcudart.so.13)
# CUDA 12. The functions whose parameters differ are hints, or unsupported.
simulator_forwarder(sim_cudart_12 TO sim_cudart SONAME libcudart.so.12
  MORE cudaGetDeviceProperties_v2 cudaEventElapsedTime_v2=cudaEventElapsedTime cudaMemAdvise_v2=cudaMemAdvise
       cudaMemPrefetchAsync_v2=cudaMemPrefetchAsync cudaMemPrefetchAsync_v2_ptsz=cudaMemPrefetchAsync
       cudaStreamGetCaptureInfo_v2=cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v2_ptsz=cudaStreamGetCaptureInfo
       cudaThreadExit=cudaDeviceReset cudaThreadSynchronize=cudaDeviceSynchronize)
simulator_forwarder(sim_cublas_12 TO sim_cublas SONAME libcublas.so.12)
simulator_forwarder(sim_cublas_lt_12 TO sim_cublas_lt SONAME libcublasLt.so.12)
simulator_forwarder(sim_cusolver_11 TO sim_cusolver SONAME libcusolver.so.11)

set(CMAKE_CUDA_FLAGS_RELEASE ${QUANTCHECK_CUDA_TEST_FLAGS})
quantcheck_batch_cuda_sources(cuda_tests
  tests/arithmetic_test.cu tests/cards_test.cu tests/checks_test.cu tests/execution_test.cu tests/language_test.cu tests/matrices_test.cu
  tests/ordering_test.cu tests/races_test.cu tests/streams_test.cu tests/tensor_core_test.cu tests/traffic_test.cu)
quantcheck_test(simulator
  SOURCES ${cuda_tests} tests/cublas_lt_test.cpp tests/driver_test.cpp tests/exact_tile_test.cpp tests/fp8_test.cpp tests/libraries_test.cpp tests/ptx_test.cpp tests/runtime_test.cpp
  LINK sim_cudart sim_driver sim_cublas sim_cublas_lt sim_cusolver ${CMAKE_DL_LIBS} DEPENDS simulator)
if(BUILD_TESTING)
  set_target_properties(simulator_test PROPERTIES CUDA_RUNTIME_LIBRARY None)
  target_compile_options(simulator_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fopenmp-simd>)
endif()
