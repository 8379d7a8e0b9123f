// A consumer warpgroup: decodes its half of each tile into registers, and has the tensor cores multiply it by x.
#pragma once

#include "kernels/hopper/stages.cuh"

namespace kernels::wgmma {

template <class B>
class Consumer {
 public:
  __device__ Consumer(const Arguments& arguments, const Place& place, typename B::Operand& operand)
      : arguments_(&arguments),
        operand_(&operand),
        ring_(arguments),
        schedule_({arguments.product.layout.runs[0], place.first_tile, place.end_tile}),
        tile_(place.first_tile),
        end_(place.end_tile) {}

  // Adds the products of the block's slice.
  __device__ void multiply_slice(Sums<B::kRows>& sums) {
    if constexpr (B::Operand::kPromotes) {
      multiply_and_promote(sums);
    } else {
      multiply_without_pause(sums);
    }
  }

 private:
  static constexpr uint32_t kNoBarrier = UINT32_MAX;

  // The tensor cores read their registers late, so two sets take turns: one is decoded while the other is multiplied.
  __device__ void multiply_without_pause(Sums<B::kRows>& sums) {
    // Without this, ptxas takes the clearing of the sums for a write to them in flight, and waits after every wgmma.
    if (tile_ >= end_) return;
    Weights first;
    Weights second;
    Barrier in_use{kNoBarrier};
    const auto take_turn = [&](Weights& weights) {
      const Barrier started = start_tile(sums, weights, true);
      wait_for_products<1>();
      hand_back(in_use);
      in_use = started;
    };
#pragma unroll 1
    while (tile_ < end_) {
      take_turn(first);
      if (tile_ >= end_) break;
      take_turn(second);
    }
    wait_for_products<0>();
    hold(sums);
  }

  // Each tile's sums are scaled and added in fp32. The other warpgroup keeps the tensor cores busy meanwhile.
  __device__ void multiply_and_promote(Sums<B::kRows>& sums) {
    Sums<B::kRows> products{};
#pragma unroll 1
    while (tile_ < end_) {
      Weights weights;
      const ArrivedTile tile = next_tile();
      const Barrier in_use = start_tile(products, weights, false);
      wait_for_products<0>();
      hold(products);
      operand_->template promote<B::kRows>(tile, products, sums);
      hand_back(in_use);
    }
  }

  [[nodiscard]] __device__ ArrivedTile next_tile() const {
    const uint32_t stage = ring_.stage();
    return {stage + B::kCodes + own_fragment() * (B::kCodeBytes / kFragments), stage + B::kScales,
            stage + B::kScalesOfX, schedule_.is_due(tile_)};
  }

  // Issues the next tile's products. Returns the barrier with which its stage is to be handed back after them.
  __device__ Barrier start_tile(Sums<B::kRows>& sums, Weights& weights, bool accumulates) {
    const ArrivedTile tile = next_tile();
    ring_.wait_until_full();
    if constexpr (B::kIsGrouped) fence_async_proxy();
    operand_->decode(tile, weights);
    hold(weights);
    begin_products();
#pragma unroll
    for (int step = 0; step < kTileSteps; ++step) {
      multiply<typename B::Operand::Element, B::kRows>(sums, weights + first_pair(step, 0),
                                                       descriptor_of(ring_.stage(), step), accumulates || step > 0);
    }
    commit_products();

    const Barrier in_use = ring_.empty();
    if (tile.has_new_scales) schedule_.advance();
    ring_.advance();
    ++tile_;
    return in_use;
  }

  // A lane speaks for its warp, to each block whose copies go into this stage.
  __device__ void hand_back(Barrier empty) const {
    const int lane = static_cast<int>(threadIdx.x) % kWarpSize;
    __syncwarp();
    if (empty.address == kNoBarrier || lane >= (B::kCanShare ? arguments_->tiling.sharers : 1)) return;
    if constexpr (B::kCanShare) {
      empty.arrive_in_block(cluster_rank() ^ lane);
    } else {
      empty.arrive();
    }
  }

  const Arguments* arguments_;
  typename B::Operand* operand_;
  Ring ring_;
  ScaleSchedule schedule_;
  int tile_;
  int end_;
};

}  // namespace kernels::wgmma
