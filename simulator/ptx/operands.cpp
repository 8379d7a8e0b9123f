#include "simulator/ptx/operands.hpp"

#include <bit>
#include <charconv>

#include "simulator/finding.hpp"

namespace quantcheck::sim::ptx {
namespace {

constexpr int kMaxOperandDepth = 16;

Operand parse_number(Lexer& lexer) {
  const int line = lexer.peek().line;
  const std::string_view whole = lexer.expect(Token::kNumber, "a number");
  const auto read = [&](std::string_view digits, auto value, auto format) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, format);
    if (error != std::errc() || end != digits.end()) malformed_ptx(line, "'{}' is not a number", whole);
    return value;
  };
  const std::string_view text = whole.ends_with('U') ? whole.substr(0, whole.size() - 1) : whole;
  const auto integer = [&](Operand::Kind kind, std::size_t skip, int base) {
    return Operand{.kind = kind, .value = read(text.substr(skip), std::uint64_t{0}, base)};
  };
  if (text.find('.') != std::string_view::npos) {
    return {.kind = Operand::kFloat64,
            .value = std::bit_cast<std::uint64_t>(read(text, 0.0, std::chars_format::general))};
  }
  if (text.size() == 1 || text[0] != '0') return integer(Operand::kInteger, 0, 10);
  switch (std::tolower(text[1])) {
    case 'f':
      return integer(Operand::kFloat32, 2, 16);
    case 'd':
      return integer(Operand::kFloat64, 2, 16);
    case 'x':
      return integer(Operand::kInteger, 2, 16);
    case 'b':
      return integer(Operand::kInteger, 2, 2);
    default:
      return integer(Operand::kInteger, 1, 8);
  }
}

Operand parse_literal(Lexer& lexer) {
  const bool negative = lexer.take_if('-');
  Operand number = parse_number(lexer);
  if (!negative) return number;
  if (number.kind == Operand::kInteger) {
    number.value = -number.value;
  } else {
    number.value ^= std::uint64_t{1} << (number.kind == Operand::kFloat32 ? 31 : 63);
  }
  return number;
}

Operand parse_nested(Lexer& lexer, int depth);

Operand parse_items(Lexer& lexer, Operand::Kind kind, char close, int depth) {
  Operand list{.kind = kind};
  if (lexer.take_if(close)) return list;
  do {
    list.items.push_back(parse_nested(lexer, depth + 1));
  } while (lexer.take_if(','));
  lexer.expect(close);
  return list;
}

Operand parse_term(Lexer& lexer, int depth) {
  if (depth > kMaxOperandDepth) malformed_ptx(lexer.peek().line, "an operand is nested too deeply");
  if (lexer.take_if('{')) return parse_items(lexer, Operand::kVector, '}', depth);
  if (lexer.take_if('(')) return parse_items(lexer, Operand::kList, ')', depth);
  if (lexer.take_if('[')) {
    if (lexer.at(']')) lexer.fail_expecting("an address");
    Operand address = parse_items(lexer, Operand::kAddress, ']', depth);
    std::swap(address.value, address.items[0].value);
    return address;
  }
  if (lexer.at('-') || lexer.peek().kind == Token::kNumber) return parse_literal(lexer);

  Operand name{.kind = Operand::kName, .negated = lexer.take_if('!')};
  name.name = lexer.expect(Token::kName, "an operand");
  while (lexer.peek().kind == Token::kDirective) name.name += fmt::format(".{}", lexer.take().text);
  return name;
}

Operand parse_nested(Lexer& lexer, int depth) {
  Operand operand = parse_term(lexer, depth);
  // Initialisers write addresses as generic(symbol), and single bytes of them as 0xff(symbol).
  if (lexer.take_if('(')) operand = parse_items(lexer, Operand::kList, ')', depth);
  while (lexer.take_if('+') || lexer.at('-')) operand.value += parse_literal(lexer).value;
  if (!lexer.take_if('|')) return operand;
  return {.kind = Operand::kPair, .items = {operand, parse_term(lexer, depth + 1)}};
}

}  // namespace

Operand parse_operand(Lexer& lexer) { return parse_nested(lexer, 0); }

std::uint64_t parse_unsigned(Lexer& lexer) {
  const int line = lexer.peek().line;
  const Operand number = parse_number(lexer);
  if (number.kind != Operand::kInteger) malformed_ptx(line, "expected an integer");
  return number.value;
}

std::optional<std::uint64_t> literal_bits(const Operand& literal, Type type) {
  switch (literal.kind) {
    case Operand::kInteger:
      if (type.is_float()) return std::nullopt;
      return type == kPred ? static_cast<std::uint64_t>(literal.value != 0) : literal.value;
    case Operand::kFloat32:
      if (type != kF64) return literal.value;
      return std::bit_cast<std::uint64_t>(double{std::bit_cast<float>(static_cast<std::uint32_t>(literal.value))});
    case Operand::kFloat64:
      if (type.is_wide()) return literal.value;
      if (type != kF32) return std::nullopt;
      return std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(literal.value)));
    default:
      return std::nullopt;
  }
}

}  // namespace quantcheck::sim::ptx
