#include "properties/judges/exl3.hpp"

#include "reference/algorithm/viterbi.hpp"

namespace quantcheck {
namespace {

struct PathError {
  double sum = 0;
  double hidden = 0;  // What rounding each difference and each running cost to fp16 can add or take.
};

PathError path_error(const Floats& values, const Floats& quantized) {
  PathError error;
  for (Index t = 0; t < values.size(); ++t) {
    const double square = std::pow(double{quantized(t)} - round_to_half(values(t)), 2);
    error.sum += square;
    error.hidden += kHalfRoundoff * (2 * square + error.sum + error.hidden) + kHalfUnderflow;
  }
  return error;
}

}  // namespace

void judge_encoding(const Floats& tiles, const Codes& states, int bits, exl3::Codebook codebook) {
  const Codes ring = exl3::unpack(exl3::pack(states, bits));
  for (Index i = 0; i < states.size(); ++i) {
    expect(static_cast<std::uint16_t>(states(i)) == ring(i),
           "states[{}, {}] is {:#06x}, and the states before it call for {:#06x}: they form no ring",
           i / exl3::kTileValues, i % exl3::kTileValues, static_cast<std::uint16_t>(states(i)), ring(i));
  }
  const Floats found = exl3::decode(states, codebook);
  const Floats wanted = exl3::decode(exl3::encode_tiles(tiles, bits, codebook), codebook);
  for (Index tile = 0; tile < tiles.rows(); ++tile) {
    const PathError own = path_error(tiles.row(tile), found.row(tile));
    const PathError best = path_error(tiles.row(tile), wanted.row(tile));
    expect(own.sum - own.hidden <= best.sum + best.hidden,
           "tile {} has a squared error of {:.6g} and the reference's {:.6g}; rounding explains only {:.3g}", tile,
           own.sum, best.sum, own.hidden + best.hidden);
  }
}

}  // namespace quantcheck
