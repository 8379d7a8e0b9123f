// The short cut of mma.sync against the model of tensor cores, which cli/tests holds to real GPUs.
#include "simulator/instructions/exact_tile.hpp"

#include <gtest/gtest.h>

#include <random>

namespace quantcheck::sim {
namespace {

struct TileDraw {
  int digits;          // Of each input.
  int least_exponent;  // Of its lowest digit.
  int exponents;       // How many there are from that one up.
  float smallest_input;
};

class TwoTiles {
 public:
  TwoTiles(const TileDraw& draw, std::mt19937& random) : smallest_input_(draw.smallest_input) {
    const auto value = [&](int digits, int least_exponent) {
      const auto magnitude = static_cast<float>(random() % (1U << digits));
      const int exponent = least_exponent + static_cast<int>(random() % draw.exponents);
      return std::ldexp(random() % 2 == 0 ? magnitude : -magnitude, exponent);
    };
    for (int k = 0; k < kMmaDepth; ++k) {
      for (int m = 0; m < kMmaRows; ++m) set_a(m, k, value(draw.digits, draw.least_exponent));
      for (int n = 0; n < kMmaColumns; ++n) model_.b[n][k] = exact_.b[k][n] = value(draw.digits, draw.least_exponent);
    }
    for (int m = 0; m < kMmaRows; ++m) {
      for (int n = 0; n < kMmaColumns; ++n)
        model_.sums[n][m] = exact_.sums[m][n] = value(2 * draw.digits, 2 * draw.least_exponent);
    }
  }

  void set_a(int m, int k, float value) {
    constexpr int kSide = ExactTile<kMmaDepth>::kSide;
    model_.a[k][m] = exact_.a[2 * (k / kSide) + m / kSide][m % kSide][k % kSide] = value;
  }

  bool takes_short_cut() { return exact_.multiply(smallest_input_); }

  [[nodiscard]] int differing_sums(int architecture) const {
    MmaTile model = model_;
    model.multiply<FloatAccumulator>(kMmaDepth, smallest_input_, TensorCore::of(architecture));
    int differing = 0;
    for (int m = 0; m < kMmaRows; ++m) {
      for (int n = 0; n < kMmaColumns; ++n) {
        const auto wanted = std::bit_cast<std::uint32_t>(static_cast<float>(model.sums[n][m]));
        differing += std::bit_cast<std::uint32_t>(exact_.sums[m][n]) == wanted ? 0 : 1;
      }
    }
    return differing;
  }

 private:
  MmaTile model_{};
  ExactTile<kMmaDepth> exact_{};
  float smallest_input_;
};

// The draws lie on both sides of each limit: of fp32's digits, of subnormal inputs and products, and of overflow.
TEST(ExactTile, GivesTheBitsOfATensorCoreOrDeclines) {
  constexpr float kLeastHalf = Half::kSmallestNormal;
  constexpr float kLeastFloat = std::numeric_limits<float>::min();
  const std::array<std::pair<int, float>, 6> ranges{{{0, kLeastHalf},
                                                     {-24, kLeastHalf},
                                                     {-18, kLeastHalf},
                                                     {-64, kLeastFloat},
                                                     {-76, kLeastFloat},
                                                     {56, kLeastFloat}}};
  std::mt19937 random(1);
  int taken = 0;
  int declined = 0;
  for (const auto& [least_exponent, smallest_input] : ranges) {
    for (int digits = 1; digits <= 11; ++digits) {
      for (int exponents = 1; exponents <= 14; ++exponents) {
        TwoTiles tiles({digits, least_exponent, exponents, smallest_input}, random);
        if (!tiles.takes_short_cut()) {
          ++declined;
          continue;
        }
        ++taken;
        for (const int architecture : {80, 90})
          EXPECT_EQ(tiles.differing_sums(architecture), 0) << digits << " " << least_exponent << " " << exponents;
      }
    }
  }
  EXPECT_GT(taken, 100);
  EXPECT_GT(declined, 100);
}

TEST(ExactTile, DeclinesWhatIsNotFinite) {
  std::mt19937 random(1);
  for (const float value : {1.0F, INFINITY, -INFINITY, NAN}) {
    TwoTiles tiles({2, 0, 1, Half::kSmallestNormal}, random);
    tiles.set_a(kMmaRows - 1, 3, value);
    EXPECT_EQ(tiles.takes_short_cut(), std::isfinite(value)) << value;
  }
}

}  // namespace
}  // namespace quantcheck::sim
