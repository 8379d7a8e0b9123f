add_subdirectory(cpu)

if(NOT QUANTCHECK_CUDA)
  return()
endif()

# A format's product is one source, which needs no mention here.
file(GLOB products CONFIGURE_DEPENDS matmul/*.cu matmul/scaled/*.cu)

# Most of nvcc's time for a short source goes into CUDA's headers, so those are compiled a folder at a time. The products
# stay apart, since the simulator reads all of a source's PTX before it runs any.
quantcheck_batch_cuda_sources(casts
  cast/byte_quantize.cu cast/fp4_quantize.cu cast/gguf_dequantize.cu cast/gguf_quantize.cu cast/operand_dequantize.cu
  cast/swizzle.cu)
quantcheck_batch_cuda_sources(layouts
  layout/awq_gemm.cu layout/awq_gemv.cu layout/exl2_layout.cu layout/exllama_layout.cu layout/gptq_layout.cu
  layout/int8_layout.cu layout/marlin_layout.cu layout/scaled_dequantize.cu)
quantcheck_batch_cuda_sources(model_steps model/attention.cu model/linear.cu model/tokenwise.cu)
quantcheck_batch_cuda_sources(quantizers
  quantize/awq_quantize.cu quantize/exl2_quantize.cu quantize/gptq_quantize.cu quantize/hessian_accumulate.cu
  quantize/hessian_factor.cu)
quantcheck_batch_cuda_sources(routing experts/align.cu experts/route.cu)
quantcheck_batch_cuda_sources(trellis_steps trellis/encode.cu trellis/hadamard.cu trellis/trellis_layout.cu)

quantcheck_plugin(cuda_kernels
  DIRECTORY "${QUANTCHECK_LIBRARY_DIR}"
  SOURCES ${casts} ${layouts} ${products} ${model_steps} ${quantizers} ${trellis_steps} trellis/trellis_matmul.cu
          ${routing} experts/fp8_experts.cu experts/integer_experts.cu
  LINK CUDA::cublas CUDA::cusolver)

# Only code for sm_90 has programmatic dependent launch, so the products also carry PTX for it.
set_source_files_properties(${products} trellis/trellis_matmul.cu experts/fp8_experts.cu experts/integer_experts.cu
                            PROPERTIES COMPILE_OPTIONS -gencode=arch=compute_90,code=compute_90)

# Hopper's products are a plug-in of their own. In one library, the linker would merge their copies of the shared
# templates with those for sm_80.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS hopper/tilings.txt)
file(READ hopper/tilings.txt tilings)
file(CONFIGURE OUTPUT tilings_generated.cpp
     CONTENT "namespace kernels::wgmma { extern const char* const kBuiltInTilings = R\"(${tilings})\"; }\n")
quantcheck_plugin(hopper_kernels
  DIRECTORY "${QUANTCHECK_LIBRARY_DIR}"
  SOURCES hopper/byte_products.cu hopper/fp4_products.cu hopper/integer_experts.cu hopper/integer_products.cu
          hopper/tiling.cpp "${CMAKE_CURRENT_BINARY_DIR}/tilings_generated.cpp")
quantcheck_for_hopper(hopper_kernels)

# A recorded pass on a GPU counts only for the code that passed, so the plug-in carries a digest of its sources.
file(GLOB_RECURSE kernel_code CONFIGURE_DEPENDS *.cu *.cuh)
add_custom_command(
  OUTPUT code_digest_generated.cpp
  COMMAND "${CMAKE_COMMAND}" "-DFOLDER=${CMAKE_CURRENT_SOURCE_DIR}" -DOUTPUT=code_digest_generated.cpp
          -P "${PROJECT_SOURCE_DIR}/cmake/code_digest.cmake"
  DEPENDS ${kernel_code} "${PROJECT_SOURCE_DIR}/cmake/code_digest.cmake"
  VERBATIM)
add_library(code_digest OBJECT "${CMAKE_CURRENT_BINARY_DIR}/code_digest_generated.cpp")

foreach(plugin cuda_kernels hopper_kernels)
  target_link_libraries(${plugin} PRIVATE code_digest)
  # With its line tables, the machine code is most of a plug-in, and nvcc would compress only the PTX.
  target_compile_options(${plugin} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xfatbin=-compress-all>)
endforeach()

# The `check --json` report of the latest GPU run, from which `list` and `check` say what has passed on a real GPU.
if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/gpu_report.json")
  configure_file(gpu_report.json "${QUANTCHECK_LIBRARY_DIR}/gpu_report.json" COPYONLY)
endif()
