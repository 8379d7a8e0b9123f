// A plain load of a word that the kernel also changes by compare-and-swap, or by an atomic minimum or maximum, is only
// a first guess. CUDA's own headers load so, and it is taken for an atomic read.
#pragma once

#include "simulator/ptx/syntax.hpp"

namespace quantcheck::sim {

class Peeks {
 public:
  explicit Peeks(const ptx::Function& function);
  [[nodiscard]] bool contains(const ptx::Operand& address) const {
    return !address.items.empty() && retried_.contains(root_of(address));
  }

 private:
  using Sum = std::pair<std::string, std::uint64_t>;  // A register or a variable, and an offset.

  [[nodiscard]] Sum root_of(const ptx::Operand& address) const;

  std::map<std::string, Sum> derived_;  // By a copy, a change of space, or a constant.
  std::set<Sum> retried_;
};

}  // namespace quantcheck::sim
