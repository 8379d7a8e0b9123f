#include "reference/algorithm/viterbi.hpp"

#include <bit>

namespace quantcheck::exl3 {
namespace {

// As kHalfFormat.round() for values from 0, in a tenth of the time: the sum's last place is fp16's.
double round_cost(double value) {
  constexpr std::uint64_t kExponentBits = 0x7ff0000000000000;
  constexpr double kLastPlaceShift = 0x1p42;
  const auto power = std::bit_cast<double>(
      std::bit_cast<std::uint64_t>(std::clamp(value, kHalfFormat.smallest_normal, kHalfFormat.largest)) &
      kExponentBits);
  const double rounded = value + power * kLastPlaceShift - power * kLastPlaceShift;
  return rounded > kHalfMax ? HUGE_VAL : rounded;
}

int reverse_five_bits(int value) {
  int reversed = 0;
  for (int i = 0; i < 5; ++i) reversed |= (value >> i & 1) << (4 - i);
  return reversed;
}

// Rounding keeps the order, so a step rounds only each node's least candidate. It keeps the costs, from which the way
// back finds the winners again.
class TileEncoder {
 public:
  TileEncoder(int bits, Codebook codebook)
      : bits_(bits),
        nodes_(kStates >> bits),
        values_(&values_of(codebook)),
        distinct_(*values_),
        costs_(kTileValues + 1, nodes_) {
    std::ranges::sort(distinct_);
    distinct_.erase(std::ranges::unique(distinct_).begin(), distinct_.end());
    for (const float value : *values_) ranks_.push_back(std::ranges::lower_bound(distinct_, value) - distinct_.begin());
  }

  Codes encode(const Floats& tile) {
    x_ = tile.unaryExpr(&round_to_half);
    costs_.row(0).setZero();
    sweep(kTileValues / 2);
    // Among equal costs, upstream's order.
    const auto key = [&](int v) {
      return std::tuple(costs_(kTileValues - 1, v), reverse_five_bits(v / 32), reverse_five_bits(v), v / 1024);
    };
    int node = std::ranges::min(identity_order(nodes_), {}, key);
    for (Index t = kTileValues / 2; t-- > 0;) node = winner(t + kTileValues / 2, t, node) >> bits_;

    costs_.row(0).setConstant(HUGE_VALF);
    costs_(0, node) = 0;
    sweep(0);
    Codes states(1, kTileValues);
    for (Index t = kTileValues; t-- > 0;) node = (states(t) = winner(t, t, node)) >> bits_;
    return states;
  }

 private:
  static double squared_difference(float value, float x) {
    const double difference = round_cost(std::abs(double{value} - x));
    return difference * difference;
  }

  void sweep(Index first) {
    std::vector<double> squares(distinct_.size());
    std::vector<double> least(nodes_);
    for (Index step = 0; step < kTileValues; ++step) {
      const float x = x_((first + step) % kTileValues);
      std::ranges::transform(distinct_, squares.begin(), [x](float value) { return squared_difference(value, x); });
      std::ranges::fill(least, HUGE_VAL);
      const float* before = &costs_(step, 0);
      for (int state = 0; state < kStates; ++state) {
        double& cost = least[state & (nodes_ - 1)];
        cost = std::min(cost, squares[ranks_[state]] + before[state >> bits_]);
      }
      std::ranges::transform(least, &costs_(step + 1, 0), round_cost);
    }
  }

  // The first state that gave the node its cost in that step.
  [[nodiscard]] int winner(Index step, Index position, int node) const {
    int state = node;
    while (round_cost(squared_difference((*values_)[state], x_(position)) + costs_(step, state >> bits_)) !=
           costs_(step + 1, node))
      state += nodes_;
    return state;
  }

  int bits_;
  int nodes_;
  const std::vector<float>* values_;
  std::vector<float> distinct_;  // Far fewer than the states.
  std::vector<std::uint16_t> ranks_;
  Floats x_;
  Floats costs_;  // Before each step, and after the last.
};

}  // namespace

Codes encode_tiles(const Floats& tiles, int bits, Codebook codebook) {
  require_width(bits);
  require_shape(tiles, tiles.rows(), kTileValues, "the tiles");
  require_finite(tiles, "tiles");
  TileEncoder encoder(bits, codebook);
  Codes states(tiles.rows(), kTileValues);
  for (Index tile = 0; tile < tiles.rows(); ++tile) states.row(tile) = encoder.encode(tiles.row(tile));
  return states;
}

}  // namespace quantcheck::exl3
