// The part of the grammar below statements and declarations.
#pragma once

#include "simulator/ptx/lexer.hpp"
#include "simulator/ptx/syntax.hpp"

namespace quantcheck::sim::ptx {

Operand parse_operand(Lexer& lexer);
std::uint64_t parse_unsigned(Lexer& lexer);

// The bits of a literal as a value of `type`, or nothing if it cannot be one.
std::optional<std::uint64_t> literal_bits(const Operand& literal, Type type);

}  // namespace quantcheck::sim::ptx
