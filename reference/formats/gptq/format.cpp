// GPTQ's checkpoints. Its two versions have the same tensors, and differ in how they store zero points.
#include "reference/formats/gptq/format.hpp"

#include <numeric>

#include "reference/formats/bit_stream.hpp"
#include "reference/formats/gptq/layout.hpp"

namespace quantcheck {
namespace {

// So many codes fill a whole number of words.
Multiples gptq_multiples(int bits) {
  const Index codes = kWordBits / std::gcd(bits, kWordBits);
  return {codes, codes};
}

class GptqFormat : public WeightFormat {
 public:
  GptqFormat(std::string given_name, ZeroReader usual_reader)
      : WeightFormat({.name = std::move(given_name), .family = Family::kGptq}), usual_reader_(usual_reader) {}

  [[nodiscard]] std::vector<TensorForm> tensors(const StoredLayer& layer) const override {
    std::vector<TensorForm> forms{
        {"qweight", DType::kI32, {"k*bits/32", "n"}, "codes, packed down the columns", Content::kPackedCodes, 1},
        {"qzeros",
         DType::kI32,
         {"groups", "n*bits/32"},
         "zero points, packed along the rows",
         Content::kPackedZeroPoints,
         1},
        {"scales", layer.scale_type, {"groups", "n"}, "the step between two codes", Content::kValues, 1}};
    if (layer.has_g_idx) forms.push_back({"g_idx", DType::kI32, {"k"}, "the group of each row", Content::kIndices});
    return forms;
  }

  [[nodiscard]] Multiples shard_multiples(const StoredLayer& layer) const override {
    return gptq_multiples(layer.bits);
  }

  // Shapes cannot tell the versions apart, so a layer is v1 unless the config says otherwise.
  [[nodiscard]] Claim claim(const FoundLayer& found) const override {
    const WeightFormat& version = found.stated_format == &gptq_v2_format() ? gptq_v2_format() : gptq_format();
    return this == &version && found.has_shared_names() ? Claim::kSharedNames : Claim::kNone;
  }

  [[nodiscard]] StoredLayer outline(const FoundLayer& found) const override {
    return {.format = this, .scale_type = found.scale_type("scales"), .has_g_idx = found.has("g_idx")};
  }

  [[nodiscard]] std::vector<Reading> readings(const FoundLayer& found) const override {
    std::vector<Reading> all;
    for (const int bits : {4, 8, 3, 2}) {
      all.push_back({.bits = bits,
                     .k = {found.extent("qweight", 0) * kWordBits / bits, found.extent("g_idx", 0)},
                     .n = {found.extent("qweight", 1), found.extent("scales", 1)},
                     .groups = {found.extent("scales", 0), found.extent("qzeros", 0)},
                     .multiples = gptq_multiples(bits)});
    }
    return all;
  }

  [[nodiscard]] ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const override {
    const Indices g_idx = layer.has_g_idx ? indices_in(stored, "g_idx") : consecutive_groups(layer.k, layer.group_size);
    return gptq::unpack(
        {layer.bits, words_in(stored, "qweight"), words_in(stored, "qzeros"), floats_in(stored, "scales"), g_idx},
        layer.reader);
  }

  [[nodiscard]] TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const override {
    TensorMap stored{{"qzeros", as_i32(encode_zeros(layer, values.zeros))},
                     {"qweight", as_i32(pack_columns(values.codes, layer.bits))},
                     {"scales", to_tensor(layer.scale_type, values.scales)}};
    if (layer.has_g_idx) stored["g_idx"] = as_i32(values.g_idx);
    return stored;
  }

  [[nodiscard]] ZeroReader zero_reader(std::optional<ZeroReader> wanted, int bits) const override {
    const ZeroReader reader = wanted.value_or(usual_reader_);
    require(is_defined_at(reader, bits), "the zero_reader {} does not exist at {} bits", name_of(reader), bits);
    return reader;
  }

 private:
  ZeroReader usual_reader_;
};

}  // namespace

// A plain reader's zero point of 2^bits has the same field as a zero point of 0.
Words encode_zeros(const StoredLayer& layer, const Codes& zeros, Index first_column) {
  const Codes wrapped = zeros.unaryExpr([&](int zero) { return zero & top_code(layer.bits); });
  Words words = write_zero_points(wrapped, layer.bits, writer_for(layer.reader));
  const Codes read_back = read_zero_points(words, layer.bits, layer.reader);
  for (Index i = 0; i < zeros.size(); ++i) {
    if (read_back.data()[i] == zeros.data()[i]) continue;
    reject(
        "its zero point [{}, {}] is {}, which the {} reader takes for {}{}", i / zeros.cols(),
        first_column + i % zeros.cols(), zeros.data()[i], name_of(layer.reader), read_back.data()[i],
        layer.reader == ZeroReader::kPlain ? "; --reader wrap or carry writes it for the readers that can get 0" : "");
  }
  return words;
}

// Of v1's readers, only wrap gets every zero point back at every width.
const WeightFormat& gptq_format() {
  static const GptqFormat format("gptq", ZeroReader::kWrap);
  return format;
}

const WeightFormat& gptq_v2_format() {
  static const GptqFormat format("gptq_v2", ZeroReader::kV2);
  return format;
}

}  // namespace quantcheck
