#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {
namespace {

struct ArithmeticTables {
  OpcodeTable integers;
  OpcodeTable floats;
  OpcodeTable halves;
  OpcodeTable carried;

  ArithmeticTables() {
    add_integer_opcodes(integers);
    add_float_opcodes(floats);
    add_half_opcodes(halves);
    add_carry_opcodes(carried);
  }
};

const ArithmeticTables& arithmetic_tables() {
  static const ArithmeticTables tables;
  return tables;
}

void decode_arithmetic(Decoder& d) {
  const ArithmeticTables& tables = arithmetic_tables();
  const Type type = d.peek_type();
  if (type == kPred || type.bits == 8) d.refuse();
  const OpcodeTable& floats = type.is_half() ? tables.halves : tables.floats;
  const OpcodeTable& integers = d.has("cc") || !tables.integers.contains(d.opcode()) ? tables.carried : tables.integers;
  const OpcodeTable& table = type.is_float() ? floats : integers;
  const auto found = table.find(d.opcode());
  if (found == table.end()) d.refuse();
  found->second(d);
}

OpcodeTable all_opcodes() {
  OpcodeTable table;
  const ArithmeticTables& arithmetic = arithmetic_tables();
  for (const OpcodeTable* family :
       {&arithmetic.integers, &arithmetic.floats, &arithmetic.halves, &arithmetic.carried}) {
    for (const auto& entry : *family) table[entry.first] = decode_arithmetic;
  }
  add_bit_opcodes(table);
  add_compare_opcodes(table);
  add_convert_opcodes(table);
  add_move_opcodes(table);
  add_memory_opcodes(table);
  add_atomic_opcodes(table);
  add_collective_opcodes(table);
  add_control_opcodes(table);
  add_matrix_opcodes(table);
  add_matrix_move_opcodes(table);
  add_async_copy_opcodes(table);
  add_call_opcodes(table);
  add_mbarrier_opcodes(table);
  add_wmma_opcodes(table);
  add_wgmma_opcodes(table);
  add_cluster_opcodes(table);
  add_tensor_map_opcodes(table);
  return table;
}

}  // namespace

const OpcodeTable& opcode_table() {
  static const OpcodeTable table = all_opcodes();
  return table;
}

}  // namespace quantcheck::sim
