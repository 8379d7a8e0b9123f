# A new format's folder needs no line here.
file(GLOB_RECURSE format_sources CONFIGURE_DEPENDS formats/*.cpp)

quantcheck_library(reference
  SOURCES
    element.cpp matrix.cpp narrow_floats.cpp numbers.cpp scalars.cpp scaled_matrix.cpp tensor.cpp ${format_sources}
    algorithm/exl2_quantize.cpp algorithm/exl2_scales.cpp algorithm/exl3_quantize.cpp algorithm/gptq_quantize.cpp
    algorithm/half_rtn.cpp algorithm/hessian.cpp algorithm/product.cpp algorithm/routes.cpp algorithm/transformer.cpp algorithm/viterbi.cpp
    algorithm/block_quantizer.cpp algorithm/rounding_rules.cpp algorithm/min_max.cpp
  LINK Eigen3::Eigen fmt::fmt)
# Eigen otherwise blocks its products by the machine's cache sizes, and golden tensors would differ between machines.
target_compile_definitions(quantcheck_reference PUBLIC EIGEN_NO_CPUID)
# A batch is one object, so a program that needs only tensors would get every format. The GPU bundle has no room for that.
target_compile_options(quantcheck_reference PRIVATE -ffunction-sections)
target_link_options(quantcheck_reference INTERFACE LINKER:--gc-sections)

quantcheck_test(reference SOURCES tests/algorithms_test.cpp tests/formats_test.cpp tests/layouts_test.cpp
                                  ../io/tests/safetensors_test.cpp
                LINK quantcheck_io)
