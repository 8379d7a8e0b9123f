#include "io/printable.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace quantcheck {
namespace {

std::string valid_utf8(std::string_view text) {
  using nlohmann::json;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

// The bytes of the character that valid UTF-8 starts with, if it is one to replace. Otherwise 0.
std::size_t control_bytes(std::string_view text) {
  const std::string_view first = text.substr(0, 1);
  const std::string_view pair = text.substr(0, 2);
  if ((first < " " && first != "\n" && first != "\t") || first == "\x7f") return first.size();
  if (pair >= "\u0080" && pair <= "\u009f") return pair.size();
  // XML forbids these two.
  for (const std::string_view noncharacter : {"\ufffe", "\uffff"}) {
    if (text.starts_with(noncharacter)) return noncharacter.size();
  }
  return 0;
}

}  // namespace

std::string printable(std::string_view text) {
  const std::string valid = valid_utf8(text);
  std::string clean;
  for (std::string_view rest = valid; !rest.empty();) {
    const std::size_t replaced = control_bytes(rest);
    clean += replaced == 0 ? rest.front() : '?';
    rest.remove_prefix(std::max<std::size_t>(1, replaced));
  }
  return clean;
}

std::string printable_line(std::string_view text) {
  std::string line = printable(text);
  std::ranges::replace_if(line, [](char c) { return c == '\n' || c == '\t'; }, '?');
  return line;
}

}  // namespace quantcheck
