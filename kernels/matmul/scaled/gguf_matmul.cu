// The product with GGUF's weights, and Q8_1 or 16-bit activations (docs/formats/gguf.md).
#include "kernels/matmul/scaled/gguf_types.cuh"
#include "kernels/matmul/scaled/steps.cuh"

namespace kernels {
namespace {

// Blocks are aligned to a byte at worst.
__device__ uint32_t half_bits_at(const uint8_t* bytes) { return bytes[0] | (bytes[1] << 8); }

struct GgufWeights {
  using Kind = Widths<2, 3, 4, 5, 6, 8>;

  OperandRows<uint8_t> rows;
  GgufWeightType type;
  int block_shift;  // A block has 2^block_shift channels.
  int group_channels;

  GgufWeights(const qc::Call& call, const GgufWeightType& weight_type)
      : rows(call, "weight"),
        type(weight_type),
        block_shift(std::countr_zero<unsigned>(type.has_superblocks() ? kSuperblockChannels : kGgufBlockChannels)),
        group_channels(type.group_channels()) {}

  [[nodiscard]] __device__ const uint8_t* block_of(int channel, int column) const {
    return rows.data + column * rows.stride + (channel >> block_shift) * type.block_bytes;
  }

  [[nodiscard]] __device__ uint32_t code(int channel, int column) const {
    const uint32_t field = type.codes.at(block_of(channel, column), channel & ((1 << block_shift) - 1));
    // Only Q8_0's codes have a sign. Its zero point makes them like the others.
    return type.code_kind == GgufCodes::kEightBits ? field ^ type.zero_point : field;
  }

  // As GgufScales describes it.
  [[nodiscard]] __device__ uint32_t scale_field(int group, int column) const {
    const int channel = group * group_channels;
    const uint8_t* block = block_of(channel, column);
    if (!type.has_superblocks()) return half_bits_at(block) | (half_bits_at(block + sizeof(half)) << kValueBits);
    const int own_group = channel % kSuperblockChannels / group_channels;
    if (type.scale_kind == GgufScales::kBytesWithOffset) return six_bit_factors(block, own_group);
    return type.factors.at(block, own_group) - type.factor_zero;
  }
};

// A cell is a superblock of a column, or of padding.
//   field_at   where a block has the fp16 value that goes to `scales`
__global__ void gather_superblock_scales(Cells cells, GgufWeights weights, int field_at, int columns,
                                         View<uint16_t> scales) {
  if (!cells.has_this_thread()) return;
  const int column = min(static_cast<int>(Cells::column()), columns - 1);
  const uint8_t* block = weights.block_of(static_cast<int>(Cells::row()) * kSuperblockChannels, column);
  scales(Cells::row(), Cells::column()) = static_cast<uint16_t>(half_bits_at(block + field_at));
}

// The codes as fp16. A block is d, s and 32 signed bytes; s is not used, since the tensor cores add up the codes.
struct Q81Activations {
  static constexpr int kHeaderBytes = 2 * sizeof(half);
  static constexpr int kBlockPairs = kGgufBlockChannels / 2;

  OperandRows<uint8_t> bytes;
  View<float> scales;  // [blocks, m]. It gets each block's d, along with the block's first pair.

  [[nodiscard]] __device__ uint32_t pair(int row, int i) const {
    const int block = i / kBlockPairs;
    const int start = block * (kHeaderBytes + kGgufBlockChannels);
    if (i % kBlockPairs == 0)
      scales(block, row) = cast::half_from_bits(bytes(row, start) | (bytes(row, start + 1) << 8));
    const int first = start + kHeaderBytes + i % kBlockPairs * 2;
    return rounded_pair<half>(static_cast<int8_t>(bytes(row, first)), static_cast<int8_t>(bytes(row, first + 1)));
  }
};

struct GgufMatmul {
  GgufWeightType type;
  ScaledLayer layer;
  View<uint16_t> d;
  View<uint16_t> dmin;

  explicit GgufMatmul(const qc::Call& call)
      : type(gguf_weight_type(call.text("weight_type"))),
        layer(call, {.bits = type.codes.bits(),
                     .scale_bytes = kTileWidth * kTileDepth / type.group_channels() * type.field_bytes(),
                     .depth = call.integer("k")}),
        d(take_superblock_scales(type.d_at)),
        dmin(take_superblock_scales(type.dmin_at)) {}

  View<uint16_t> take_superblock_scales(int field_at) {
    return field_at == kNoField ? View<uint16_t>{} : layer.take<uint16_t>(layer.layout().tiles / kSuperblockTiles);
  }

  void prepare(const qc::Call& call) const {
    const GgufWeights weights(call, type);
    layer.repack_codes(weights);
    layer.repack_scales(weights, type.group_channels());
    const auto gather = [&](int field_at, View<uint16_t> scales) {
      launch_cells(call, gather_superblock_scales, {scales.rows, scales.columns}, weights, field_at,
                   layer.layout().columns, scales);
    };
    if (type.d_at != kNoField) gather(type.d_at, d);
    if (type.dmin_at != kNoField) gather(type.dmin_at, dmin);
  }

  void run(const qc::Call& call, ScaledRun& product) const {
    const GgufArguments arguments{type.code_kind, type.scale_kind, type.zero_point, d.read_only(), dmin.read_only()};
    if (call.integer("x_quantized") != 0) {
      const View<float> scales = product.kept_scales();
      product.expand(Q81Activations{{call, "x"}, scales});
      product.use_group_scales({.data = scales.data, .row_stride = 1, .group_stride = scales.columns});
      return multiply<half, true>(product, arguments);
    }
    product.use_plain_activations<uint16_t>();
    if (call.text("x_dtype") == "bf16") return multiply<nv_bfloat16, false>(product, arguments);
    multiply<half, false>(product, arguments);
  }

  template <class T, bool kQuantized>
  static void multiply(const ScaledRun& product, const GgufArguments& arguments) {
    product.multiply<GgufWarp<T, kQuantized, kFewRows>, GgufWarp<T, kQuantized, kManyRows>>(arguments);
  }
};

const qc::Registration kGgufMatmul(scaled_product<GgufMatmul>("gguf.matmul.mma", "gguf.matmul"));

}  // namespace
}  // namespace kernels
