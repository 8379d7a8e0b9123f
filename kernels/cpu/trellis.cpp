// EXL3's packing and its product (docs/formats/exl3.md, sections 3 and 5).
#include <tuple>

#include "kernels/cpu/codebooks.hpp"
#include "kernels/cpu/codes.hpp"
#include "kernels/cpu/halves.hpp"

namespace kernels::cpu {
namespace {

constexpr int kRotatedValues = 128;

void pack_rings(const qc::Call& call) {
  const auto bits = static_cast<int>(call.integer("bits"));
  const auto* states = call.data<const uint16_t>("states");
  auto* words = call.data<uint32_t>("trellis");
  for_each_piece(call.integer("k") * call.integer("n"), kTrellisValues * kTrellisValues,
                 [&](int64_t begin, int64_t end) {
                   uint64_t waiting = 0;
                   int held = 0;
                   for (int64_t i = begin; i < end; ++i) {
                     waiting = waiting << bits | (states[i] & ((1U << bits) - 1));
                     held += bits;
                     if (held < kWordBits) continue;
                     held -= kWordBits;
                     words[i * bits / kWordBits] = static_cast<uint32_t>(waiting >> held);
                   }
                 });
}

void rotate_run(float* values) {
  constexpr float kNormaliser = 0.088388347648F;
#pragma GCC unroll 7
  for (int stride = 1; stride < kRotatedValues; stride *= 2) {
    for (float* low = values; low < values + kRotatedValues; low += 2 * stride) {
      for (int i = 0; i < stride; ++i)
        std::tie(low[i], low[stride + i]) = std::pair(low[i] + low[stride + i], low[i] - low[stride + i]);
    }
  }
  for (int i = 0; i < kRotatedValues; ++i) values[i] *= kNormaliser;
}

// A task takes one run of the outputs, and decodes blocks of weights into the cache for OpenBLAS.
class RingProduct {
 public:
  RingProduct(const qc::Call& call, Arena& workspace)
      : call_(&call),
        rows_(call.integer("m")),
        depth_(call.integer("padded_k")),
        bits_(static_cast<int>(call.integer("bits"))),
        rotated_(workspace.place<float>(rows_, depth_ + kVectorFloats)),
        sums_(workspace.place<float>(rows_ * call.integer("padded_n") / kRotatedValues, kRotatedValues)) {}

  void run() const {
    if (rows_ == 0) return;
    for_each_piece(rows_, rows_in_task(depth_), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) rotate_input(row);
    });
    const float* codebook = codebook_values(*call_);
    for_each_task(call_->integer("padded_n") / kRotatedValues, [&](int64_t run) {
      multiply(codebook, run);
      call_->text("dtype") == "f32" ? finish<float>(run) : finish<Half>(run);
    });
  }

 private:
  using Run = std::array<float, kRotatedValues>;

  static void round_to_halves(float* values) {
    std::array<Half, kRotatedValues> halves;
    narrow(values, kRotatedValues, halves.data());
    widen(halves.data(), kRotatedValues, values);
  }

  void rotate_input(int64_t row) const {
    const auto x = rows_of<const Half>(*call_, "x");
    const auto* suh = call_->data<const Half>("suh");
    std::fill_n(rotated_[row], depth_, 0.0F);
    widen(x[row], x.stride, rotated_[row]);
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

  // Two states span at most 24 bits, and so two words.
  void decode_ring(const float* codebook, const uint32_t* words, float* tile) const {
    const int count = bits_ * kTrellisValues / kWordBits;
    for (int t = 0; t < kTrellisValues; t += 2) {
      const int last_bit = (t + 2) * bits_ - 1;
      const int word = last_bit / kWordBits;
      const uint64_t window = (uint64_t{words[(word == 0 ? count : word) - 1]} << kWordBits | words[word]) >>
                              (kWordBits - 1 - last_bit % kWordBits);
      float* place = tile + (t / 8 % 4 * 2 + t / 2 % 2 * 8) * kRotatedValues + t / 32 + t / 4 % 2 * 8;
      place[0] = codebook[static_cast<uint16_t>(window >> bits_)];
      place[kRotatedValues] = codebook[static_cast<uint16_t>(window)];
    }
  }

  void multiply(const float* codebook, int64_t run) const {
    constexpr int kAcross = kRotatedValues / kTrellisSide;
    alignas(kVectorBytes) float block[kRotatedValues][kRotatedValues];
    const auto* trellis = call_->data<const uint32_t>("trellis");
    const int64_t across = call_->integer("padded_n") / kTrellisSide;
    for (int64_t first = 0; first < depth_; first += kRotatedValues) {
      for (int i = 0; i < kAcross * kAcross; ++i) {
        const int64_t tile = (first / kTrellisSide + i / kAcross) * across + run * kAcross + i % kAcross;
        decode_ring(codebook, trellis + tile * bits_ * kTrellisValues / kWordBits,
                    &block[i / kAcross * kTrellisSide][i % kAcross * kTrellisSide]);
      }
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
  int bits_;
  Rows<float> rotated_;
  Rows<float> sums_;  // [runs, rows, 128]
};

qc::Kernel ring_product_kernel() {
  qc::Kernel kernel = class_kernel<RingProduct>("exl3.matmul.cpu", "exl3.matmul");
  kernel.arithmetic = "input=rounded sums=exact output=once";
  return kernel;
}

const qc::Registration kRingPack(host_kernel("exl3.pack.cpu", "exl3.pack", pack_rings));
const qc::Registration kRingProduct(ring_product_kernel());

}  // namespace
}  // namespace kernels::cpu
