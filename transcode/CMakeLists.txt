quantcheck_library(transcode
  SOURCES
    awq_factors.cpp host_kernels.cpp layer_sums.cpp original.cpp repack.cpp repack_configs.cpp repack_plan.cpp
    repack_proof.cpp strip.cpp write_dequantized.cpp gguf_dequantized.cpp
  LINK quantcheck_checkpoint quantcheck_device Threads::Threads)
target_compile_definitions(quantcheck_transcode PRIVATE QUANTCHECK_VERSION="${PROJECT_VERSION}")
