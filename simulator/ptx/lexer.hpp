#pragma once

#include <cstdint>
#include <string_view>

namespace quantcheck::sim::ptx {

struct Token {
  enum Kind : std::uint8_t { kEnd, kName, kDirective, kNumber, kString, kSymbol };

  Kind kind = kEnd;
  std::string_view text;  // Without a directive's dot or a string's quotes.
  int line = 1;
};

// Splits PTX into tokens, one ahead of the reader. "ld.global.f32" is a name and two directives.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  [[nodiscard]] const Token& peek() const { return next_; }
  [[nodiscard]] bool at(char symbol) const { return next_.kind == Token::kSymbol && next_.text[0] == symbol; }
  Token take();
  bool take_if(char symbol);
  bool take_if_directive(std::string_view name);

  // These throw, saying what was expected and what was found.
  void expect(char symbol);
  std::string_view expect(Token::Kind kind, std::string_view description);
  [[noreturn]] void fail_expecting(std::string_view description) const;

 private:
  void skip_blanks();
  [[nodiscard]] std::size_t word_end(std::size_t from, bool is_number) const;
  Token scan();

  std::string_view text_;
  std::size_t position_ = 0;
  int line_ = 1;
  Token next_;
};

}  // namespace quantcheck::sim::ptx
