// All that decides what a conversion writes. Members are named after their flags, and job.json stores them so.
#pragma once

#include "quant/text.hpp"

namespace quantcheck::quant {

struct ConvertOptions {
  std::string in_dir;
  std::string cal_dataset;
  std::string column = "text";
  std::string format = "exl2";
  double bits = 0;
  Index head_bits = 0;
  Index dataset_rows = 0;
  Index length = 0;
  Index measurement_rows = 0;
  Index measurement_length = 0;
  std::string measurement;
  std::string output_measurement;
  std::string compile_full;
  double shard_size = 8192;  // MiB
  Index group_size = 0;
  bool sym = false;
  bool act_order = false;
  double damp = 0;
  bool rtn = false;
  std::string codebook;
  std::string out_scales;
  bool hq = false;
  std::vector<std::string> kernel;

  [[nodiscard]] bool is_exl2() const { return format == "exl2"; }
  [[nodiscard]] bool is_exl3() const { return format == "exl3"; }
  [[nodiscard]] bool is_exl() const { return is_exl2() || is_exl3(); }
  // v1 cannot hold a zero point of 0 in a way that all its readers agree on.
  [[nodiscard]] const WeightFormat* gptq_version() const { return sym ? &gptq_format() : &gptq_v2_format(); }
  [[nodiscard]] bool quantizes_head() const { return head_bits != 0 && head_bits <= exl3::kMostBits; }
  [[nodiscard]] bool measures() const { return is_exl2() && measurement.empty(); }
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ConvertOptions, in_dir, cal_dataset, column, format, bits, head_bits,
                                                dataset_rows, length, measurement_rows, measurement_length, measurement,
                                                output_measurement, compile_full, shard_size, group_size, sym,
                                                act_order, damp, rtn, codebook, out_scales, hq, kernel)

// Adds the defaults, some of which depend on the model and the text. Throws an InputError for options that contradict
// each other or the model.
ConvertOptions resolve_options(const nlohmann::json& given, const Model& model,
                               const std::function<void(const std::string&)>& warn);

// The flags that would give these options.
std::string describe(const ConvertOptions& options);
// Throws an InputError that names the first of `asked` that the job has otherwise.
void require_same_options(const nlohmann::json& asked, const ConvertOptions& stored);

}  // namespace quantcheck::quant
