quantcheck_library(checkpoint
  SOURCES
    check_configs.cpp checkpoint.cpp config.cpp find_layers.cpp fit.cpp model_files.cpp original.cpp pattern.cpp
    repack.cpp repack_configs.cpp repack_plan.cpp scan_values.cpp stored_layer.cpp survey.cpp write_dequantized.cpp
    zero_conventions.cpp
  LINK quantcheck_reference PkgConfig::PCRE2)
