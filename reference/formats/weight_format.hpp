// All that is particular to one format of weights. Contracts, checkpoints, the pipeline and the C library know a format
// only through this class. A format that is codes and block scales needs less: see block_format.hpp.
#pragma once

#include "reference/formats/found_layer.hpp"
#include "reference/formats/tensor_form.hpp"

namespace quantcheck {

// How a user asks for a layer to be quantized or packed. What is left open is the format's usual choice.
struct LayerOptions {
  std::vector<Index> bits;  // Both lists have one item, or for EXL2 one for each width.
  std::vector<Index> group_sizes;
  std::vector<double> proportions{1.0};
  std::optional<bool> symmetric;
  bool act_order = false;
  std::optional<ZeroReader> zero_reader;
  exl3::Codebook codebook = exl3::Codebook::kMul1;
  std::uint64_t seed = 0;
  // For a RowFormat.
  DType weight_type = DType::kF32;  // In which the user has the weights.
  std::string strategy;             // Which weights share a scale: tensor, channel, group or block.
  std::string element;
  Convention convention = Convention::kCompressedTensors;
  Index experts = 0;

  static constexpr int kUsualBits = 4;
  static constexpr Index kUsualGroupSize = 128;

  // Each throws an InputError for a list of several.
  [[nodiscard]] int single_bits(int usual = kUsualBits) const;
  [[nodiscard]] Index single_group_size(Index usual = kUsualGroupSize) const;
};

struct NamedValues {
  Scalars scalars;
  TensorMap tensors;
};

// A layer as the arguments of a product contract.
struct ProductForm {
  std::string contract;
  Scalars scalars;  // Those of the weights.
  TensorMap tensors;
  // Whether x is [batch, sequence, k], with the bias and SwiGLU of the common product. Otherwise it is [m, k].
  bool is_batched = true;
};

// Formats that share conventions, which inspection and the loaders know of.
enum class Family : std::uint8_t { kOwn, kGptq, kAwq };

struct FormatTraits {
  std::string name;    // As commands, reports and Python spell it.
  std::string method;  // The quant_method that names it in a config, if no other format has the same.
  Family family = Family::kOwn;
  // A weight is scale * (integer code - zero point), so other such formats can hold the same layer.
  bool has_integer_codes = true;
  // Its scales are plain numbers, and it has one width. Only then do its unpacked fields suit another format.
  bool has_common_fields = true;
  bool is_always_symmetric = false;
  // Its tensors say all about a layer, and a config's settings are only averages. The head is quantized too.
  bool describes_itself = false;
  Multiples padding;       // A layer is padded to these.
  Index tile_columns = 1;  // Columns can be cut apart only at the multiples of this.
};

class BlockFormat;
class RowFormat;

class WeightFormat : public FormatTraits {
 public:
  explicit WeightFormat(FormatTraits traits) : FormatTraits(std::move(traits)) {}
  virtual ~WeightFormat() = default;
  WeightFormat(const WeightFormat&) = delete;
  WeightFormat& operator=(const WeightFormat&) = delete;

  // Null unless its contracts follow from its description. The other formats have theirs in properties/contracts/.
  [[nodiscard]] virtual const BlockFormat* as_block_format() const { return nullptr; }
  [[nodiscard]] virtual const RowFormat* as_row_format() const { return nullptr; }

  // --- Its tensors.
  [[nodiscard]] virtual std::vector<TensorForm> tensors(const StoredLayer& layer) const = 0;
  // What their shapes refer to. By default k, n, bits and groups.
  [[nodiscard]] virtual Scalars sizes(const StoredLayer& layer) const;
  // The rows and the columns that share a word or a tile. Ranks can divide a layer only between such.
  [[nodiscard]] virtual Multiples shard_multiples(const StoredLayer& layer) const = 0;
  [[nodiscard]] virtual std::string describe_scales(const StoredLayer& layer) const;  // "groups of 128"

  // --- Recognising it in a checkpoint.
  [[nodiscard]] virtual Claim claim(const FoundLayer& found) const = 0;
  // A layer without sizes: it says which of the optional tensors are there, and in which types.
  [[nodiscard]] virtual StoredLayer outline(const FoundLayer& found) const;
  [[nodiscard]] virtual std::vector<Reading> readings(const FoundLayer& found) const = 0;

  // --- Between its tensors and their meaning. Each throws an InputError for tensors that contradict each other.
  [[nodiscard]] virtual ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) const = 0;
  // Also throws one if a zero point or a level does not survive.
  [[nodiscard]] virtual TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) const = 0;
  // [K, N] values of that type, as the format's own code makes them.
  [[nodiscard]] virtual DType dequantized_type(const StoredLayer& /*layer*/) const { return DType::kF16; }
  [[nodiscard]] virtual Floats dequantize(const StoredLayer& layer, const TensorMap& stored) const;
  // For a matrix of `rows` by `columns`, without the padding. Empty if it must be repacked to be multiplied.
  [[nodiscard]] virtual std::optional<ProductForm> own_product(const StoredLayer& layer, const TensorMap& stored,
                                                               Index rows, Index columns) const;

  // --- For the C library and Python. The defaults are those of integer codes with zero points.
  // [K, N] weights to a layer's tensors. `hessian` is empty for rounding to nearest.
  [[nodiscard]] virtual TensorMap quantize(const Floats& weights, const Floats& hessian,
                                           const LayerOptions& options) const;
  // A layer's tensors to named fields, and back.
  [[nodiscard]] virtual NamedValues unpack(const StoredLayer& layer, const TensorMap& stored) const;
  [[nodiscard]] virtual TensorMap pack(const TensorMap& fields, const LayerOptions& options) const;
  // How it reads zero points, if the user names `wanted` or nothing.
  [[nodiscard]] virtual ZeroReader zero_reader(std::optional<ZeroReader> wanted, int bits) const;

 protected:
  // Encodes integer codes, and throws an InputError unless they read back as the same layer.
  [[nodiscard]] TensorMap store(const ScaledMatrix& values, Index group_size, const LayerOptions& options) const;
};

inline ScaledMatrix decode(const StoredLayer& layer, const TensorMap& stored) {
  return layer.format->decode(layer, stored);
}
inline TensorMap encode(const StoredLayer& layer, const ScaledMatrix& values) {
  return layer.format->encode(layer, values);
}
inline Floats dequantize(const StoredLayer& layer, const TensorMap& stored) {
  return layer.format->dequantize(layer, stored);
}

inline bool is_gptq(const WeightFormat* format) { return format->family == Family::kGptq; }
inline bool is_awq(const WeightFormat* format) { return format->family == Family::kAwq; }

}  // namespace quantcheck
