#include "reference/formats/exl2/layout.hpp"

#include "reference/formats/bit_stream.hpp"

namespace quantcheck::exl2 {
namespace {

Codes pad_columns(const Codes& codes, int fill) {
  Codes padded = Codes::Constant(codes.rows(), padded_columns(codes.cols()), fill);
  padded.leftCols(codes.cols()) = codes;
  return padded;
}

void require_matching_shapes(const Layer& layer) {
  require_shape(layer.codes, total_rows(layer.groups), layer.codes.cols(), "codes");
  require_shape(layer.scale_codes, std::ssize(layer.groups), layer.codes.cols(), "scale codes");
  require(layer.scale_max.size() == layer.groups.size(), "there are {} scale maxima for {} groups",
          layer.scale_max.size(), layer.groups.size());
  require_permutation(layer.perm, layer.codes.rows(), "perm");
}

}  // namespace

Groups read_group_table(const Indices& table, Index word_rows) {
  require(!table.empty() && table.size() % 2 == 0, "q_groups must hold two entries for each group");
  // Stored as int16, but read as unsigned.
  const auto first_word = [&](std::size_t i) -> Index {
    return i < table.size() ? static_cast<std::uint16_t>(table[i]) : word_rows;
  };
  require(first_word(1) == 0, "q_groups must start at row 0 of q_weight");
  std::vector<Index> bits;
  std::vector<Index> sizes;
  Index rows = 0;
  for (std::size_t i = 0; i < table.size(); i += 2) {
    const Index words = first_word(i + 3) - first_word(i + 1);
    require(table[i] > 0 && words > 0 && words * kWordBits % table[i] == 0,
            "q_groups gives group {} a width of {} bits and {} rows of q_weight", i / 2, table[i], words);
    bits.push_back(table[i]);
    sizes.push_back(words * kWordBits / table[i]);
    rows += sizes.back();
  }
  return lay_out_groups(bits, sizes, std::vector<Index>(bits.size(), 1), rows);
}

Index padded_columns(Index columns) { return round_up(columns, kWordBits); }

float decode_scale(int scale_code, float scale_max, int scale_bits, double prescale) {
  const int levels = 1 << scale_bits;
  const auto ratio = static_cast<float>(prescale / (levels * levels));
  const float step = round_to_half(round_to_half(scale_max) * ratio);
  return round_to_half(static_cast<float>(scale_code * scale_code) * step);
}

Packed pack(const Layer& layer) {
  require_readable(layer.groups);
  return pack_unchecked(layer);
}

Packed pack_unchecked(const Layer& layer) {
  require(layer.scale_bits == kStoredScaleBits, "EXL2 stores scale codes of 4 bits, not {}", layer.scale_bits);
  require_matching_shapes(layer);
  Packed packed;
  packed.q_weight.resize(total_words(layer.groups), padded_columns(layer.codes.cols()));
  Index next_word = 0;
  for (const Group& group : layer.groups) {
    const Codes codes = pad_columns(layer.codes.middleRows(group.first_row, group.rows), middle_code(group.bits));
    const Words words = pack_columns(codes, group.bits);
    packed.q_weight.middleRows(next_word, words.rows()) = words;
    packed.q_groups.insert(packed.q_groups.end(), {group.bits, static_cast<int>(next_word)});
    next_word += words.rows();
  }
  const Codes nibbles = layer.scale_codes.array() - 1;
  require_codes(nibbles, kStoredScaleBits, "(scale codes - 1)");
  packed.q_scale = pack_rows(pad_columns(nibbles, top_code(kStoredScaleBits)), kStoredScaleBits);
  for (const float maximum : layer.scale_max) packed.q_scale_max.push_back(round_to_half(maximum));
  packed.q_invperm = inverse_order(layer.perm);
  return packed;
}

Layer unpack(const Packed& packed) {
  Layer layer;
  layer.groups = read_group_table(packed.q_groups, packed.q_weight.rows());
  require_readable(layer.groups);
  require_permutation(packed.q_invperm, total_rows(layer.groups), "q_invperm");
  layer.perm = inverse_order(packed.q_invperm);
  layer.codes.resize(total_rows(layer.groups), packed.q_weight.cols());
  Index next_word = 0;
  for (const Group& group : layer.groups) {
    const Index words = group.rows * group.bits / kWordBits;
    layer.codes.middleRows(group.first_row, group.rows) =
        unpack_columns(packed.q_weight.middleRows(next_word, words), group.bits);
    next_word += words;
  }
  layer.scale_codes = unpack_rows(packed.q_scale, kStoredScaleBits).array() + 1;
  layer.scale_max = packed.q_scale_max;
  require_matching_shapes(layer);
  return layer;
}

ScaledMatrix to_affine(const Layer& layer, double prescale) {
  require_matching_shapes(layer);
  const Index groups = std::ssize(layer.groups);
  const Index columns = layer.codes.cols();
  ScaledMatrix affine{layer.groups[0].bits, scatter_rows(layer.codes, layer.perm),
                      tabulate<int>(groups, columns, [&](Index g, Index) { return middle_code(layer.groups[g].bits); }),
                      tabulate<float>(groups, columns,
                                      [&](Index g, Index n) {
                                        return decode_scale(layer.scale_codes(g, n), layer.scale_max[g],
                                                            layer.scale_bits, prescale);
                                      }),
                      Indices(layer.perm.size())};
  for (int g = 0; g < groups; ++g) {
    for (Index row = 0; row < layer.groups[g].rows; ++row)
      affine.g_idx[layer.perm[layer.groups[g].first_row + row]] = g;
  }
  return affine;
}

Floats dequantize(const Layer& layer, double prescale) { return quantcheck::dequantize(to_affine(layer, prescale)); }

}  // namespace quantcheck::exl2
