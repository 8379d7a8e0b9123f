// EXL3's packing and its product (docs/formats/exl3.md, sections 3 and 5).
#include <tuple>

#include "kernels/cpu/trellis_blocks.hpp"

namespace kernels::cpu {
namespace {

void pack_rings(const qc::Call& call) {
  const auto bits = static_cast<int>(call.integer("bits"));
  const auto* states = call.data<const uint16_t>("states");
  auto* words = call.data<uint32_t>("trellis");
  for_each_piece(call.integer("k") * call.integer("n"), kTrellisValues * kTrellisValues,
                 [&](int64_t begin, int64_t end) {
                   uint64_t waiting = 0;
                   int held = 0;
                   for (int64_t i = begin; i < end; ++i) {
                     waiting = (waiting << bits) | (states[i] & ((1U << bits) - 1));
                     held += bits;
                     if (held < kWordBits) continue;
                     held -= kWordBits;
                     words[i * bits / kWordBits] = static_cast<uint32_t>(waiting >> held);
                   }
                 });
}

void rotate_run(float* values) {
#pragma GCC unroll 7
  for (int stride = 1; stride < kRotatedValues; stride *= 2) {
    for (float* low = values; low < values + kRotatedValues; low += 2 * stride) {
      for (int i = 0; i < stride; ++i)
        std::tie(low[i], low[stride + i]) = std::pair(low[i] + low[stride + i], low[i] - low[stride + i]);
    }
  }
  for (int i = 0; i < kRotatedValues; ++i) values[i] *= kRotationScale;
}

// A task takes one run of the outputs, and decodes blocks of weights into the cache for OpenBLAS.
class RingProduct {
 public:
  RingProduct(const qc::Call& call, Arena& workspace)
      : call_(&call),
        rows_(call.integer("m")),
        depth_(call.integer("padded_k")),
        rotated_(workspace.place<float>(rows_, depth_ + kVectorFloats)),
        sums_(workspace.place<float>(rows_ * call.integer("padded_n") / kRotatedValues, kRotatedValues)) {}

  void run() const {
    if (rows_ == 0) return;
    for_each_piece(rows_, rows_in_task(depth_), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) rotate_input(row);
    });
    const TrellisDecoder decoder(*call_, call_->integer("padded_n"));
    for_each_task(call_->integer("padded_n") / kRotatedValues, [&](int64_t run) {
      multiply(decoder, run);
      if (call_->text("dtype") == "f32") {
        finish<float>(run);
      } else if (is_bfloat()) {
        finish<BFloat>(run);
      } else {
        finish<Half>(run);
      }
    });
  }

 private:
  using Run = std::array<float, kRotatedValues>;

  [[nodiscard]] bool is_bfloat() const { return call_->text("dtype") == "bf16"; }

  void rotate_input(int64_t row) const {
    const auto* suh = call_->data<const Half>("suh");
    std::fill_n(rotated_[row], depth_, 0.0F);
    if (is_bfloat()) {
      widen(rows_of<const BFloat>(*call_, "x")[row], call_->integer("k"), rotated_[row]);
    } else {
      widen(rows_of<const Half>(*call_, "x")[row], call_->integer("k"), rotated_[row]);
    }
    for (int64_t first = 0; first < depth_; first += kRotatedValues) {
      Run scales;
      widen(suh + first, kRotatedValues, scales.data());
      float* values = rotated_[row] + first;
      for (int i = 0; i < kRotatedValues; ++i) values[i] *= scales[i];
      round_to_halves(values);
      rotate_run(values);
      round_to_halves(values);
    }
  }

  void multiply(const TrellisDecoder& decoder, int64_t run) const {
    alignas(kVectorBytes) TrellisBlock block;
    for (int64_t first = 0; first < depth_; first += kRotatedValues) {
      decoder.decode(first, run * kRotatedValues, block);
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows_, kRotatedValues, kRotatedValues, 1,
                  rotated_[0] + first, rotated_.stride, block[0], kRotatedValues, first == 0 ? 0 : 1,
                  sums_[run * rows_], kRotatedValues);
    }
  }

  template <class T>
  void finish(int64_t run) const {
    const auto y = rows_of<T>(*call_, "y");
    const int64_t first = run * kRotatedValues;
    const int64_t count = std::min<int64_t>(kRotatedValues, y.stride - first);
    Run scales;
    Run bias{};
    widen(call_->data<const Half>("svh") + first, kRotatedValues, scales.data());
    if (call_->has_tensor("bias")) widen(call_->data<const Half>("bias") + first, count, bias.data());
    for (int64_t row = 0; row < rows_; ++row) {
      float* values = sums_[run * rows_ + row];
      rotate_run(values);
      for (int i = 0; i < kRotatedValues; ++i) values[i] = values[i] * scales[i] + bias[i];
      narrow(values, count, y[row] + first);
    }
  }

  const qc::Call* call_;
  int64_t rows_;
  int64_t depth_;
  Rows<float> rotated_;
  Rows<float> sums_;  // [runs, rows, 128]
};

qc::Kernel ring_product_kernel() {
  qc::Kernel kernel = class_kernel<RingProduct>("exl3.matmul.cpu", "exl3.matmul", "dtype=f16,bf16,f32 strided<=2");
  kernel.arithmetic = "input=rounded sums=exact output=once";
  return kernel;
}

const qc::Registration kRingPack(host_kernel("exl3.pack.cpu", "exl3.pack", pack_rings));
const qc::Registration kRingProduct(ring_product_kernel());

}  // namespace
}  // namespace kernels::cpu
