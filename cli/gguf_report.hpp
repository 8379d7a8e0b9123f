// What `inspect` lists of a GGUF model.
#pragma once

#include "checkpoint/gguf/model.hpp"

namespace quantcheck::cli {

// Prints its files, metadata and tensors, and returns the same as fields of the report.
nlohmann::ordered_json report_gguf(const gguf::Model& model);

}  // namespace quantcheck::cli
