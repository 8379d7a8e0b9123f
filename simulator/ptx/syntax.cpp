#include "simulator/ptx/syntax.hpp"

#include <fmt/format.h>

namespace quantcheck::sim::ptx {

std::string Statement::spelling() const {
  std::string text = opcode;
  for (const std::string& modifier : modifiers) text += "." + modifier;
  return text;
}

std::string Module::describe_location(int location) const {
  if (location < 0) return {};
  const auto file_and_line = [&](const Location& place) {
    const auto file = files.find(place.file);
    return fmt::format("{}:{}", file == files.end() ? "?" : file->second, place.line);
  };
  int outermost = location;
  while (locations[outermost].inlined_at >= 0) outermost = locations[outermost].inlined_at;
  const std::string inner = file_and_line(locations[location]);
  return outermost == location ? inner : fmt::format("{} (inlined at {})", inner, file_and_line(locations[outermost]));
}

}  // namespace quantcheck::sim::ptx
