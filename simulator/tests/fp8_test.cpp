// The 8-bit floats against the host code of CUDA's own header, and mma.sync on them against the PTX manual.
#include <cuda_fp8.h>
#include <fmt/format.h>

#include <array>
#include <bit>
#include <cmath>
#include <string>
#include <vector>

#include "simulator/instructions/byte_floats.hpp"
#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

template <class Format>
void expect_the_conversions_of_cuda(__nv_fp8_interpretation_t format) {
  for (std::uint32_t code = 0; code < 256; ++code) {
    const float wanted = __half2float(__nv_cvt_fp8_to_halfraw(code, format));
    ASSERT_EQ(Half::bits(Format::value(code)), Half::bits(wanted)) << code;
  }
  // Every tie is a bf16, so these are all of them, and their neighbours.
  for (std::uint32_t upper = 0; upper < 0x10000; ++upper) {
    for (const std::uint32_t lower : {0, 1, 0xffff}) {
      const auto x = std::bit_cast<float>((upper << 16) | lower);
      ASSERT_EQ(Format::bits(x), __nv_cvt_float_to_fp8(x, __NV_SATFINITE, format)) << x;
    }
  }
}

TEST(ByteFloats, ConvertAsCudasHeaderDoes) {
  expect_the_conversions_of_cuda<E4M3>(__NV_E4M3);
  expect_the_conversions_of_cuda<E5M2>(__NV_E5M2);
}

// D = A B + C, with A in e4m3 and B in e5m2.
class Fp8Mma : public Simulator {
 protected:
  static constexpr int kDeepest = 32;
  using Sums = std::array<std::array<float, 8>, 16>;

  Sums multiply(const char* card, int depth, bool half_sums, const char* target = "sm_89") {
    std::vector<Lane> lanes(32);
    for (int k = 0; k < depth; ++k) {
      const int member = k % 16 / 4;
      for (int m = 0; m < 16; ++m)
        lanes[m % 8 * 4 + member].a[k / 16 * 2 + m / 8] |= E4M3::bits(a[m][k]) << (k % 4 * 8);
      for (int n = 0; n < 8; ++n) lanes[n * 4 + member].b[k / 16] |= E5M2::bits(b[n][k]) << (k % 4 * 8);
    }
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 8; ++n) {
        sum_word(lanes, m, n, half_sums) |=
            half_sums ? Half::bits(c[m][n]) << (n % 2 * 16) : std::bit_cast<std::uint32_t>(c[m][n]);
      }
    }

    qc_sim_set_card(card, 0);
    const DeviceArray<Lane> on_device(lanes);
    const std::array<std::uint32_t, 3> grid{1, 1, 1};
    const std::array<std::uint32_t, 3> block{32, 1, 1};
    void* pointer = on_device.data();
    void* argument = static_cast<void*>(&pointer);
    qc_sim_launch_ptx(module_for(depth, half_sums, target).c_str(), "test", grid.data(), block.data(), 0, &argument);
    lanes = on_device.read();

    Sums d{};
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 8; ++n) {
        const std::uint32_t word = sum_word(lanes, m, n, half_sums);
        d[m][n] = half_sums ? Half::value(word >> (n % 2 * 16)) : std::bit_cast<float>(word);
      }
    }
    return d;
  }

  std::array<std::array<float, kDeepest>, 16> a{};
  std::array<std::array<float, kDeepest>, 8> b{};  // By columns.
  Sums c{};

 private:
  struct Lane {
    std::array<std::uint32_t, 4> a;
    std::array<std::uint32_t, 4> b;
    std::array<std::uint32_t, 4> sums;
  };

  static std::uint32_t& sum_word(std::vector<Lane>& lanes, int m, int n, bool half_sums) {
    return lanes[m % 8 * 4 + n / 2].sums[half_sums ? m / 8 : m / 8 * 2 + n % 2];
  }

  static std::string module_for(int depth, bool half_sums, const char* target) {
    return fmt::format(R"(.version 8.7
.target {0}
.address_size 64
.visible .entry test(.param .u64 lanes) {{
  .reg .b32 a<4>, b<2>, c<4>, lane;
  .reg .b64 at;
  mov.u32 lane, %tid.x;
  ld.param.u64 at, [lanes];
  mad.wide.u32 at, lane, 48, at;
  ld.v4.b32 {{a0, a1, a2, a3}}, [at];
  ld.v2.b32 {{b0, b1}}, [at + 16];
  ld.v4.b32 {{c0, c1, c2, c3}}, [at + 32];
  mma.sync.aligned.m16n8k{1}.row.col.{2}.e4m3.e5m2.{2} {3}, {4}, {3};
  st.v4.b32 [at + 32], {{c0, c1, c2, c3}};
  ret;
}})",
                       target, depth, half_sums ? "f16" : "f32", half_sums ? "{c0, c1}" : "{c0, c1, c2, c3}",
                       depth == kDeepest ? "{a0, a1, a2, a3}, {b0, b1}" : "{a0, a1}, {b0}");
  }
};

TEST_F(Fp8Mma, EveryFormIsLaidOutAsTheManualSays) {
  for (int k = 0; k < kDeepest; ++k) {
    for (int m = 0; m < 16; ++m) a[m][k] = (m * 5 + k * 3 + m * k) % 15 - 7;
    for (int n = 0; n < 8; ++n) b[n][k] = (k * 7 + n * 2 + k / 3 * n) % 13 - 6;
  }
  for (const int depth : {16, 32}) {
    Sums expected{};
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 8; ++n) {
        expected[m][n] = c[m][n] = 8 * m - n;
        for (int k = 0; k < depth; ++k) expected[m][n] += a[m][k] * b[n][k];
      }
    }
    for (const char* card : {"l4", "h100"}) {
      EXPECT_EQ(multiply(card, depth, false), expected) << card << " " << depth;
      EXPECT_EQ(multiply(card, depth, true), expected) << card << " " << depth;
    }
  }
}

TEST_F(Fp8Mma, AdaKeepsFourteenBitsAndHopperAllOfFp32) {
  a[0][0] = b[0][0] = 128;
  a[0][1] = 3;
  b[0][1] = 1;
  c[1][1] = 0x1p-120F + 0x1p-133F + 0x1p-134F;
  const Sums on_ada = multiply("l4", kDeepest, false);
  EXPECT_EQ(on_ada[0][0], 0x1p14F + 2);
  EXPECT_EQ(on_ada[1][1], 0x1p-120F + 0x1p-133F);
  const Sums on_hopper = multiply("h100", kDeepest, false);
  EXPECT_EQ(on_hopper[0][0], 0x1p14F + 3);
  EXPECT_EQ(on_hopper[1][1], c[1][1]);
}

TEST_F(Fp8Mma, InfinitiesAndNansPassThrough) {
  a[1][20] = NAN;
  a[2][0] = b[0][0] = 1;
  c[2][0] = -INFINITY;
  for (const char* card : {"l4", "h100"}) {
    const Sums d = multiply(card, kDeepest, false);
    EXPECT_EQ(d[0][0], 0);
    EXPECT_TRUE(std::isnan(d[1][5]));
    EXPECT_EQ(d[2][0], -INFINITY);
  }
}

TEST_F(Fp8Mma, AnA100RefusesIt) {
  multiply("a100", kDeepest, false);
  EXPECT_THAT(take_findings(), AllOf(StartsWith("unsupported"), HasSubstr("sm_89")));
  multiply("a100", kDeepest, false, "sm_80");
  EXPECT_THAT(take_findings(), AllOf(StartsWith("does_not_compile"), HasSubstr("sm_89")));
}

}  // namespace
}  // namespace quantcheck::sim
