// From a measurement, ours or upstream's, to one setting for each matrix.
#pragma once

#include "quant/convert/candidates.hpp"
#include "quant/model/weights.hpp"

namespace quantcheck::quant {

constexpr const char* kMeasurementFormat = "quantcheck-measurement";

// Around the records of each module, by its key. Upstream reads it too.
nlohmann::ordered_json measurement_document(nlohmann::ordered_json records, const ModelLayout& layout);

// {"exponent", "exact", "settings": {module's key: {matrix's role: setting}}}. Throws an InputError if the measurement
// is not of this model, or if no choice meets the target.
nlohmann::ordered_json choose_strategy(const nlohmann::ordered_json& document, const Model& model, double bits);

// EXL3's, which needs no measurement: {"mean", "settings": {module's key: {input's number: bits}}}.
nlohmann::ordered_json allocate_widths(const ModelLayout& layout, double bits, bool hq);

// The same errors about the target, and about matrices that EXL2 cannot store, before anything is measured.
void require_reachable(const Model& model, double bits);

}  // namespace quantcheck::quant
