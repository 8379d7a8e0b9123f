#include "quant/convert/candidates.hpp"

#include <nlohmann/json.hpp>

#include <sstream>

#include "io/files.hpp"
#include "reference/formats/exl2/layout.hpp"

namespace quantcheck::quant {
namespace {

using CandidateRow = std::array<const char*, 3>;

// "6(5)+3(20)+2/32,64,64" is 5% at 6 bits, 20% at 3 and the rest at 2, with those group sizes.
// The columns are q and k, v, and o.
constexpr std::array<CandidateRow, 19> kAttentionCandidates{{
    {"3(5)+2/64", "3(5)+2/64", "3(5)+2/64"},
    {"3(10)+2/64", "3(25)+2/64", "3(10)+2/64"},
    {"3(10)+2/64", "4(10)+3/128", "3(10)+2/64"},
    {"3(10)+2/64", "4(10)+3/128", "4(10)+3/128"},
    {"4(10)+3/128", "4(10)+3/128", "4(10)+3/128"},
    {"4(10)+3/128", "4(10)+3/64", "4(10)+3/128"},
    {"4/128", "4/128", "4/128"},
    {"4/128", "4/64", "4/128"},
    {"4/64", "4/32", "4/64"},
    {"4/32", "4/32", "4/32"},
    {"5(10)+4/128", "5(10)+4/64", "5(10)+4/128"},
    {"5(10)+4/64", "5(10)+4/32", "5(10)+4/64"},
    {"5(10)+4/64", "5/64", "5(10)+4/64"},
    {"5(10)+4/32", "5/32", "5(10)+4/32"},
    {"6(10)+5/128", "6/128", "6(10)+5/128"},
    {"6(10)+5/32", "6/32", "6(10)+5/32"},
    {"6/128", "6/128", "6/128"},
    {"6/32", "8/32", "6/32"},
    {"8/128", "8/128", "8/128"},
}};

// Gate, up and down.
constexpr std::array<CandidateRow, 17> kMlpCandidates{{
    {"3(5)+2/64", "3(5)+2/64", "6(5)+3(20)+2/32,64,64"},
    {"3(10)+2/64", "3(25)+2/64", "6(5)+3(20)+2/32,64,64"},
    {"3(10)+2/64", "3(30)+2/64", "5(5)+3/32"},
    {"3(10)+2/64", "3(30)+2/64", "5(5)+4/32"},
    {"4(10)+3/128", "4(25)+3/128", "8(5)+4(10)+3/32,128,128"},
    {"4(10)+3/32", "4(25)+3/32", "8(5)+4(10)+3/32"},
    {"4(10)+3/32", "4(25)+3/32", "8(5)+4/32,128"},
    {"4/128", "4/32", "8(5)+4/32,128"},
    {"4/32", "4/32", "8(5)+4/32"},
    {"5(10)+4/128", "5(25)+4/128", "8(5)+5(10)+4/32,128,128"},
    {"5(10)+4/32", "5(25)+4/32", "8(5)+5(10)+4/32"},
    {"6(10)+5/128", "6(25)+5/128", "8(5)+6(10)+5/32,128,128"},
    {"6(10)+5/32", "6(25)+5/32", "8(5)+6(10)+5/32"},
    {"6/128", "6/128", "8(5)+6/32,128"},
    {"8(10)+6/128", "8(10)+6/128", "8(15)+6/128"},
    {"8(10)+6/128", "8(10)+6/128", "8/128"},
    {"8/128", "8/128", "8/128"},
}};

exl2::Setting parse_setting(const char* text) {
  constexpr int kWhole = 100;
  exl2::Setting setting;
  std::istringstream stream(text);
  char mark = 0;
  for (int left = kWhole; left > 0;) {
    int percent = left;
    stream >> setting.bits.emplace_back() >> mark;
    if (mark == '(') stream >> percent >> mark >> mark;
    setting.proportions.push_back(static_cast<double>(percent) / kWhole);
    left -= percent;
  }
  for (Index size = 0; stream >> size; stream >> mark) setting.group_sizes.push_back(size);
  setting.group_sizes.resize(setting.bits.size(), setting.group_sizes.back());
  return setting;
}

int column_of(const std::string& role) {
  if (role == "o_proj" || role == "down_proj" || role == "w2") return 2;
  return role == "v_proj" || role == "up_proj" || role == "w3" ? 1 : 0;
}

}  // namespace

std::vector<Candidate> candidates_for(const ModuleLayout& module) {
  using Rows = std::span<const CandidateRow>;
  std::vector<Candidate> candidates;
  for (const CandidateRow& row :
       module.kind == ModuleLayout::kAttention ? Rows(kAttentionCandidates) : Rows(kMlpCandidates)) {
    Candidate& candidate = candidates.emplace_back();
    for (const MatrixLayout& matrix : module.matrices) candidate.push_back(parse_setting(row[column_of(matrix.role)]));
  }
  return candidates;
}

exl2::Setting head_setting(Index bits) {
  static const std::map<Index, const char*> settings{{2, "4(30)+2/32"},  {3, "4(15)+3/32"},  {4, "6(15)+4/32"},
                                                     {5, "6(15)+5/128"}, {6, "8(15)+6/128"}, {8, "8/128"}};
  require(settings.contains(bits), "--head_bits must be 2, 3, 4, 5, 6 or 8, not {}", bits);
  return parse_setting(settings.at(bits));
}

nlohmann::ordered_json setting_to_json(const exl2::Setting& setting) {
  nlohmann::ordered_json sizes;
  for (std::size_t i = 0; i < setting.bits.size(); ++i) sizes[std::to_string(setting.bits[i])] = setting.group_sizes[i];
  return {{"group_size", sizes},
          {"bits", setting.bits},
          {"bits_prop", setting.proportions},
          {"scale_bits", exl2::kStoredScaleBits}};
}

exl2::Setting setting_from_json(const nlohmann::ordered_json& object) {
  exl2::Setting setting{json_integers(object, "bits"), json_field(object, "bits_prop")};
  require(json_integer(object, "scale_bits") == exl2::kStoredScaleBits, "field 'scale_bits' must be {}",
          exl2::kStoredScaleBits);
  const nlohmann::ordered_json& sizes = json_field(object, "group_size");
  for (const Index bits : setting.bits)
    setting.group_sizes.push_back(sizes.is_object() ? json_integer(sizes, std::to_string(bits))
                                                    : json_integer(object, "group_size"));
  return setting;
}

Index stored_bits(const exl2::Setting& setting, const MatrixLayout& matrix, bool has_bias) {
  constexpr Index kBiasBits = 16;
  const exl2::Groups groups = exl2::lay_out_groups(setting, matrix.k);
  exl2::require_readable(groups);
  return exl2::total_bits(groups, exl2::padded_columns(matrix.n)) + (has_bias ? kBiasBits * matrix.n : 0);
}

}  // namespace quantcheck::quant
