quantcheck_plugin(cpu_kernels
  DIRECTORY "${QUANTCHECK_LIBRARY_DIR}"
  SOURCES attention.cpp awq_quantize.cpp dequantize.cpp exl2_quantize.cpp gptq_quantize.cpp hessian.cpp linear.cpp pack.cpp product.cpp
          product_formats.cpp route.cpp sweep.cpp tokenwise.cpp trellis.cpp trellis_dequantize.cpp trellis_encode.cpp words.cpp
  LINK PkgConfig::HWY PkgConfig::OPENBLAS OpenMP::OpenMP_CXX)
quantcheck_batch_sources(cpu_kernels)
# Loops over columns become vector code. Only the fusing of products changes a result, within what the contracts allow.
target_compile_options(cpu_kernels PRIVATE $<$<NOT:$<BOOL:${QUANTCHECK_SANITIZE}>>:-O3> -ffp-contract=fast -fno-trapping-math -fno-math-errno)
