// Integer codes with 16-bit activations. Each weight is scaled in its register, and so rounded, as in Marlin. Scaling
// the sums instead would take a second set of them, and a wait for the tensor cores after each group.
#pragma once

#include "kernels/hopper/launch.cuh"
#include "kernels/matmul/scaled/narrow_pairs.cuh"

namespace kernels::wgmma {

constexpr const char* kIntegerArithmetic = "accumulator=f32 reduction=f32 zero_point=subtracted weights=rounded";

// For each of a lane's two columns, twice over in T.
struct ColumnScales {
  uint32_t scales[2];
  uint32_t negated_zeros[2];  // With the bias that decoded codes have.
};

// The scale rows of HalfScales (matmul/scales.cuh).
template <class T, int kBits>
class HalfScaleColumns {
 public:
  __device__ explicit HalfScaleColumns(const TileRun& run)
      : zeros_(HalfScales<kBits>::kScaleBytes, run.zeros, tile_thread() / 4, own_fragment() * 2), lifted_(run) {}

  [[nodiscard]] __device__ ColumnScales read(uint32_t scale_row) const {
    auto scales = load_shared<uint32_t>(scale_row + own_tile_column() * sizeof(half));
    if constexpr (!std::is_same_v<T, half>)
      scales = rounded_pair<T>(cast::half_from_bits(scales), cast::half_from_bits(scales >> kValueBits));
    const Quad<uint32_t> zeros = lifted_({}, zeros_.read(scale_row)).zeros;
    return {{half_twice(scales, 0), half_twice(scales, 1)},
            {multiply_pairs<T>(zeros[0], drop(0) | kPairSigns), multiply_pairs<T>(zeros[1], drop(1) | kPairSigns)}};
  }

  // q - z, which is exact.
  __device__ static uint32_t level(uint32_t codes, const ColumnScales& columns, int column) {
    return multiply_add_pairs<T>(codes, drop(column), columns.negated_zeros[column]);
  }

 private:
  // Undoes odd_lift.
  __device__ static constexpr uint32_t drop(int column) { return power_pair<T>(-column * odd_lift<T>(kBits)); }

  ByteFields zeros_;
  ScaleLifter<T, kBits> lifted_;
};

// Those of SignedBytes.
struct FloatScaleColumns {
  __device__ explicit FloatScaleColumns(const TileRun& /*run*/) {}

  __device__ static ColumnScales read(uint32_t scale_row) {
    const auto scales = load_shared<float2>(scale_row + own_tile_column() * sizeof(float));
    return {{rounded_pair<nv_bfloat16>(scales.x, scales.x), rounded_pair<nv_bfloat16>(scales.y, scales.y)}};
  }
  __device__ static uint32_t level(uint32_t codes, const ColumnScales& /*columns*/, int /*column*/) { return codes; }
};

template <class T, int kBits, class Columns>
class IntegerOperand : public OperandOf<T, kBits> {
 public:
  static constexpr const char* kFamily = kBits == 4 ? "int4" : "int8";

  __device__ explicit IntegerOperand(const TileRun& run) : run_(&run), reader_(run) {}

  __device__ void decode(const ArrivedTile& tile, Weights& weights) {
    // Each path decodes for itself, so that no second set of registers holds the codes across the branch.
    if (run_->scale_row_steps >= kTileSteps) [[likely]] {
      if (tile.has_new_scales) columns_ = reader_.read(tile.scales);
      decode_pairs<T, kBits>(tile.fragment, weights, tile_thread());
#pragma unroll
      for (int step = 0; step < kTileSteps; ++step) scale_step(weights, step, columns_);
      return;
    }
    // A scale row lasts for one step or for two.
    const int halvings = run_->scale_row_steps - 1;
    decode_pairs<T, kBits>(tile.fragment, weights, tile_thread());
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step)
      scale_step(weights, step, reader_.read(tile.scales + (step >> halvings) * run_->scale_row_chunks * kChunkBytes));
  }

 private:
  __device__ static void scale_step(Weights& weights, int step, const ColumnScales& columns) {
#pragma unroll
    for (int i = 0; i < kQuad; ++i) {
      uint32_t& pair = weights[first_pair(step, 0) + i];
      pair = multiply_pairs<T>(Columns::level(pair, columns, i % 2), columns.scales[i % 2]);
    }
  }

  const TileRun* run_;
  Columns reader_;
  ColumnScales columns_{};
};

// For the tiles of a Kind (matmul/scales.cuh) at 4 or 8 bits.
template <class T, class Kind, bool kIsGrouped>
void multiply_integers(const qc::Call& call, const ExpertProduct& product) {
  using Output = IntegerExpertOutput<T, Kind::kWholeQuads>;
  const PlainFinish<Output> finish{Output(call)};
  if constexpr (!Kind::kHasZeros) {
    multiply_product<IntegerOperand<T, 8, FloatScaleColumns>, kIsGrouped>(call, product, finish);
  } else if (product.layout.runs[0].bits == 4) {
    multiply_product<IntegerOperand<T, 4, HalfScaleColumns<T, 4>>, kIsGrouped>(call, product, finish);
  } else {
    multiply_product<IntegerOperand<T, 8, HalfScaleColumns<T, 8>>, kIsGrouped>(call, product, finish);
  }
}

}  // namespace kernels::wgmma
