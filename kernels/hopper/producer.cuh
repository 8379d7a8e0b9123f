// The producer: fills each stage as soon as the consumers have handed it back.
#pragma once

#include "kernels/hopper/stages.cuh"

namespace kernels::wgmma {

__device__ inline int producer_thread() { return static_cast<int>(threadIdx.x) - kConsumerThreads; }

// One thread's copies of what lies scattered: the rows of x that routes name, and each row's scale for the tile.
template <class B>
class SmallCopies {
 public:
  __device__ SmallCopies(const ExpertProduct& product, const Place& place)
      : product_(&product), rows_(place.rows.rows) {
    const BlockOperands operands(product, place.rows);
    if constexpr (B::kIsGrouped) {
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i) x_[i] = operands.x.row(min(own_row(i), rows_ - 1)) + own_channel();
    }
    if constexpr (B::Operand::kHasScalesOfX) {
#pragma unroll
      for (int i = 0; i < kOwnScales; ++i) {
        const int row = min(producer_thread() + i * B::kProducerThreads, rows_ - 1);
        scales_[i] =
            B::kIsGrouped ? operands.group_scales.at(row, 0) : product.group_scales.at(place.rows.first + row, 0);
      }
    }
  }

  __device__ void gather_rows(uint32_t stage, int tile) const {
    const int channel = tile * kTileDepth;
    const bool is_inside_row = channel + own_channel() < product_->x.channels;
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int chunk = BlockShape<B::kRows>::swizzled(own_row(i), producer_thread() % kRowChunks);
      copy_chunk_async(stage + chunk * kChunkBytes, x_[i] + channel, is_inside_row && own_row(i) < rows_);
    }
  }

  __device__ void copy_scales(uint32_t stage, int tile) const {
#pragma unroll
    for (int i = 0; i < kOwnScales; ++i) {
      const int row = producer_thread() + i * B::kProducerThreads;
      if (B::kRows >= B::kProducerThreads || row < B::kRows)
        copy_word_async(stage + B::kScalesOfX + row * kWordBytes,
                        scales_[i] + tile * product_->group_scales.group_stride);
    }
  }

 private:
  static constexpr int kRowsAtOnce = B::kProducerThreads / kRowChunks;
  static constexpr int kOwnRows = B::kIsGrouped ? B::kRows / kRowsAtOnce : 1;
  static constexpr int kOwnScales = ceil_div(B::kRows, B::kProducerThreads);

  __device__ static int own_row(int i) { return i * kRowsAtOnce + producer_thread() / kRowChunks; }
  __device__ static int own_channel() { return producer_thread() % kRowChunks * kChunkValues; }

  const ExpertProduct* product_;
  int rows_;
  const uint16_t* x_[kOwnRows]{};
  const float* scales_[kOwnScales]{};
};

// The first thread's copies by TMA: the tile's codes and scales, and x where its rows follow each other.
template <class B>
class BulkCopies {
 public:
  __device__ BulkCopies(const Arguments& arguments, const Place& place)
      : arguments_(&arguments),
        first_row_(place.rows.first),
        schedule_({run(), place.first_tile, place.end_tile}),
        codes_(place.column_of_tiles(arguments.product)),
        scales_(codes_ + run().first_scale_chunk() + schedule_.earlier_arrivals() * run().tile_scale_chunks),
        policy_(cache_policy(gridDim.y == 1)) {}

  __device__ void copy(const Ring& ring, int tile, bool with_x) {
    const uint32_t stage = ring.stage();
    const int scale_bytes = schedule_.is_due(tile) ? run().tile_scale_chunks * kChunkBytes : 0;
    ring.full().arrive_expecting((with_x ? B::kRows * kRowBytes : 0) + B::kCodeBytes + scale_bytes);
    copy_bytes(stage + B::kCodes, codes_ + tile * (B::kCodeBytes / kChunkBytes), B::kCodeBytes, ring.full(), policy_);
    if (with_x) copy_x(ring, tile);
    if (scale_bytes == 0) return;
    copy_bytes(stage + B::kScales, scales_, scale_bytes, ring.full(), policy_);
    scales_ += run().tile_scale_chunks;
    schedule_.advance();
  }

 private:
  [[nodiscard]] __device__ const TileRun& run() const { return arguments_->product.layout.runs[0]; }

  // TMA fills what lies outside x with zeros, so the multiplication needs no bounds.
  __device__ void copy_x(const Ring& ring, int tile) const {
    const CUtensorMap& map = arguments_->x_map;
    if constexpr (B::kCanShare) {
      // Each sharer loads its part of the rows for all.
      const int sharers = arguments_->tiling.sharers;
      const int part = cluster_rank() & (sharers - 1);
      const int row = part * (B::kRows / 2);
      const auto blocks = static_cast<uint16_t>(((1 << sharers) - 1) << (cluster_rank() - part));
      multicast_box(ring.stage() + row * kRowBytes, map, tile * kRowBytes, first_row_ + row, ring.full(), blocks);
    } else {
      copy_box(ring.stage(), map, tile * kRowBytes, first_row_, ring.full());
    }
  }

  const Arguments* arguments_;
  int first_row_;
  ScaleSchedule schedule_;
  const uint4* codes_;
  const uint4* scales_;
  uint64_t policy_;
};

template <class B>
__device__ void produce(const Arguments& arguments, const Place& place) {
  const bool is_first = producer_thread() == 0;
  if (!B::kHasSmallCopies && !is_first) return;
  const bool gathers = B::kIsGrouped && arguments.product.rows.sorted_routes != nullptr;
  const SmallCopies<B> small(arguments.product, place);
  BulkCopies<B> bulk(arguments, place);
  Ring ring(arguments);
#pragma unroll 1
  for (int tile = place.first_tile; tile < place.end_tile; ++tile, ring.advance()) {
    ring.wait_until_empty();
    if (is_first) bulk.copy(ring, tile, !gathers);
    if (gathers) small.gather_rows(ring.stage(), tile);
    if constexpr (B::Operand::kHasScalesOfX) small.copy_scales(ring.stage(), tile);
    if constexpr (B::kHasSmallCopies) ring.full().arrive_after_copies();
  }
}

}  // namespace kernels::wgmma
