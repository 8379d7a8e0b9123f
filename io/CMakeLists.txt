quantcheck_library(io SOURCES files.cpp printable.cpp safetensors.cpp scalars_json.cpp
                   LINK quantcheck_reference nlohmann_json::nlohmann_json)
