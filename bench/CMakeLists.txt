quantcheck_library(bench
  SOURCES attempt.cpp benchmark_group.cpp chart.cpp comparison.cpp limits.cpp lineup.cpp page.cpp product_sample.cpp ptxas.cpp
          results.cpp shapes.cpp suite.cpp workload.cpp
  LINK quantcheck_properties benchmark::benchmark)

quantcheck_plugin(cpu_baselines DIRECTORY "${QUANTCHECK_LIBRARY_DIR}"
                  SOURCES baselines/cpu_baselines.cpp baselines/scalar_encoder.cpp LINK PkgConfig::HWY PkgConfig::OPENBLAS OpenMP::OpenMP_CXX)
quantcheck_batch_sources(cpu_baselines)

if(NOT QUANTCHECK_CUDA)
  return()
endif()

quantcheck_plugin(cuda_baselines DIRECTORY "${QUANTCHECK_LIBRARY_DIR}"
                  SOURCES baselines/cuda_baselines.cu baselines/exl2_row_launches.cu baselines/fp8_cublas_lt.cu baselines/read_floor.cu
                  LINK CUDA::cublas CUDA::cublasLt)
# On Hopper the floor's launches overlap, which code for an older card cannot ask for.
set_source_files_properties(baselines/read_floor.cu PROPERTIES COMPILE_OPTIONS "-gencode=arch=compute_90,code=[sm_90,compute_90]")

# Programs of the GPU bundle.
foreach(program tune_wgmma summarise_run)
  add_executable(${program} gpu_run/${program}.cpp)
  target_link_libraries(${program} PRIVATE quantcheck_bench)
endforeach()
add_dependencies(tune_wgmma quantcheck)

quantcheck_test(bench SOURCES tests/gpu_run_test.cpp tests/comparison_test.cpp tests/counts_test.cpp tests/suite_test.cpp tests/timing_test.cpp tests/yardsticks_test.cpp LINK quantcheck_bench DEPENDS quantcheck faults tune_wgmma summarise_run)
