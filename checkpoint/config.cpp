#include "checkpoint/config.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "checkpoint/config_fields.hpp"
#include "checkpoint/module_names.hpp"
#include "io/files.hpp"

namespace quantcheck {
namespace {

using nlohmann::ordered_json;

Settings parse_settings(const ordered_json& object) {
  Settings settings{whole_field(object, {"bits", "w_bit", "wbits"}),
                    whole_field(object, {"group_size", "q_group_size"}), flag_field(object, "desc_act"),
                    flag_field(object, "sym")};
  require(settings.bits.value_or(1) > 0, "the field 'bits' must be positive");
  require(settings.group_size.value_or(1) > 0 || settings.group_size == -1,
          "the field 'group_size' must be positive or -1");
  return settings;
}

[[noreturn]] void refuse_format(std::string_view field, const std::string& value) {
  throw Unsupported(
      fmt::format("its {} is '{}', and only GPTQ, AWQ, Marlin, EXL2, EXL3, compressed-tensors, FP8, ModelOpt, "
                  "MXFP4 and QuantCheck's int8 can be read",
                  field, value));
}

const WeightFormat* parse_format(const std::string& name) {
  if (name == "gemm" || name == "awq") return &awq_format();
  if (name == "gemv") return &awq_gemv_format();
  if (name == "gemv_fast") return &awq_gemv_fast_format();
  if (name == "marlin") return &marlin_format();
  if (name != "gptq" && name != "gptq_v2") refuse_format("format", name);
  return name == "gptq" ? &gptq_format() : &gptq_v2_format();
}

const WeightFormat* format_of_method(const ordered_json& fields) {
  const std::string method = word_field(fields, {"quant_method", "method"});
  if (method == "awq" || (method.empty() && (fields.contains("zero_point") || fields.contains("version"))))
    return &awq_format();
  for (const WeightFormat* format : weight_formats()) {
    if (!method.empty() && method == format->method) return format;
  }
  if (method.ends_with("auto-round") || method == "auto_round") {
    const std::string packing = word_field(fields, {"packing_format", "backend"});
    if (packing.ends_with("awq")) return &awq_format();
    if (!packing.empty() && packing.find("gptq") == std::string::npos) refuse_format("packing_format", packing);
    return packing.ends_with("gptqmodel") ? &gptq_v2_format() : &gptq_format();
  }
  if (!method.empty() && method != "gptq") refuse_format("quant_method", method);
  return &gptq_format();
}

void parse_layout(const ordered_json& fields, QuantConfig& config) {
  config.format = format_of_method(fields);
  // Only GPTQ, AWQ and Marlin go by several names.
  if (config.format->family == Family::kOwn && config.format != &marlin_format()) return;
  const std::string word_type = word_field(fields, {"pack_dtype"});
  if (!word_type.empty() && !word_type.ends_with("int32")) refuse_format("pack_dtype", word_type);
  const std::string version = is_awq(config.format) ? word_field(fields, {"version"}) : "";
  const std::string old_marlin = flag_field(fields, "is_marlin_format").value_or(false) ? "marlin" : "";
  const char* deciding = nullptr;
  for (const auto& [key, name] : {std::pair("version", version),
                                  {"is_marlin_format", old_marlin},
                                  {"checkpoint_format", word_field(fields, {"checkpoint_format"})},
                                  {"format", word_field(fields, {"format"})}}) {
    if (name.empty()) continue;
    if (deciding == nullptr) {
      config.format = parse_format(name);
      deciding = key;
    } else if (parse_format(name) != config.format) {
      config.contradiction = fmt::format("'{}' says {}, and '{}' says {}", deciding, config.format->name, key, name);
    }
  }
  config.states_layout = deciding != nullptr;
}

std::vector<ModuleRule> parse_rules(const ordered_json& fields) {
  constexpr Index kUnquantizedBits = 16;
  std::vector<ModuleRule> rules;
  for (const auto& rule : object_field(fields, "dynamic").items()) {
    const std::string& key = rule.key();
    const bool excludes = key.starts_with("-:");
    rules.push_back(reading(fmt::format("the dynamic rule '{}'", key), [&] {
      require(excludes || rule.value().is_object(), "it must give an object");
      return ModuleRule{NamePattern(excludes || key.starts_with("+:") ? key.substr(2) : key), excludes,
                        excludes ? Settings() : parse_settings(rule.value())};
    }));
  }
  // AutoRound's own exceptions.
  for (const auto& entry : object_field(fields, "extra_config").items()) {
    const Settings settings = parse_settings(entry.value());
    rules.push_back({NamePattern(entry.key() + "$"), settings.bits >= kUnquantizedBits, settings});
  }
  return rules;
}

void parse_maker(const ordered_json& fields, QuantConfig& config) {
  config.by_autoround = !fields.value("autoround_version", ordered_json()).is_null();
  for (const std::string& maker : names_field(object_field(fields, "meta"), "quantizer")) {
    if (!lower_case(maker).starts_with("gptqmodel:")) continue;
    if (std::vector<int> version = parse_version(maker.substr(maker.find(':') + 1)); !version.empty())
      config.gptqmodel_version = std::move(version);
  }
  const ordered_json& own = object_field(fields, kOwnField);
  if (own.empty()) return;
  require(whole_field(own, {"version"}) == kOwnFieldVersion, "this program reads only version {} of the field '{}'",
          kOwnFieldVersion, kOwnField);
  if (const std::string reader = word_field(own, {"zero_reader"}); !reader.empty())
    config.stated_reader = parse_zero_reader(reader);
  config.ranks = std::max<Index>(1, whole_field(own, {"ranks"}).value_or(1));
}

ordered_json read_config_file(const std::filesystem::path& path) {
  constexpr std::uintmax_t kMostBytes = 16 << 20;
  std::error_code ignored;  // Reading it says what is wrong.
  const std::uintmax_t bytes = std::filesystem::file_size(path, ignored);
  require(ignored || bytes <= kMostBytes, "{}: a config may have at most {} bytes, and this has {}", path.string(),
          kMostBytes, bytes);
  ordered_json document = read_json(path);
  require(document.is_object(), "{}: it must hold a JSON object", path.string());
  return document;
}

}  // namespace

QuantConfig parse_quant_config(const ordered_json& fields) {
  require(fields.is_object(), "the settings must be a JSON object");
  QuantConfig config{.fields = fields, .schemes = parse_schemes(fields)};
  if (config.schemes) {
    config.format = config.schemes->format;
    parse_maker(fields, config);
    return config;
  }
  parse_layout(fields, config);
  config.lm_head = config.format->describes_itself;
  // Their `bits` is an average, and says nothing about a layer.
  if (config.format->describes_itself) return config;
  config.base = parse_settings(fields);
  if (flag_field(fields, "zero_point") == false) config.base.symmetric = true;
  config.rules = parse_rules(fields);
  config.lm_head = flag_field(fields, "lm_head").value_or(object_field(fields, "extra_config").contains("lm_head"));
  config.qkv_quantized = flag_field(fields, "qkv_quantized").value_or(true);
  config.only_modules = names_field(fields, "modules_in_block_to_quantize");
  config.other_modules = names_field(fields, "modules_to_not_convert");
  parse_maker(fields, config);
  return config;
}

std::optional<Settings> QuantConfig::settings_of(const std::string& module, RuleOrder order) const {
  if (schemes) return schemes->scheme_of(module) == nullptr ? std::nullopt : std::optional(Settings());
  const bool listed = is_lm_head(module) ? lm_head : only_modules.empty() || has_any(module, only_modules);
  if (!listed || has_any(module, other_modules) || (!qkv_quantized && is_qkv(module))) return std::nullopt;
  const auto excludes = [&](const ModuleRule& rule) { return rule.excludes && rule.pattern.matches_start_of(module); };
  if (order == RuleOrder::kExclusionsFirst && std::ranges::any_of(rules, excludes)) return std::nullopt;
  for (const auto& [pattern, is_exclusion, own] : rules) {
    if (!pattern.matches_start_of(module)) continue;
    if (is_exclusion) return std::nullopt;
    return Settings{own.bits ? own.bits : base.bits, own.group_size ? own.group_size : base.group_size,
                    own.act_order ? own.act_order : base.act_order, own.symmetric ? own.symmetric : base.symmetric};
  }
  return base;
}

ZeroReader QuantConfig::v1_reader(int bits) const {
  if (stated_reader && is_defined_at(*stated_reader, bits)) return *stated_reader;
  if (gptqmodel_version.empty()) return ZeroReader::kWrap;
  if (bits != 3) return ZeroReader::kCarry;
  return gptqmodel_version <= std::vector{6, 0, 3} ? ZeroReader::kLegacy3Bit : ZeroReader::kWrap;
}

std::string ModelConfig::model_type() const {
  const auto found = document.find("model_type");
  return found != document.end() && found->is_string() ? found->get<std::string>() : "";
}

bool ModelConfig::has_known_type() const { return std::ranges::count(kKnownModelTypes, model_type()) != 0; }

std::optional<Index> ModelConfig::size(const std::string& key) const {
  for (const ordered_json* scope : {&object_field(document, "text_config"), &document}) {
    if (scope->contains(key) && is_whole_number(scope->at(key)) && scope->at(key) > 0)
      return scope->at(key).get<Index>();
  }
  return std::nullopt;
}

const ModuleScheme* ModelConfig::scheme_of(const std::string& module) const {
  if (quantization.empty()) return nullptr;
  const std::optional<Schemes>& schemes = quantization.front().schemes;
  return schemes ? schemes->scheme_of(module) : nullptr;
}

ModelConfig read_model_config(const std::filesystem::path& folder) {
  ModelConfig model;
  // A link whose target is gone is an error, and not an absent file.
  const auto has = [&](const char* name) {
    return std::filesystem::exists(std::filesystem::symlink_status(folder / name));
  };
  const auto add = [&](const char* name, const ordered_json& fields) {
    if (fields.empty()) return;
    model.quantization.push_back(reading((folder / name).string(), [&] { return parse_quant_config(fields); }));
    model.quantization.back().file = name;
  };
  if (has("config.json")) {
    model.document = read_config_file(folder / "config.json");
    add("config.json", reading((folder / "config.json").string(), [&] {
          const ordered_json& nested = object_field(object_field(model.document, "text_config"), "quantization_config");
          const ordered_json& outer = object_field(model.document, "quantization_config");
          if (outer.empty() && nested.empty()) return object_field(model.document, "compression_config");
          return outer.empty() ? nested : outer;
        }));
  }
  for (const char* name : kQuantConfigFiles) {
    if (has(name)) add(name, read_config_file(folder / name));
  }
  std::ranges::stable_partition(model.quantization, &QuantConfig::states_layout);
  return model;
}

}  // namespace quantcheck
