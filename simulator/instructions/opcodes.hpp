// Every opcode that the simulator has. A new family is a file with an add_ function, called from opcodes.cpp.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "simulator/program/decoder.hpp"

namespace quantcheck::sim {

using std::int16_t, std::int32_t, std::int64_t, std::int8_t, std::uint16_t, std::uint32_t, std::uint64_t, std::uint8_t;

using DecodeFunction = void (*)(Decoder&);
using OpcodeTable = std::map<std::string, DecodeFunction, std::less<>>;

const OpcodeTable& opcode_table();

// Opcodes such as `add` exist in several of these four, and the statement's type and carry pick one.
void add_integer_opcodes(OpcodeTable& table);
void add_carry_opcodes(OpcodeTable& table);
void add_float_opcodes(OpcodeTable& table);
void add_half_opcodes(OpcodeTable& table);

void add_bit_opcodes(OpcodeTable& table);
void add_compare_opcodes(OpcodeTable& table);
void add_convert_opcodes(OpcodeTable& table);
void add_move_opcodes(OpcodeTable& table);
void add_memory_opcodes(OpcodeTable& table);
void add_atomic_opcodes(OpcodeTable& table);
void add_collective_opcodes(OpcodeTable& table);
void add_control_opcodes(OpcodeTable& table);
void add_matrix_opcodes(OpcodeTable& table);
void add_matrix_move_opcodes(OpcodeTable& table);
void add_async_copy_opcodes(OpcodeTable& table);
void add_call_opcodes(OpcodeTable& table);
void add_mbarrier_opcodes(OpcodeTable& table);
void add_wmma_opcodes(OpcodeTable& table);
void add_wgmma_opcodes(OpcodeTable& table);
void add_cluster_opcodes(OpcodeTable& table);
void add_tensor_map_opcodes(OpcodeTable& table);

// Forms of one family's opcode that another family has.
bool decode_narrow_cvt(Decoder& d);  // Returns whether it was one.
void decode_copies_arrive(Decoder& d);
void decode_barrier_fence(Decoder& d);
void decode_bulk_copy(Decoder& d);
void decode_async_store(Decoder& d);
void decode_proxy_fence(Decoder& d);
void decode_cluster_barrier(Decoder& d);
// Either half of the product of operands 1 and 2.
Register integer_product(Decoder& d, Type type, bool high);

// Each calls make<T>() with the C++ type that holds `type`; 8- and 16-bit integers count as 32-bit ones.
template <class Make>
Register for_width(Type type, Make make) {
  return type.is_wide() ? make.template operator()<uint64_t>() : make.template operator()<uint32_t>();
}

template <class Make>
Register for_integer(Type type, Make make) {
  if (!type.is_signed()) return for_width(type, make);
  return type.is_wide() ? make.template operator()<int64_t>() : make.template operator()<int32_t>();
}

template <class Make>
Register for_float(Type type, Make make) {
  return type.is_wide() ? make.template operator()<double>() : make.template operator()<float>();
}

}  // namespace quantcheck::sim
