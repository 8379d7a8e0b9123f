quantcheck_library(checkpoint
  SOURCES
    check_configs.cpp checkpoint.cpp config.cpp find_layers.cpp model_files.cpp pattern.cpp scan_values.cpp survey.cpp
    fit.cpp original.cpp repack.cpp repack_configs.cpp repack_plan.cpp stored_layer.cpp zero_conventions.cpp
  LINK quantcheck_reference PkgConfig::PCRE2)
