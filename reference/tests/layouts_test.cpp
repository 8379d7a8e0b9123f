// Round trips and refusals. That the layouts are upstream's is shown by the vectors (golden/tests).
#include "reference/formats/exl2/layout.hpp"
#include "reference/formats/gptq/exllama.hpp"
#include "reference/formats/marlin/layout.hpp"
#include "reference/tests/support.hpp"

namespace quantcheck {
namespace {

ScaledMatrix random_layer(int bits, Index rows = 128, Index group_size = 32) {
  const Index groups = group_count(rows, group_size);
  return {bits, random_codes(rows, 64, bits), random_codes(groups, 64, bits),
          random_values(groups, 64).cwiseAbs().array() + 0.5F, consecutive_groups(rows, group_size)};
}

void expect_same_layer(const ScaledMatrix& actual, const ScaledMatrix& expected) {
  EXPECT_EQ(actual.codes, expected.codes);
  EXPECT_EQ(actual.zeros, expected.zeros);
  EXPECT_EQ(actual.scales, expected.scales);
  EXPECT_EQ(actual.g_idx, expected.g_idx);
}

TEST(Layouts, UnpackingUndoesPacking) {
  for (const int bits : {2, 3, 4, 8})
    expect_same_layer(gptq::unpack(gptq::pack(random_layer(bits), ZeroWriter::kV2), ZeroReader::kV2),
                      random_layer(bits));
  const ScaledMatrix layer = random_layer(4);
  expect_same_layer(awq::unpack_gemm(awq::pack_gemm(layer)), layer);
  expect_same_layer(awq::unpack_gemv(awq::pack_gemv(layer), 32), layer);
  expect_same_layer(awq::unpack_gemv_fast(awq::pack_gemv_fast(layer), 32), layer);
  expect_same_layer(marlin::unpack(marlin::pack_with_zeros(layer), 32), layer);
}

TEST(Layouts, ZeroPointZeroSurvivesOnlyMatchingConventions) {
  Codes zeros = Codes::Constant(1, 8, 5);
  zeros(0, 2) = 0;
  const auto through = [&](ZeroWriter writer, ZeroReader reader) {
    const Codes read = read_zero_points(write_zero_points(zeros, 4, writer), 4, reader);
    return Indices(read.data() + 1, read.data() + 5);
  };
  EXPECT_EQ(through(ZeroWriter::kField, ZeroReader::kWrap), (Indices{5, 0, 5, 5}));
  EXPECT_EQ(through(ZeroWriter::kBorrow, ZeroReader::kCarry), (Indices{5, 0, 5, 5}));
  EXPECT_EQ(through(ZeroWriter::kField, ZeroReader::kPlain), (Indices{5, 16, 5, 5}));
  EXPECT_EQ(through(ZeroWriter::kBorrow, ZeroReader::kWrap), (Indices{5, 0, 4, 5}));
  EXPECT_EQ(through(ZeroWriter::kSmear, ZeroReader::kWrap), (Indices{5, 0, 0, 0}));
  EXPECT_THAT([] { parse_zero_reader("v1"); }, Rejects("known are"));
}

exl2::Layer exl2_layer(const std::vector<Index>& bits, Index rows) {
  const exl2::Groups groups = exl2::lay_out_groups(bits, {32, 32}, {1, 1}, rows);
  return {groups, identity_order(rows), random_codes(rows, 44, 2), random_codes(2, 44, 4).array() + 1, {1, 2}};
}

TEST(Layouts, Exl2PadsItsColumnsAndAllowsAShortTwoBitGroup) {
  const exl2::Layer layer = exl2_layer({5, 2}, 48);
  const exl2::Layer read = exl2::unpack(exl2::pack(layer));
  EXPECT_EQ(read.groups, layer.groups);
  EXPECT_EQ(read.codes.leftCols(44), layer.codes);
  EXPECT_EQ(read.scale_codes.leftCols(44), layer.scale_codes);
  EXPECT_TRUE(exl2::dequantize(read).rightCols(20).isZero(0));
}

TEST(Layouts, WhatCouldNotBeReadBackIsRefused) {
  EXPECT_THAT([] { exl2::pack(exl2_layer({2, 4}, 64)); }, Rejects("descending order"));
  EXPECT_THAT([] { exl2::pack(exl2_layer({8, 4}, 40)); }, Rejects("not a multiple of 32"));
  EXPECT_THAT([] { exl2::pack(exl2_layer({4, 3}, 40)); }, Rejects("whole 32-bit words"));
  exl2::Layer wide_scales = exl2_layer({4, 4}, 64);
  wide_scales.scale_bits = 6;
  EXPECT_THAT([&] { exl2::pack(wide_scales); }, Rejects("scale codes of 4 bits"));
  EXPECT_THAT([] { exllama::load(gptq::pack(random_layer(4, 192, 96), ZeroWriter::kField), exllama::Version::kV2); },
              Rejects("would misread"));
  EXPECT_THAT([] { marlin::pack_symmetric(random_layer(4), identity_order(128)); }, Rejects("no zero points"));
  EXPECT_THAT([] { awq::pack_gemm(random_layer(4, 96, 64)); }, Rejects("unequal"));
  ScaledMatrix overflowing = random_layer(4);
  overflowing.codes(3, 4) = 16;
  EXPECT_THAT([&] { gptq::pack(overflowing, ZeroWriter::kV2); }, Rejects("16"));
}

}  // namespace
}  // namespace quantcheck
