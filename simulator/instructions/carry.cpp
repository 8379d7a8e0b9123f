// Sums with a carry, of which nvcc builds 128-bit arithmetic and fp64's range reduction.
#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {
namespace {

// addc, subc and madc, and add, sub and mad with .cc.
void decode_carried(Decoder& d) {
  const bool takes = d.opcode().ends_with('c');
  const bool gives = d.take("cc");
  const bool multiplies = d.opcode().starts_with("mad");
  const bool high = multiplies && d.require_one_of({"lo", "hi"}) == 1;
  const Type type = d.take_type();
  if (!type.is_integer() || type.bits < 32) d.refuse();
  d.expect_operands(multiplies ? 4 : 3);
  const Register a = multiplies ? integer_product(d, type, high) : d.source(1, type);
  const Register b = d.source(multiplies ? 3 : 2, type);
  const bool subtracts = d.opcode().starts_with("sub");
  const Register flag = d.hidden("carry", false);
  // A difference is a + ~b + 1, so its flag is set where nothing was borrowed. The manual does not say so, but NVIDIA's
  // 128-bit division reads that flag with addc.
  const Register carry = takes ? flag : d.constant(subtracts ? 1 : 0);
  const Register result = for_width(type, [&]<class T>() {
    const Register term = subtracts ? d.apply([](T y) -> T { return ~y; }, b) : b;
    const Register total = d.apply([](T x, T y, bool c) -> T { return x + y + c; }, a, term, carry);
    if (gives) d.copy_to(flag, d.apply([](T x, T sum, bool c) { return sum < x || (c && sum == x); }, a, total, carry));
    return total;
  });
  d.assign(type, result);
}

}  // namespace

void add_carry_opcodes(OpcodeTable& table) {
  for (const char* opcode : {"add", "sub", "mad", "addc", "subc", "madc"}) table[opcode] = decode_carried;
}

}  // namespace quantcheck::sim
