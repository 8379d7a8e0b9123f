#include "checkpoint/zero_conventions.hpp"

#include "checkpoint/module_names.hpp"
#include "reference/formats/bit_stream.hpp"

namespace quantcheck {
namespace {

constexpr const char* kPlainReaders = "vLLM's gptq kernel, exllama, exllamav2, and AutoGPTQ's torch and Triton paths";

// A real layer's zero points lie close around the middle of the range, and v1 stores them one lower.
bool resembles_other_convention(const StoredLayer& layer, const std::vector<Index>& counts, double& mean) {
  constexpr double kLeastFields = 1024;
  constexpr double kNearness = 0.25;
  double total = 0;
  double squares = 0;
  mean = 0;
  for (int field = 0; field < std::ssize(counts); ++field) {
    const auto count = static_cast<double>(counts[field]);
    total += count;
    mean += count * field;
    squares += count * field * field;
  }
  mean /= total;
  const double deviation = std::sqrt(squares / total - mean * mean);
  const double others = top_code(layer.bits) / 2.0 - (layer.is(gptq_format()) ? 0 : 1);
  return total >= kLeastFields && deviation < top_code(layer.bits) / 5.0 &&
         std::abs(mean - others) + 3 * deviation / std::sqrt(total) < kNearness;
}

// Asymmetric GPTQ gives a layer of zeros one below the middle code as every zero point, and as every code.
bool is_layer_of_zeros(const StoredLayer& layer, const Checkpoint& checkpoint) {
  if (layer.reader != ZeroReader::kV2) return false;
  // A few rows at a time, since the first nearly always settle it. `bits` rows of words hold whole codes.
  const std::string name = child_of(layer.name, "qweight");
  const Index word_rows = checkpoint.files.spec(name).shape[0];
  for (Index first = 0; first < word_rows; first += layer.bits) {
    const Tensor words = checkpoint.files.tensors().at(name).file->read_rows(
        name, first, std::min<Index>(layer.bits, word_rows - first));
    if ((unpack_columns(to_matrix<std::uint32_t>(words), layer.bits).array() != middle_code(layer.bits) - 1).any())
      return false;
  }
  return true;
}

// The reader under which every zero point is the middle code, if there is one.
std::optional<ZeroReader> symmetric_reader(const StoredLayer& layer, const std::vector<Index>& counts,
                                           const Checkpoint& checkpoint) {
  const int middle = middle_code(layer.bits);
  if (counts[middle] == layer.groups * layer.n) return ZeroReader::kV2;
  if (!is_gptq(layer.format)) return std::nullopt;
  const bool is_plain_v1 = layer.reader != ZeroReader::kV2 && layer.reader != ZeroReader::kLegacy3Bit;
  if (counts[middle - 1] == layer.groups * layer.n) {
    if (is_plain_v1) return layer.reader;
    return is_layer_of_zeros(layer, checkpoint) ? std::nullopt : std::optional(ZeroReader::kWrap);
  }
  if (layer.bits != 3) return std::nullopt;
  const Words qzeros = to_matrix<std::uint32_t>(checkpoint.files.read(child_of(layer.name, "qzeros")));
  const bool is_legacy = (read_zero_points(qzeros, layer.bits, ZeroReader::kLegacy3Bit).array() == middle).all();
  return is_legacy ? std::optional(ZeroReader::kLegacy3Bit) : std::nullopt;
}

std::string misreadings(const StoredLayer& layer, const std::vector<Index>& counts) {
  if (layer.reader == ZeroReader::kLegacy3Bit)
    return "they are in the 3-bit form of GPTQModel up to 6.0.3, which every other reader gets wrong";
  if (layer.is(gptq_format()) && counts.back() != 0) {
    return fmt::format(
        "{} of its fields are {}: a zero point of {} to {}, and of 0 to GPTQModel and to the exllama kernels in "
        "AutoGPTQ and AutoAWQ",
        counts.back(), top_code(layer.bits), 1 << layer.bits, kPlainReaders);
  }
  if (layer.is(gptq_v2_format()) && counts[0] != 0)
    return fmt::format("{} of them are 0, which exllamav2 gets wrong when it turns them into v1", counts[0]);
  if (layer.is(awq_format()) && counts[0] != 0)
    return fmt::format("{} of them are 0, after which AutoAWQ's exllama backends get the next column wrong", counts[0]);
  return layer.is(gptq_format()) && layer.bits == 8 ? "AutoGPTQ's CUDA kernels keep only four bits of each" : "";
}

}  // namespace

void check_zero_points(Checkpoint& checkpoint, StoredLayer& layer, const std::vector<Index>& field_counts,
                       bool may_relabel) {
  const std::string name = child_of(layer.name, "qzeros");
  const std::optional<ZeroReader> reader = symmetric_reader(layer, field_counts, checkpoint);
  if (is_gptq(layer.format) && may_relabel) {
    const WeightFormat* other = layer.is(gptq_format()) ? &gptq_v2_format() : &gptq_format();
    if (reader && (reader == ZeroReader::kV2) == (other == &gptq_v2_format())) {
      const bool is_labelled = !checkpoint.config.quantization.empty();
      checkpoint.add(
          is_labelled ? Remark::kMislabelled : Remark::kWarning, "zero_convention", name,
          fmt::format("it holds the zero points of a symmetric {} layer, but loaders will read it as {}, which puts "
                      "every weight one step off",
                      other == &gptq_format() ? "v1 (gptq)" : "v2 (gptq_v2)", other == &gptq_format() ? "v2" : "v1"));
      layer.format = other;
    } else if (double mean = 0; !reader && resembles_other_convention(layer, field_counts, mean)) {
      checkpoint.add(Remark::kWarning, "zero_convention", name,
                     fmt::format("its fields average {:.2f}, which is more like {} than {}; --against settles it", mean,
                                 other->name, layer.format->name));
    }
    layer.reader = reader.value_or(layer.reader);
  }
  layer.symmetric = reader && (reader == layer.reader || may_relabel);
  // v1 stores it as a field of all ones.
  const bool is_v1 = layer.is(gptq_format());
  layer.has_zero_point_of_0 =
      is_v1 ? field_counts.back() != 0 && layer.reader != ZeroReader::kPlain : field_counts[0] != 0;
  if (const std::string text = misreadings(layer, field_counts); !text.empty())
    checkpoint.add(Remark::kWarning, "reader_dependent_zeros", name, text);
}

}  // namespace quantcheck
