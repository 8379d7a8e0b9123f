// The same function on the simulator and on the host, where the CPU and NVIDIA's host code for fp16 and bf16 compute
// it.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cmath>
#include <cstring>
#include <random>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

using std::int16_t, std::int32_t, std::int64_t, std::uint16_t, std::uint32_t, std::uint64_t;

constexpr int kSamples = 1 << 16;
constexpr int kResults = 24;

struct Sample {
  uint64_t a, b, c;
};

struct Results {
  uint64_t values[kResults];
  int count;

  __host__ __device__ void add(uint64_t value) { values[count++] = value; }
  // All NaNs count as one.
  __host__ __device__ void add_real(double value) {
    uint64_t bits = 1;
    if (value == value) memcpy(&bits, &value, sizeof(bits));
    add(bits);
  }
};

template <class T>
__host__ __device__ T as(uint64_t bits) {
  T value;
  memcpy(static_cast<void*>(&value), &bits, sizeof(value));
  return value;
}

template <class Signed, class Unsigned>
struct Integers {
  __host__ __device__ static void run(Sample x, Results& out) {
    const auto a = static_cast<Unsigned>(x.a);
    const auto b = static_cast<Unsigned>(x.b);
    const auto p = static_cast<Signed>(x.a);
    const auto q = static_cast<Signed>(x.b);
    const auto shift = static_cast<int>(x.c % (8 * sizeof(a)));
    out.add(static_cast<Unsigned>(1U * a * b + static_cast<Unsigned>(x.c)));
    out.add(static_cast<Unsigned>(a - b));
    out.add(b == 0 ? 0 : a / b + a % b);
    out.add(q == 0 || q == -1 ? 0 : p / q ^ p % q);
    out.add(a / 7 + p / 10);
    out.add(static_cast<Unsigned>(1U * a << shift));
    out.add(a >> shift);
    out.add(p >> shift);
    out.add((a >> 3 & 0x1f) | (~b & 0xf00));
    out.add(p < q ? p : q);
    out.add(a > b ? a : b);
    out.add(static_cast<int64_t>(static_cast<int32_t>(p)) * static_cast<int32_t>(q));
    out.add(static_cast<signed char>(a));
    out.add_real(static_cast<float>(p));
    out.add_real(static_cast<float>(a));
    out.add_real(static_cast<double>(a));
  }
};

template <class Real>
struct Reals {
  __host__ __device__ static void run(Sample x, Results& out) {
    const auto a = as<Real>(x.a);
    const auto b = as<Real>(x.b);
    for (const Real value : {a + b, a - b, a * b, a / b, std::fma(a, b, as<Real>(x.c)), std::sqrt(a), std::abs(a),
                             std::copysign(a, b), std::rint(a), std::floor(a), std::ceil(a), std::trunc(a),
                             std::round(a), static_cast<Real>(static_cast<float>(a))}) {
      out.add_real(value);
    }
    out.add((a < b ? 1 : 0) | (a >= b ? 2 : 0) | (a == b ? 4 : 0) | (a != b ? 8 : 0));
    out.add(std::abs(a) < 2e9 ? static_cast<int32_t>(a) : 0);
    out.add(a >= 0 && a < 1e19 ? static_cast<uint64_t>(a) : 0);
  }
};

struct Halves {
  __host__ __device__ static void run(Sample x, Results& out) {
    const auto a = as<half>(x.a);
    const auto b = as<half>(x.b);
    const auto wide = as<float>(x.c);
    const half2 sums = __hadd2(as<half2>(x.a), as<half2>(x.b));
    for (const half value :
         {__hadd(a, b), __hsub(a, b), __hmul(a, b), __hmin(a, b), __hmax_nan(a, b), __hneg(a), __habs(a),
          __hadd_sat(a, b), __high2half(sums), __float2half_rn(wide), __float2half_rz(wide), __float2half_rd(wide),
          __float2half_ru(wide), __double2half(as<double>(x.a)), __int2half_rn(static_cast<int>(x.a) >> 14),
          __int2half_rd(static_cast<int>(x.a) >> 14)}) {
      out.add_real(__half2float(value));
    }
    out.add((__hlt(a, b) ? 1 : 0) | (__hgeu(a, b) ? 2 : 0) | (__hne(a, b) ? 4 : 0));
    out.add(__half2int_rz(a));
#ifdef __CUDA_ARCH__
    out.add_real(__half2float(__hfma(a, b, as<half>(x.c))));
#else
    // Exact in fp64, unless one term is too small to matter.
    out.add_real(__half2float(__double2half(double{__half2float(a)} * __half2float(b) + __half2float(as<half>(x.c)))));
#endif
  }
};

struct BrainFloats {
  __host__ __device__ static void run(Sample x, Results& out) {
    const auto a = as<nv_bfloat16>(x.a);
    const auto b = as<nv_bfloat16>(x.b);
    const auto wide = as<float>(x.c);
    const nv_bfloat162 products = __hmul2(as<nv_bfloat162>(x.a), as<nv_bfloat162>(x.b));
    for (const nv_bfloat16 value :
         {__hadd(a, b), __hsub(a, b), __hmul(a, b), __hmax(a, b), __high2bfloat16(products), __float2bfloat16_rn(wide),
          __float2bfloat16_rz(wide), __high2bfloat16(__floats2bfloat162_rn(0, wide))}) {
      out.add_real(__bfloat162float(value));
    }
  }
};

template <class Family>
__global__ void evaluate(const Sample* samples, Results* results) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  Results own{};
  Family::run(samples[i], own);
  results[i] = own;
}

// Random bits, with runs of zeros and ones that make ties, extremes and near neighbours common.
std::vector<Sample> make_samples() {
  std::mt19937_64 random(1);
  const auto draw = [&] {
    const uint64_t run = (~uint64_t{0} >> random() % 64) << random() % 32;
    const uint64_t bits = random();
    return std::array{bits, bits, bits | run, bits & ~run, run, ~run}[random() % 6];
  };
  std::vector<Sample> samples(kSamples);
  for (Sample& sample : samples) {
    sample = {draw(), draw(), draw()};
    if (random() % 4 == 0) sample.b = sample.a ^ (sample.b & 0x8000000080008007);
  }
  return samples;
}

template <class Family>
class Arithmetic : public Simulator {};
using Families = testing::Types<Integers<int16_t, uint16_t>, Integers<int32_t, uint32_t>, Integers<int64_t, uint64_t>,
                                Reals<float>, Reals<double>, Halves, BrainFloats>;
TYPED_TEST_SUITE(Arithmetic, Families);

TYPED_TEST(Arithmetic, EqualsTheHosts) {
  const std::vector<Sample> samples = make_samples();
  const DeviceArray<Results> on_device(kSamples, Results{});
  evaluate<TypeParam><<<kSamples / 256, 256>>>(DeviceArray<Sample>(samples).data(), on_device.data());
  const std::vector<Results> simulated = on_device.read();
  for (int i = 0; i < kSamples; ++i) {
    Results expected{};
    TypeParam::run(samples[i], expected);
    ASSERT_EQ(simulated[i].count, expected.count);
    for (int r = 0; r < expected.count; ++r) {
      ASSERT_EQ(simulated[i].values[r], expected.values[r])
          << "result " << r << std::hex << " of " << samples[i].a << ", " << samples[i].b << ", " << samples[i].c;
    }
  }
}

__global__ void fuse_halves(float a, float b, float c, float* out) { *out = __hfma(half(a), half(b), half(c)); }

// Each product lies midway between two halves, and the addend is too small for fp32 to keep.
TEST_F(Simulator, AHalfFmaRoundsOnce) {
  const DeviceArray<float> out(1);
  for (const auto& [addend, expected] : {std::pair{0x1p-24F, 2050.0F}, {-0x1p-24F, 2048.0F}}) {
    fuse_halves<<<1, 32>>>(683, 3, addend, out.data());
    EXPECT_EQ(out.read()[0], expected);
  }
}

__global__ void approximate(const float* in, float4* out) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = {exp2f(in[i]), __log2f(fabsf(in[i])), rsqrtf(fabsf(in[i])), __sinf(in[i])};
}

TEST_F(Simulator, ApproximateInstructionsAreWithinAPlaceOfTheTruth) {
  std::vector<float> inputs(4096);
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = (static_cast<float>(i) - 2047.3F) / 17;
  const DeviceArray<float4> out(inputs.size());
  approximate<<<16, 256>>>(DeviceArray<float>(inputs).data(), out.data());
  const std::vector<float4> results = out.read();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const double x = inputs[i];
    for (const auto& [result, truth] : {std::pair{results[i].x, std::exp2(x)},
                                        {results[i].y, std::log2(std::abs(x))},
                                        {results[i].z, 1 / std::sqrt(std::abs(x))},
                                        {results[i].w, std::sin(x)}}) {
      EXPECT_NEAR(result, truth, std::abs(truth) * 0x1p-23) << x;
    }
  }
}

}  // namespace
}  // namespace quantcheck::sim
