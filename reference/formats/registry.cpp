#include "reference/formats/registry.hpp"

#include <fmt/ranges.h>

namespace quantcheck {

const std::vector<const WeightFormat*>& weight_formats() {
#define QUANTCHECK_LIST_FORMAT(name) &name##_format(),
  static const std::vector<const WeightFormat*> formats{QUANTCHECK_WEIGHT_FORMATS(QUANTCHECK_LIST_FORMAT)};
#undef QUANTCHECK_LIST_FORMAT
  return formats;
}

const WeightFormat& format_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const WeightFormat* format : weight_formats()) {
    if (format->name == name) return *format;
    names.emplace_back(format->name);
  }
  reject("there is no layout '{}'; known are {}", name, fmt::join(names, ", "));
}

}  // namespace quantcheck
