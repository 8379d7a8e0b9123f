#include "reference/matrix.hpp"

#include <numeric>

namespace quantcheck {

void require_codes(const Codes& codes, int bits, std::string_view name) {
  for (Index i = 0; i < codes.size(); ++i) {
    const int code = codes.data()[i];
    if (code >= 0 && code <= top_code(bits)) continue;
    reject("{}[{}, {}] is {}, which does not fit {} bits", name, i / codes.cols(), i % codes.cols(), code, bits);
  }
}

void require_permutation(const Indices& order, Index size, std::string_view name) {
  require(std::ssize(order) == size, "{} has {} entries, but must have {}", name, order.size(), size);
  std::vector<bool> seen(size);
  for (const int index : order) {
    require(index >= 0 && index < size, "{} holds {}, which is outside 0..{}", name, index, size - 1);
    require(!seen[index], "{} holds {} twice", name, index);
    seen[index] = true;
  }
}

Indices identity_order(Index size) {
  Indices order(size);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Indices inverse_order(const Indices& order) {
  require_permutation(order, std::ssize(order), "the row order");
  Indices inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

}  // namespace quantcheck
