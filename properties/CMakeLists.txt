quantcheck_library(properties
  SOURCES
    acceptance.cpp case_file.cpp checker.cpp contract.cpp data.cpp model_layers.cpp recipes.cpp
    judges/exact.cpp judges/exl2_quantizer.cpp judges/gptq_quantizer.cpp judges/hessian.cpp judges/replay.cpp
    contracts/awq.cpp contracts/common.cpp contracts/exl2.cpp contracts/exllama.cpp contracts/gptq.cpp
    contracts/hessian.cpp contracts/marlin.cpp
  LINK quantcheck_device rapidcheck)
