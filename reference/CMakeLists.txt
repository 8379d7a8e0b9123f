quantcheck_library(reference
  SOURCES
    matrix.cpp numbers.cpp tensor.cpp
    layout/affine.cpp layout/awq_layout.cpp layout/bit_stream.cpp layout/exl2_groups.cpp layout/exl2_layout.cpp
    layout/exllama_layout.cpp layout/gptq_layout.cpp layout/marlin_layout.cpp layout/zero_points.cpp
    algorithm/exl2_quantize.cpp algorithm/exl2_scales.cpp algorithm/gptq_quantize.cpp algorithm/half_grids.cpp
    algorithm/hessian.cpp algorithm/product.cpp algorithm/transformer.cpp layout/int8_layout.cpp layout/sharding.cpp
    layout/exl3_layout.cpp algorithm/exl3_quantize.cpp algorithm/viterbi.cpp
  LINK Eigen3::Eigen fmt::fmt nlohmann_json::nlohmann_json)
# Eigen otherwise blocks its products by the machine's cache sizes, and golden tensors would differ between machines.
target_compile_definitions(quantcheck_reference PUBLIC EIGEN_NO_CPUID)

quantcheck_test(reference SOURCES tests/algorithms_test.cpp tests/layouts_test.cpp ../io/tests/safetensors_test.cpp
                LINK quantcheck_io)
