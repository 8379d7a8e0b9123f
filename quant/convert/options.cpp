#include "quant/convert/options.hpp"

#include "quant/convert/strategy.hpp"
#include "reference/algorithm/exl3_quantize.hpp"
#include "reference/algorithm/hessian.hpp"
#include "reference/formats/awq/layout.hpp"

namespace quantcheck::quant {
namespace {

// Upstream's flags have underscores, and ours hyphens.
std::string flag_of(const std::string& option) {
  if (option == "group_size") return "--group-size";
  return option == "act_order" ? "--act-order" : "--" + option;
}

template <class Visit>
void for_each_block_matrix(const Model& model, const Visit& visit) {
  for (const ModuleLayout& module : model.layout.modules) {
    if (module.kind != ModuleLayout::kHead) std::ranges::for_each(module.matrices, visit);
  }
}

// Several loaders take only whole groups.
Index usual_group_size(const Model& model) {
  constexpr Index kLargest = 128;
  constexpr Index kSmallest = 32;
  Index size = kLargest;
  for_each_block_matrix(model, [&](const MatrixLayout& matrix) {
    while (size > kSmallest && matrix.k % size != 0) size /= 2;
  });
  return size;
}

void require_affine(const ConvertOptions& options, const Model& model) {
  const bool is_awq = options.format == "awq";
  const double bits = options.bits;
  require(bits == awq::kBits || (!is_awq && (bits == 2 || bits == 3 || bits == 8)), "--bits must be {} for {}, not {}",
          is_awq ? "4" : "2, 3, 4 or 8", options.format, bits);
  constexpr Index kGroupMultiple = 16;
  require((options.group_size > 0 && options.group_size % kGroupMultiple == 0) ||
              (options.group_size == kNoGroups && !is_awq),
          "--group-size must be a multiple of {}{}, not {}", kGroupMultiple, is_awq ? "" : ", or -1",
          options.group_size);
  for_each_block_matrix(model, [&](const MatrixLayout& matrix) {
    require(matrix.k % kWordBits == 0 && matrix.n % kWordBits == 0,
            "{}: K is {} and N is {}, and {} needs multiples of {}", matrix.name(), matrix.k, matrix.n, options.format,
            kWordBits);
    require(!is_awq || matrix.k % options.group_size == 0,
            "{}: AWQ needs whole groups, and --group-size {} does not divide K = {}; {} does", matrix.name(),
            options.group_size, matrix.k, usual_group_size(model));
  });
}

double usual_damping(const ConvertOptions& options) {
  if (options.is_exl3()) return exl3::kDamping;
  return options.is_exl2() ? Damping().share : kGptqDamping.share;
}

void require_applicable(const nlohmann::json& given, const ConvertOptions& options) {
  const auto refuse = [&](std::initializer_list<const char*> names, const std::string& beside) {
    for (const std::string name : names) {
      const std::string flag = name == "sym" && !options.sym ? "--asym" : flag_of(name);
      require(!given.contains(name), "{} has no meaning with {}", flag, beside);
    }
  };
  const std::string format = "--format " + options.format;
  if (!options.is_exl3()) refuse({"codebook", "out_scales", "hq"}, format);
  if (options.is_exl()) refuse({"group_size", "sym", "act_order"}, format);
  if (!options.is_exl2()) refuse({"measurement", "output_measurement"}, format);
  if (options.format == "awq") refuse({"sym", "act_order", "damp"}, format);
  if (options.rtn) refuse({"act_order", "damp"}, "--rtn");
  if (!options.output_measurement.empty()) refuse({"compile_full", "measurement"}, "--output_measurement");
}

}  // namespace

ConvertOptions resolve_options(const nlohmann::json& given, const Model& model,
                               const std::function<void(const std::string&)>& warn) {
  constexpr double kExl2Bits = 4.156;
  constexpr Index kHeadBits = 6;
  constexpr Index kRows = 100;
  constexpr Index kMeasurementRows = 16;
  constexpr Index kLength = 2048;
  ConvertOptions options = given;
  require(model.checkpoint.layers.empty(), "{} is already quantized", options.in_dir);
  require_applicable(given, options);
  const TextFile text(options.cal_dataset, options.column);
  const auto default_to = [&](const char* name, auto& option, auto value) {
    if (!given.contains(name)) option = value;
  };
  const auto set_where = [&](bool applies, const char* name, Index& option, Index value) {
    if (!applies && given.contains(name)) warn(flag_of(name) + " has no effect on this job");
    if (!applies || !given.contains(name)) option = applies ? value : 0;
  };
  default_to("bits", options.bits, options.is_exl2() ? kExl2Bits : awq::kBits);
  default_to("dataset_rows", options.dataset_rows, text.default_rows(kRows));
  default_to("length", options.length, text.default_length(kLength, model.architecture));
  set_where(options.measures(), "measurement_rows", options.measurement_rows, text.default_rows(kMeasurementRows));
  set_where(options.measures(), "measurement_length", options.measurement_length,
            text.default_length(kLength, model.architecture));
  set_where(options.is_exl(), "head_bits", options.head_bits, kHeadBits);
  if (options.format != "awq" && !options.rtn) default_to("damp", options.damp, usual_damping(options));
  if (options.is_exl2()) {
    head_setting(options.head_bits);
    if (options.measures()) require_reachable(model, options.bits);
  } else if (options.is_exl3()) {
    constexpr Index kUnquantized = 16;
    default_to("codebook", options.codebook, "mul1");
    default_to("out_scales", options.out_scales, "always");
    require((options.head_bits > 0 && options.quantizes_head()) || options.head_bits == kUnquantized,
            "--head_bits must be 1 to 8, or 16 to leave the head as it is, not {}", options.head_bits);
  } else {
    default_to("group_size", options.group_size, usual_group_size(model));
    default_to("sym", options.sym, options.format == "gptq");
    require_affine(options, model);
  }
  return options;
}

std::string describe(const ConvertOptions& options) {
  const nlohmann::json fields = options;
  std::string text;
  for (const auto& [name, value] : fields.items()) {
    if (value == 0 || value == false || value == nlohmann::json("")) continue;
    for (const nlohmann::json& item : value)
      text += fmt::format(" {}{}", flag_of(name), item == true ? "" : " " + item.dump());
  }
  if (options.format == "gptq" && !options.sym) text += " --asym";
  return text.substr(1);
}

void require_same_options(const nlohmann::json& asked, const ConvertOptions& stored) {
  const nlohmann::json fields = stored;
  if (asked.value("sym", false) && stored.format == "gptq")
    require(stored.sym, "the options have changed: the job has --asym");
  for (const auto& [name, value] : asked.items())
    require(value == fields.at(name), "the options have changed: {} is {}, and the job has {}", flag_of(name),
            value.dump(), fields.at(name).dump());
}

}  // namespace quantcheck::quant
