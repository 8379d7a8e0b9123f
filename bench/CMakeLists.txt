quantcheck_library(bench
  SOURCES attempt.cpp benchmark_group.cpp chart.cpp comparison.cpp limits.cpp page.cpp product_sample.cpp ptxas.cpp
          results.cpp shapes.cpp suite.cpp workload.cpp
  LINK quantcheck_properties benchmark::benchmark)

quantcheck_plugin(cpu_baselines DIRECTORY "${QUANTCHECK_LIBRARY_DIR}"
                  SOURCES baselines/cpu_baselines.cpp baselines/scalar_encoder.cpp LINK PkgConfig::HWY PkgConfig::OPENBLAS OpenMP::OpenMP_CXX)
quantcheck_batch_sources(cpu_baselines)

if(NOT QUANTCHECK_CUDA)
  return()
endif()

quantcheck_plugin(cuda_baselines DIRECTORY "${QUANTCHECK_LIBRARY_DIR}"
                  SOURCES baselines/cuda_baselines.cu baselines/exl2_row_launches.cu LINK CUDA::cublas)

quantcheck_test(bench SOURCES tests/comparison_test.cpp tests/counts_test.cpp tests/suite_test.cpp LINK quantcheck_bench DEPENDS quantcheck faults)
