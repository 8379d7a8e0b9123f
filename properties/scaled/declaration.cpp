#include "properties/scaled/declaration.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>
#include <sstream>

#include "properties/format_text.hpp"
#include "reference/formats/block_format.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck::scaled {
namespace {

constexpr std::size_t kLongestTable = std::size_t{1} << kByteBits;
// An ordinary case must hold more than one block.
constexpr Index kLongestSide = 2048;

using Pairs = std::map<std::string, std::string>;

bool is_comma_at_edge(const std::string& word) { return word.starts_with(',') || word.ends_with(','); }

Pairs split_pairs(const std::string& declaration) {
  const std::vector<std::string> keys{"element", "table", "block", "scale", "zeros"};
  const auto is_ascii = [](unsigned char c) { return std::isgraph(c) != 0 || std::isspace(c) != 0; };
  require(std::ranges::all_of(declaration, is_ascii),
          "it has a character that is not ASCII, such as a typeset minus sign or a non-breaking space");
  const std::vector<std::string> words = words_of(declaration);
  for (const std::string& word : words) {
    require(!is_comma_at_edge(word),
            "there is a space or nothing beside a comma of '{}'; commas alone separate a table's values, and spaces "
            "alone the keys",
            brief_format(word));
  }
  Pairs pairs;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    require(equals != std::string::npos && equals != 0 && equals + 1 != word.size(),
            "'{}' must be key=value, with no space inside", brief_format(word));
    const std::string key = word.substr(0, equals);
    require(std::ranges::count(keys, key) != 0, "the key '{}' is unknown; the keys are {}", brief_format(key),
            fmt::join(keys, ", "));
    require(pairs.emplace(key, word.substr(equals + 1)).second, "the key '{}' is given twice", key);
  }
  return pairs;
}

float parse_table_value(const std::string& text, std::size_t code) {
  // from_chars takes no plus sign.
  const std::string_view digits = std::string_view(text).substr(text.starts_with('+') && text[1] != '-' ? 1 : 0);
  float value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
  const std::string place = fmt::format("the table's value for code {}, '{}',", code, brief_format(text));
  require(error != std::errc::result_out_of_range, "{} is beyond the range of fp32", place);
  require(error == std::errc() && end == digits.end(),
          "{} is no decimal number; write them as in table=-1,0,0.25,1e3, without brackets or suffixes", place);
  require(std::isfinite(value), "{} is not finite; for a code that the format does not use, repeat another value",
          place);
  return value;
}

std::vector<float> parse_table(const std::string& text) {
  const auto length = static_cast<std::size_t>(std::ranges::count(text, ',')) + 1;
  require(length <= kLongestTable, "the table has {} values, and may have at most {}", length, kLongestTable);
  std::vector<float> table;
  std::istringstream values(text);
  for (std::string value; std::getline(values, value, ',');) table.push_back(parse_table_value(value, table.size()));
  require(std::ranges::min(table) < std::ranges::max(table), "the table needs at least two different values");
  return table;
}

void set_table(Format& format, std::vector<float> table) {
  format.kind = Element::Kind::kTable;
  format.bits = static_cast<int>(std::bit_width(table.size() - 1));
  format.table = std::move(table);
}

template <class Values>
std::vector<float> table_of(const Values& type, int bits) {
  std::vector<float> table;
  for (int code = 0; code <= top_code(bits); ++code) table.push_back(static_cast<float>(type.value(code)));
  return table;
}

// Of the types that are tables with a name. Empty for any other.
std::vector<float> named_table(const std::string& name) {
  // The OCP's FP6 has neither infinities nor NaN.
  constexpr int kLargestFp6 = 0x1f;
  const std::map<std::string, NarrowFloat> fp6{{"e2m3", {2, 3, kLargestFp6}}, {"e3m2", {3, 2, kLargestFp6}}};
  if (fp6.contains(name)) return table_of(fp6.at(name), fp6.at(name).bits());
  for (const WeightFormat* known : weight_formats()) {
    const BlockFormat* blocks = known->as_block_format();
    if (blocks != nullptr && blocks->name == name && blocks->scheme.element.kind() == Element::Kind::kTable)
      return table_of(blocks->scheme.element, blocks->scheme.bits);
  }
  return {};
}

void set_element(Format& format, const std::string& name) {
  using Kind = Element::Kind;
  const std::map<std::string, Kind> floats{{"e4m3", Kind::kE4M3}, {"e5m2", Kind::kE5M2}, {"e2m1", Kind::kE2M1}};
  if (floats.contains(name)) {
    format.kind = floats.at(name);
    format.bits = format.element().narrow_float()->bits();
    return;
  }
  if (std::vector<float> table = named_table(name); !table.empty()) return set_table(format, std::move(table));
  for (int bits = 1; bits <= kByteBits; ++bits) {
    if (name == fmt::format("uint{}", bits) || name == fmt::format("int{}", bits)) format.bits = bits;
  }
  require(format.bits != 0,
          "the element '{}' is none of uint1 to uint8, int1 to int8, e4m3, e5m2, e3m2, e2m3, e2m1 and nf4; give any "
          "other as a table of its values",
          brief_format(name));
  format.is_signed = name.starts_with("int");
}

std::optional<Index> parse_side(std::string_view text, std::string_view whole_axis) {
  if (text == whole_axis) return kWholeAxis;
  Index side = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), side);
  const bool is_in_range = side == kWholeAxis || (side >= 1 && side <= kLongestSide);
  if (error != std::errc() || end != text.end() || !is_in_range) return std::nullopt;
  return side;
}

void set_block(Format& format, const std::string& text) {
  const std::size_t times = std::min(text.find('x'), text.size());
  const std::optional<Index> rows = parse_side(text.substr(0, times), "k");
  const std::optional<Index> columns = parse_side(text.substr(std::min(times + 1, text.size())), "n");
  if (!rows || !columns) {
    reject(
        "the block '{}' must be input channels x outputs, each from 1 to {} or the name of its whole axis, as in 64x1, "
        "128x128, kx1 or kxn",
        brief_format(text), kLongestSide);
  }
  format.block_rows = *rows;
  format.block_columns = *columns;
}

template <class Value>
Value parse_choice(const std::string& key, const std::string& text,
                   const std::vector<std::pair<std::string, Value>>& choices) {
  std::vector<std::string> names;
  for (const auto& [name, value] : choices) {
    if (name == text) return value;
    names.push_back(name);
  }
  reject("{} must be one of {}, not '{}'", key, fmt::join(names, ", "), brief_format(text));
}

std::vector<int> finite_codes(const Format& format) {
  const int first = format.is_signed ? -middle_code(format.bits) : 0;
  std::vector<int> codes;
  for (int code = first; code <= first + top_code(format.bits); ++code) {
    if (std::isfinite(format.level(code))) codes.push_back(code);
  }
  std::ranges::stable_sort(codes, {}, [&](int code) { return format.level(code); });
  return codes;
}

Format format_from(const Pairs& pairs) {
  require(pairs.contains("element") || pairs.contains("table"),
          "it lacks what the codes stand for, such as element=int4 or table=-1,0,1");
  require(!pairs.contains("element") || !pairs.contains("table"), "it has both an element and a table; give one");
  require(pairs.contains("block"), "it lacks the weights that share a scale, such as block=64x1");
  require(pairs.contains("scale"), "it lacks the type of the scales, such as scale=f16");

  Format format;
  if (pairs.contains("table")) {
    set_table(format, parse_table(pairs.at("table")));
  } else {
    set_element(format, pairs.at("element"));
  }
  format.codes = finite_codes(format);
  set_block(format, pairs.at("block"));
  format.scale_type = parse_choice<DType>("scale", pairs.at("scale"),
                                          {{"f16", DType::kF16},
                                           {"bf16", DType::kBF16},
                                           {"f32", DType::kF32},
                                           {"e4m3", DType::kF8E4M3},
                                           {"e8m0", DType::kF8E8M0}});
  if (pairs.contains("zeros")) {
    format.zeros = parse_choice<Zeros>(
        "zeros", pairs.at("zeros"), {{"none", Zeros::kNone}, {"integer", Zeros::kInteger}, {"offset", Zeros::kOffset}});
  }
  require(format.zeros != Zeros::kInteger || format.element().is_integer(),
          "zeros=integer needs an integer element; others can have zeros=offset");
  return format;
}

}  // namespace

Format parse_format(const std::string& declaration) {
  try {
    return format_from(split_pairs(declaration));
  } catch (const InputError& error) {
    reject("in the format '{}', {}", brief_format(declaration), error.what());
  }
}

}  // namespace quantcheck::scaled
