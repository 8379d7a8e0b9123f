#include "simulator/ptx/syntax.hpp"

#include <fmt/format.h>

#include <charconv>

namespace quantcheck::sim::ptx {

std::string Statement::spelling() const {
  std::string text = opcode;
  for (const std::string& modifier : modifiers) text += "." + modifier;
  return text;
}

int Module::architecture() const {
  int number = 0;
  std::from_chars(target.data() + target.find('_') + 1, target.data() + target.size(), number);
  return number;
}

std::optional<std::uint64_t> Module::function_address(const std::string& name) const {
  constexpr std::uint64_t kFirst = 0x1000;
  constexpr std::uint64_t kSpacing = 16;  // A pointer to a member function uses the low bit.
  const auto found = function_names.find(name);
  if (found == function_names.end()) return std::nullopt;
  return kFirst + kSpacing * std::distance(function_names.begin(), found);
}

std::string Module::describe_location(int location) const {
  if (location < 0) return {};
  const auto file_and_line = [&](const Location& place) {
    const auto file = files.find(place.file);
    return fmt::format("{}:{}", file == files.end() ? "?" : file->second, place.line);
  };
  // A line of CUDA's own headers, such as a conversion from half, tells the kernel's author nothing.
  while (locations[location].inlined_at >= 0 && toolkit_files.contains(locations[location].file))
    location = locations[location].inlined_at;
  int outermost = location;
  while (locations[outermost].inlined_at >= 0) outermost = locations[outermost].inlined_at;
  const std::string inner = file_and_line(locations[location]);
  return outermost == location ? inner : fmt::format("{} (inlined at {})", inner, file_and_line(locations[outermost]));
}

}  // namespace quantcheck::sim::ptx
