// What the arithmetic of all floating types has in common: .ftz on sources and result, and .sat on the result.
#pragma once

#include <array>

#include "simulator/instructions/float_modifiers.hpp"

namespace quantcheck::sim {

class FloatStatement {
 public:
  [[nodiscard]] Type type() const { return type_; }
  Register operator[](int i) const { return sources_[i]; }

 protected:
  explicit FloatStatement(Decoder& d)
      : d_(&d), type_(d.take_type()), flush_(d.take("ftz")), saturates_(d.take("sat")) {}

  [[nodiscard]] Decoder& decoder() const { return *d_; }
  // Once all other modifiers have been taken.
  void read_sources(int count) {
    d_->expect_operands(1 + count);
    for (int i = 0; i < count; ++i) sources_[i] = flush_if(*d_, flush_, type_, d_->source(1 + i, type_));
  }
  void assign(Register result) const {
    d_->assign(type_, saturate_if(*d_, saturates_, type_, flush_if(*d_, flush_, type_, result)));
  }

 private:
  Decoder* d_;
  Type type_;
  bool flush_;
  bool saturates_;
  std::array<Register, 3> sources_;
};

}  // namespace quantcheck::sim
