#include "reference/formats/exl3/layout.hpp"

#include <array>

namespace quantcheck::exl3 {
namespace {

constexpr std::array<std::string_view, 3> kCodebookNames{"3inst", "mcg", "mul1"};
constexpr std::array<std::uint32_t, 3> kMultipliers{89226354, 0xCBAC1FED, 0x83DCD12D};

float codebook_value(Codebook codebook, std::uint32_t state) {
  constexpr std::uint32_t kIncrement = 64248484;
  constexpr std::uint32_t kKeptBits = 0x8FFF8FFF;
  constexpr std::uint32_t kFlippedBits = 0x3B603B60;
  constexpr int kByteSumOffset = 1024;
  constexpr std::uint16_t kByteSumScale = 0x1EEE;
  constexpr std::uint16_t kByteSumShift = 0xC931;
  const std::uint32_t z = multiplier_of(codebook) * state + (codebook == Codebook::k3Inst ? kIncrement : 0);
  if (codebook != Codebook::kMul1) {
    const std::uint32_t m = (z & kKeptBits) ^ kFlippedBits;
    return static_cast<float>(kHalfFormat.round(double{half_value(m)} + half_value(m >> kStateBits)));
  }
  int sum = kByteSumOffset;
  for (int byte = 0; byte < 4; ++byte) sum += static_cast<std::uint8_t>(z >> (kByteBits * byte));
  return static_cast<float>(kHalfFormat.round(sum * double{half_value(kByteSumScale)} + half_value(kByteSumShift)));
}

// The row and the column of a tile's value t, in a matrix that is so many tiles wide.
std::pair<Index, Index> place_of(Index tile, Index t, Index across) {
  const Index lane = t / 8;
  return {tile / across * kTileSide + 2 * (lane % 4) + t % 2 + 8 * (t / 2 % 2),
          tile % across * kTileSide + lane / 4 + 8 * (t / 4 % 2)};
}

// The string runs through the elements 1, 0, 3, 2 and so on, each from its top bit down.
Index element_of(Index bit) { return (bit / kStateBits) ^ 1; }
int shift_of(Index bit) { return kStateBits - 1 - static_cast<int>(bit % kStateBits); }

Floats halves_of(const Floats& values) { return values.unaryExpr(&round_to_half); }
Floats times_columns(const Floats& matrix, const Floats& scales) { return matrix * scales.row(0).asDiagonal(); }

}  // namespace

Codebook parse_codebook(std::string_view name) {
  const auto* found = std::ranges::find(kCodebookNames, name);
  require(found != kCodebookNames.end(), "the codebook '{}' is none of 3inst, mcg and mul1", name);
  return static_cast<Codebook>(found - kCodebookNames.begin());
}

std::string_view name_of(Codebook codebook) { return kCodebookNames[static_cast<int>(codebook)]; }
std::uint32_t multiplier_of(Codebook codebook) { return kMultipliers[static_cast<int>(codebook)]; }

const std::vector<float>& values_of(Codebook codebook) {
  static const auto tables = [] {
    std::array<std::vector<float>, kCodebookNames.size()> all;
    for (std::size_t i = 0; i < all.size() * kStates; ++i)
      all[i / kStates].push_back(codebook_value(static_cast<Codebook>(i / kStates), i % kStates));
    return all;
  }();
  return tables[static_cast<int>(codebook)];
}

void require_width(Index bits) {
  require(bits >= 1 && bits <= kMostBits, "EXL3 has 1 to {} bits, not {}", kMostBits, bits);
}

template <class T>
Matrix<T> to_tiles(const Matrix<T>& matrix) {
  require(matrix.rows() % kTileSide == 0 && matrix.cols() % kTileSide == 0, "k and n must be multiples of {}",
          kTileSide);
  return tabulate<T>(matrix.size() / kTileValues, kTileValues, [&](Index tile, Index t) {
    const auto [row, column] = place_of(tile, t, matrix.cols() / kTileSide);
    return matrix(row, column);
  });
}

template <class T>
Matrix<T> from_tiles(const Matrix<T>& tiles, Index columns) {
  require(columns > 0 && columns % kTileSide == 0 && tiles.size() % (kTileSide * columns) == 0,
          "{} tiles do not fill {} columns", tiles.rows(), columns);
  Matrix<T> matrix(tiles.size() / columns, columns);
  for (Index tile = 0; tile < tiles.rows(); ++tile) {
    for (Index t = 0; t < kTileValues; ++t) {
      const auto [row, column] = place_of(tile, t, columns / kTileSide);
      matrix(row, column) = tiles(tile, t);
    }
  }
  return matrix;
}

template Floats to_tiles(const Floats&);
template Codes to_tiles(const Codes&);
template Floats from_tiles(const Floats&, Index);
template Codes from_tiles(const Codes&, Index);

Codes pack(const Codes& states, int bits) {
  require_width(bits);
  Codes trellis = Codes::Zero(states.rows(), kTileValues * bits / kStateBits);
  for (Index tile = 0; tile < states.rows(); ++tile) {
    for (Index bit = 0; bit < kTileValues * bits; ++bit) {
      // Each state adds its lowest bits to the string, the highest of them first.
      const int value = (states(tile, bit / bits) >> (bits - 1 - bit % bits)) & 1;
      trellis(tile, element_of(bit)) |= value << shift_of(bit);
    }
  }
  return trellis;
}

Codes unpack(const Codes& trellis) {
  const Index length = trellis.cols() * kStateBits;
  const Index bits = length / kTileValues;
  require_width(bits);
  Codes states(trellis.rows(), kTileValues);
  for (Index tile = 0; tile < trellis.rows(); ++tile) {
    // The first states borrow from the string's end.
    int state = trellis(tile, element_of(length - 1));
    for (Index t = 0; t < kTileValues; ++t) {
      for (Index bit = t * bits; bit < (t + 1) * bits; ++bit) {
        const int value = (trellis(tile, element_of(bit)) >> shift_of(bit)) & 1;
        state = ((state << 1) | value) & (kStates - 1);
      }
      states(tile, t) = state;
    }
  }
  return states;
}

Floats decode(const Codes& states, Codebook codebook) {
  const std::vector<float>& values = values_of(codebook);
  return states.unaryExpr([&](int state) { return values[state & (kStates - 1)]; });
}

template <class Real>
Matrix<Real> rotate_rows(Matrix<Real> matrix) {
  require(matrix.cols() % kRunValues == 0, "a rotation needs a multiple of {} values, not {}", kRunValues,
          matrix.cols());
  for (Real* run = matrix.data(); run < matrix.data() + matrix.size(); run += kRunValues) {
    for (Index stride = 1; stride < kRunValues; stride *= 2) {
      for (Index i = 0; i < kRunValues; ++i) {
        if ((i & stride) == 0)
          std::tie(run[i], run[i + stride]) = std::pair(run[i] + run[i + stride], run[i] - run[i + stride]);
      }
    }
  }
  return matrix * static_cast<Real>(1 / std::sqrt(static_cast<double>(kRunValues)));
}

template Floats rotate_rows(Floats);
template Doubles rotate_rows(Doubles);

Floats unpack_signs(const Codes& words) {
  return tabulate<float>(1, words.size() * kStateBits,
                         [&](Index, Index i) { return 1 - 2 * ((words(i / kStateBits) >> (i % kStateBits)) & 1); });
}

Floats dequantize(const Layer& layer) {
  const Floats scaled = halves_of(layer.input_scales.row(0).asDiagonal() * halves_of(rotate_columns(layer.inner)));
  return halves_of(times_columns(halves_of(rotate_rows(scaled)), layer.output_scales));
}

Floats rotate_input(const Floats& x, const Floats& scales) {
  return halves_of(rotate_rows(halves_of(times_columns(x, scales))));
}

Floats forward(const Layer& layer, const Floats& x, const Floats& bias, const Roundings& roundings) {
  const auto held_in = [](const FloatFormat& format, const Floats& values) -> Floats {
    return values.unaryExpr([&](float value) { return static_cast<float>(format.round(value)); });
  };
  const Floats scaled = held_in(roundings.input, times_columns(x, layer.input_scales));
  const Floats input = held_in(roundings.input, rotate_rows(scaled));
  const Floats sums = held_in(roundings.sums, (input.cast<double>() * layer.inner.cast<double>()).cast<float>());
  const Floats rotated = held_in(roundings.output, rotate_rows(sums));
  return held_in(roundings.output, times_columns(rotated, layer.output_scales)).rowwise() + bias.row(0);
}

}  // namespace quantcheck::exl3
