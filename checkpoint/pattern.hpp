// The regular expressions with which a config picks modules.
#pragma once

#include <memory>
#include <string>

namespace quantcheck {

class NamePattern {
 public:
  explicit NamePattern(std::string text);  // Throws an InputError unless it is a regular expression.

  // As Python's re.match. Throws an InputError if that takes too many steps.
  [[nodiscard]] bool matches_start_of(const std::string& name) const;

  static std::string escaped(const std::string& literal);

 private:
  struct Compiled;

  std::string text_;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace quantcheck
