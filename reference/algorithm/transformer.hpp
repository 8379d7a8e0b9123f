// What a decoder does between its products, in double. A row is a token, and heads lie side by side in it.
#pragma once

#include <string_view>

#include "reference/matrix.hpp"

namespace quantcheck {

// RMSNorm, or with `centred` LayerNorm. The weight and the bias have one row.
Doubles normalise(const Doubles& x, const Doubles& weight, const Doubles& bias, double epsilon, bool centred);

// Turns the pair (i, i + head_size / 2) of each head. The tables are [tokens, head_size / 2].
Doubles rotate_heads(const Doubles& x, const Doubles& cosines, const Doubles& sines);

enum class Activation : std::uint8_t { kSilu, kGeluTanh, kGelu };

Activation parse_activation(std::string_view name);
double activate(Activation kind, double value);

// The queries are those of the last tokens. Neighbouring heads share a head of the keys and values.
struct Attention {
  // The keys that one head of one query sees.
  struct Span {
    Index first;
    Index count;
    Index column;
  };

  Doubles queries;
  Doubles keys;
  Doubles values;
  Index head_size;
  Index window;  // How many tokens a query sees, itself among them; 0 for all.
  double scale;

  [[nodiscard]] Span span(Index row, Index head) const;
  [[nodiscard]] Eigen::VectorXd scores(Index row, Index head) const;
  [[nodiscard]] Doubles result() const;
};

Eigen::VectorXd softmax(const Eigen::VectorXd& scores);

}  // namespace quantcheck
