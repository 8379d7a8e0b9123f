quantcheck_library(io SOURCES files.cpp printable.cpp safetensors.cpp LINK quantcheck_reference nlohmann_json::nlohmann_json)
