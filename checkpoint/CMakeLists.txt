quantcheck_library(checkpoint
  SOURCES
    check_row_values.cpp check_schemes.cpp config_fields.cpp parse_schemes.cpp schemes.cpp
    check_configs.cpp check_model.cpp checkpoint.cpp columns.cpp config.cpp find_layers.cpp fit.cpp loaders.cpp
    model_files.cpp pattern.cpp rope_config.cpp scan_values.cpp survey.cpp values.cpp
    zero_conventions.cpp
    gguf/check_headers.cpp gguf/file.cpp gguf/linear_layers.cpp gguf/model.cpp gguf/parts.cpp gguf/scan_tensors.cpp
    gguf/tensor_types.cpp
  LINK quantcheck_io PkgConfig::PCRE2)
