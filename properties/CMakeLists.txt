quantcheck_library(properties
  SOURCES
    acceptance.cpp case_file.cpp checker.cpp contract.cpp data.cpp model_layers.cpp recipes.cpp
    judges/exact.cpp judges/exl2_quantizer.cpp judges/gptq_quantizer.cpp judges/hessian.cpp judges/replay.cpp
    contracts/awq.cpp contracts/common.cpp contracts/exl2.cpp contracts/exllama.cpp contracts/gptq.cpp
    contracts/hessian.cpp contracts/marlin.cpp contracts/exl3.cpp judges/exl3.cpp contracts/model.cpp judges/transformer.cpp
    products/arithmetic.cpp products/contract.cpp products/formats.cpp products/judge.cpp products/probes.cpp
    products/tensor_parallel.cpp case_check.cpp planted_faults.cpp regressions.cpp
    diagnosis/alteration.cpp diagnosis/diagnosis.cpp diagnosis/layout_faults.cpp diagnosis/pattern.cpp diagnosis/product_faults.cpp
    diagnosis/quantizer_faults.cpp layer_recipes.cpp live_judge.cpp report/document.cpp report/text.cpp
  LINK quantcheck_checkpoint quantcheck_device rapidcheck ZLIB::ZLIB)

if(NOT QUANTCHECK_CUDA)
  return()
endif()

quantcheck_test(properties
  SOURCES tests/checker_test.cpp tests/diagnosis_test.cpp tests/judges_test.cpp tests/kernels_test.cpp tests/products_test.cpp
          tests/recipes_test.cpp
  LINK quantcheck_properties DEPENDS quantcheck faults)
