#include "simulator/ptx/lexer.hpp"

#include <algorithm>
#include <cctype>

#include "simulator/finding.hpp"

namespace quantcheck::sim::ptx {
namespace {

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '$'; }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

}  // namespace

Lexer::Lexer(std::string_view text) : text_(text), next_(scan()) {}

Token Lexer::take() {
  const Token token = next_;
  next_ = scan();
  return token;
}

bool Lexer::take_if(char symbol) {
  if (!at(symbol)) return false;
  take();
  return true;
}

bool Lexer::take_if_directive(std::string_view name) {
  if (next_.kind != Token::kDirective || next_.text != name) return false;
  take();
  return true;
}

void Lexer::expect(char symbol) {
  if (!take_if(symbol)) fail_expecting(fmt::format("'{}'", symbol));
}

std::string_view Lexer::expect(Token::Kind kind, std::string_view description) {
  if (next_.kind != kind) fail_expecting(description);
  return take().text;
}

void Lexer::fail_expecting(std::string_view description) const {
  if (next_.kind == Token::kEnd) malformed_ptx(next_.line, "truncated: expected {}, but the text ends", description);
  malformed_ptx(next_.line, "expected {}, found '{}{}'", description, next_.kind == Token::kDirective ? "." : "",
                next_.text);
}

void Lexer::skip_blanks() {
  while (position_ < text_.size()) {
    const std::string_view rest = text_.substr(position_);
    std::size_t length = 1;
    if (rest.starts_with("//")) {
      length = std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with("/*")) {
      length = rest.find("*/", 2);
      if (length == std::string_view::npos) malformed_ptx(line_, "truncated: a comment is never closed");
      length += 2;
    } else if (std::isspace(static_cast<unsigned char>(rest[0])) == 0) {
      return;
    }
    line_ += static_cast<int>(std::ranges::count(rest.substr(0, length), '\n'));
    position_ += length;
  }
}

std::size_t Lexer::word_end(std::size_t from, bool is_number) const {
  while (from < text_.size()) {
    const char c = text_[from];
    const bool exponent_sign = (c == '-' || c == '+') && (text_[from - 1] == 'e' || text_[from - 1] == 'E') &&
                               text_.substr(position_, from - position_).find('.') != std::string_view::npos;
    if (is_word_character(c) || (is_number && (c == '.' || exponent_sign))) {
      ++from;
    } else if (text_.substr(from).starts_with("::")) {
      from += 2;
    } else {
      break;
    }
  }
  return from;
}

Token Lexer::scan() {
  skip_blanks();
  if (position_ == text_.size()) return {Token::kEnd, {}, line_};
  const char first = text_[position_];
  const auto token = [&](Token::Kind kind, std::size_t begin, std::size_t end, std::size_t next) {
    position_ = next;
    return Token{kind, text_.substr(begin, end - begin), line_};
  };
  if (first == '"') {
    const std::size_t end = text_.find_first_of("\"\n", position_ + 1);
    if (end == std::string_view::npos || text_[end] != '"') malformed_ptx(line_, "a string is never closed");
    return token(Token::kString, position_ + 1, end, end + 1);
  }
  if (first == '.' || first == '%' || is_word_character(first)) {
    const std::size_t end = word_end(position_ + 1, is_digit(first));
    if (first == '.') return token(Token::kDirective, position_ + 1, end, end);
    return token(is_digit(first) ? Token::kNumber : Token::kName, position_, end, end);
  }
  if (std::ispunct(static_cast<unsigned char>(first)) == 0) {
    malformed_ptx(line_, "unexpected byte {:#04x}", static_cast<unsigned char>(first));
  }
  return token(Token::kSymbol, position_, position_ + 1, position_ + 1);
}

}  // namespace quantcheck::sim::ptx
