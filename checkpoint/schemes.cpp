// Which scheme a module gets.
#include "checkpoint/schemes.hpp"

#include <algorithm>

#include "checkpoint/module_names.hpp"

namespace quantcheck {
namespace {

constexpr std::string_view kPatternMark = "re:";

// Only these two kinds of module get quantized weights.
const char* class_of(const std::string& module) { return is_embedding(module) ? "Embedding" : "Linear"; }

}  // namespace

std::string ModuleScheme::describe() const {
  std::string text =
      fmt::format("{} ({}{})", format->name, weights.describe(), has_act_order ? ", activation order" : "");
  if (!activations) return text;
  return fmt::format("{} with {} activations ({})", text, is_calibrated ? "calibrated" : "dynamic",
                     activations->describe());
}

ModuleTarget::ModuleTarget(std::string entry) : text(std::move(entry)) {
  if (text.starts_with(kPatternMark)) pattern_.emplace(text.substr(kPatternMark.size()));
}

ModuleTarget ModuleTarget::part_of_name(const std::string& glob) {
  if (glob.starts_with(kPatternMark)) return ModuleTarget(glob);
  if (glob.find('*') == std::string::npos) {
    ModuleTarget target("." + glob + ".");
    target.is_part_ = true;
    return target;
  }
  std::string pattern;
  for (const char letter : glob) pattern += letter == '*' ? ".*" : NamePattern::escaped({letter});
  return ModuleTarget(fmt::format(R"({}(.*\.)?{}(\.|$))", kPatternMark, pattern));
}

bool ModuleTarget::matches_name(const std::string& module) const {
  if (pattern_) return pattern_->matches_start_of(module);
  return is_part_ ? ("." + module + ".").find(text) != std::string::npos : module == text;
}

void Schemes::add_group(SchemeGroup group, const std::vector<std::string>& targets) {
  for (const std::string& text : targets) {
    const auto known = std::ranges::find_if(entries, [&](const Entry& entry) { return entry.target.text == text; });
    if (known == entries.end()) {
      entries.push_back({ModuleTarget(text), groups.size()});
    } else {
      known->group = groups.size();
    }
  }
  groups.push_back(std::move(group));
}

bool Schemes::ignores(const std::string& module) const {
  const std::string own_class = class_of(module);
  return std::ranges::any_of(
      ignored, [&](const ModuleTarget& target) { return target.matches_name(module) || target.text == own_class; });
}

// A full name beats a pattern, which beats a class. Of patterns, the first in the alphabet wins.
const SchemeGroup* Schemes::group_of(const std::string& module) const {
  if (ignores(module)) return nullptr;
  const std::string own_class = class_of(module);
  const auto rank = [&](const Entry& entry) {
    return std::tuple<bool, bool, const std::string&>(entry.target.text == own_class, entry.target.is_pattern(),
                                                      entry.target.text);
  };
  const Entry* best = nullptr;
  for (const Entry& entry : entries) {
    const bool matches = entry.target.matches_name(module) || entry.target.text == own_class;
    if (matches && (best == nullptr || rank(entry) < rank(*best))) best = &entry;
  }
  return best == nullptr ? nullptr : &groups[best->group];
}

const SchemeGroup* Schemes::first_group_naming(const std::string& module) const {
  const auto found =
      std::ranges::find_if(entries, [&](const Entry& entry) { return entry.target.matches_name(module); });
  return found == entries.end() ? nullptr : &groups[found->group];
}

// It looks for the fused layer's name, then for those of all its parts, and then for the class.
const SchemeGroup* Schemes::group_in_vllm(const std::string& module) const {
  if (ignores(module)) return nullptr;
  // Experts are looked up by their own names.
  const FusedLayer fused = has_any(module, {".experts."}) ? FusedLayer{module} : fused_layer_of(module);
  if (const SchemeGroup* group = first_group_naming(fused.name)) return group;
  const auto is_named = [&](const std::string& part) { return first_group_naming(part) != nullptr; };
  if (!fused.parts.empty() && std::ranges::all_of(fused.parts, is_named)) return first_group_naming(fused.parts[0]);
  const auto by_class =
      std::ranges::find_if(entries, [&](const Entry& entry) { return entry.target.text == class_of(module); });
  return by_class == entries.end() ? nullptr : &groups[by_class->group];
}

const ModuleScheme* Schemes::scheme_of(const std::string& module) const {
  const SchemeGroup* group = group_of(module);
  return group != nullptr && group->scheme ? &*group->scheme : nullptr;
}

}  // namespace quantcheck
