// Faults in EXL3's rings of bits, its codebooks, and the scales around its rotations.
#include "properties/diagnosis/known_faults.hpp"
#include "reference/formats/exl3/layout.hpp"

namespace quantcheck {
namespace {

// A state is the last 16 bits of the ring so far, so a tile's first states borrow from the ring's end.
// `borrowed` gives the 16 bits that a faulty kernel takes instead.
Alteration open_ring(std::string whence, int bits, std::function<int(Index tile)> borrowed) {
  return {.detail = "lets a tile's first states borrow " + std::move(whence),
          .layer = [bits, borrowed = std::move(borrowed)](ScaledMatrix& layer) {
            Codes states = exl3::to_tiles(layer.codes);
            for (Index tile = 0; tile < states.rows(); ++tile) {
              for (int t = 0, own_bits = bits; own_bits < exl3::kStateBits; ++t, own_bits += bits) {
                const int earlier = (borrowed(tile) & top_code(exl3::kStateBits - own_bits)) << own_bits;
                states(tile, t) = earlier | (states(tile, t) & top_code(own_bits));
              }
            }
            layer.codes = exl3::from_tiles(states, layer.codes.cols());
          }};
}

Alterations ring_not_closed(const Witness& witness) {
  const int bits = witness.problem.scalars.small("bits");
  // A 32-bit word holds its last 16 bits of the ring in its first element.
  const Codes rings = witness.problem.codes("trellis");
  const Index last = rings.cols() - 2;
  return {open_ring("from its first word, and not its last", bits, [=](Index tile) { return rings(tile, 0); }),
          open_ring("from the tile before it", bits, [=](Index tile) { return tile == 0 ? 0 : rings(tile - 1, last); }),
          open_ring("zeros", bits, [](Index) { return 0; })};
}

Alterations state_cut_at_word(const Witness& witness) {
  const int bits = witness.problem.scalars.small("bits");
  Alterations forms;
  for (const bool keeps_first_part : {false, true}) {
    const auto cut = [=](Problem& problem) {
      Tensor& states = problem.inputs.at("states");
      for (Index i = 0; i < states.size(); ++i) {
        const auto in_next_word = static_cast<int>((i + 1) * bits % kWordBits);
        if (in_next_word == 0 || in_next_word >= bits) continue;
        const int kept = keeps_first_part ? ~top_code(in_next_word) : top_code(in_next_word);
        states.set(i, static_cast<int>(states.at(i)) & kept);
      }
    };
    forms.push_back({.detail = fmt::format("loses the {} part of a state that lies in two words",
                                           keeps_first_part ? "second" : "first"),
                     .inputs = cut});
  }
  return forms;
}

Alterations other_codebook(const Witness& witness) { return other_choices(witness, {"codebook"}); }

Alterations tile_transposed(const Witness& /*witness*/) {
  return {{.detail = "transposes each tile", .layer = [](ScaledMatrix& layer) {
             for (Index k = 0; k < layer.codes.rows(); k += exl3::kTileSide) {
               for (Index n = 0; n < layer.codes.cols(); n += exl3::kTileSide)
                 layer.codes.block(k, n, exl3::kTileSide, exl3::kTileSide).transposeInPlace();
             }
           }}};
}

// Scale i of that tensor becomes change(all of them, i).
template <class Change>
std::function<void(Problem&)> change_scales(const char* name, Change change) {
  return [name, change](Problem& problem) {
    const Tensor before = problem.input(name);
    for (Index i = 0; i < before.size(); ++i) problem.inputs.at(name).set(i, change(before, i));
  };
}

Alterations scale_missing(const Witness& /*witness*/) {
  Alterations forms;
  for (const char* name : {"suh", "svh"}) {
    forms.push_back(
        {fmt::format("leaves out {}", name), change_scales(name, [](const Tensor&, Index) { return 1.0; })});
    forms.push_back(
        {fmt::format("takes only the signs of {}", name),
         change_scales(name, [](const Tensor& scales, Index i) { return std::copysign(1.0, scales.at(i)); })});
  }
  return forms;
}

Alterations neighbouring_run(const Witness& /*witness*/) {
  constexpr Index kRun = exl3::kRunValues;
  const std::initializer_list<std::pair<const char*, Index (*)(Index)>> places{
      {"the first run of 128", [](Index i) { return i % kRun; }},
      {"the first of two runs of 128", [](Index i) { return i & ~kRun; }},
      {"the previous run of 128", [](Index i) { return i < kRun ? i : i - kRun; }},
      {"the next channel", [](Index i) { return i + 1; }},
      {"the other channel of a pair", [](Index i) { return i ^ 1; }}};
  Alterations forms;
  for (const char* name : {"suh", "svh"}) {
    for (const auto& [whence, place] : places) {
      const auto moved = [from = place](const Tensor& scales, Index i) {
        return scales.at(std::min(from(i), scales.size() - 1));
      };
      forms.push_back({fmt::format("takes {} from {}", name, whence), change_scales(name, moved)});
    }
  }
  return forms;
}

}  // namespace

std::vector<KnownFault> trellis_faults() {
  return {{"ring_not_closed", ring_not_closed, Stage::kReadsTrellis},
          {"other_codebook", other_codebook, Stage::kReadsTrellis},
          {"tile_transposed", tile_transposed, Stage::kReadsTrellis},
          {"straddle_ignored", state_cut_at_word, Stage::kWritesTrellis},
          {"scale_missing", scale_missing, Stage::kScalesRotations},
          {"neighbours_scale", neighbouring_run, Stage::kScalesRotations}};
}

}  // namespace quantcheck
