#include "golden/declaration.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "io/files.hpp"
#include "properties/products/arithmetic.hpp"
#include "properties/rounding/declared_rules.hpp"
#include "reference/formats/gptq/zero_points.hpp"

namespace quantcheck {

Declaration read_declaration(const std::filesystem::path& path) {
  const nlohmann::ordered_json document = read_json(path);
  return reading(path.string(), [&] {
    require(document.is_object(), "it must hold a JSON object");
    Declaration declared;
    std::map<std::string, std::string> arithmetic;  // Sorted, so that the order of the fields changes no byte of a set.
    for (const auto& field : document.items()) {
      std::string value = json_text(document, field.key());
      std::ranges::transform(value, value.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
      if (field.key() == "accepts") {
        declared.accepts = value;
      } else if (field.key() == "zero_convention") {
        declared.fixed["zero_reader"] = std::string(name_of(parse_zero_reader(value)));
      } else {
        arithmetic[field.key()] = fmt::format("{}={}", field.key(), value);
      }
    }
    std::vector<std::string> pairs;
    std::vector<std::string> rounding_pairs;
    for (const auto& [key, pair] : arithmetic) {
      if (find_rule_key(key) == nullptr) {
        pairs.push_back(pair);
        continue;
      }
      parse_rules(pair, {key});
      rounding_pairs.push_back(pair);
    }
    declared.fixed[kDeclaredRounding] = fmt::format("{}", fmt::join(rounding_pairs, " "));
    declared.fixed["arithmetic"] = fmt::format("{}", fmt::join(pairs, " "));
    [[maybe_unused]] const Arithmetic valid(declared.fixed.text("arithmetic"), DType::kF16);
    return declared;
  });
}

}  // namespace quantcheck
