// What every format in the registry must do, and the scaled matrix that they all decode to.
#include "reference/formats/registry.hpp"
#include "reference/tests/support.hpp"

namespace quantcheck {
namespace {

TEST(Element, HasTheValuesOfTheOcpFormats) {
  const Element e4m3(Element::Kind::kE4M3);
  EXPECT_EQ(e4m3.value(0x01), 0x1p-9);
  EXPECT_EQ(e4m3.value(0x08), 0x1p-6);
  EXPECT_EQ(e4m3.value(0x38), 1);
  EXPECT_EQ(e4m3.value(0xfe), -448);
  EXPECT_TRUE(std::isnan(e4m3.value(0x7f)) && std::isnan(e4m3.value(0xff)));

  const Element e5m2(Element::Kind::kE5M2);
  EXPECT_EQ(e5m2.value(0x01), 0x1p-16);
  EXPECT_EQ(e5m2.value(0x7b), 57344);
  EXPECT_EQ(e5m2.value(0xfc), -HUGE_VAL);

  const Element e2m1(Element::Kind::kE2M1);
  int code = 0;
  for (const double value : {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0}) {
    EXPECT_EQ(e2m1.value(code), value);
    EXPECT_EQ(e2m1.value(8 + code++), -value);
  }
  EXPECT_TRUE(std::isnan(e2m1.value(16)));
}

TEST(ScaledMatrix, HasBlocksInBothAxes) {
  const ScaledMatrix matrix{.codes = Codes{{1, 2, 3}, {4, 5, 6}},
                            .zeros = Codes{{0, 1}, {2, 3}},
                            .scales = Floats{{1, 2}, {4, 8}},
                            .g_idx = {1, 0},
                            .block_columns = 2,
                            .offsets = Floats{{0, 0}, {0, 100}},
                            .global_scale = 0.5};
  EXPECT_EQ(dequantize(matrix), (Floats{{-2, 0, 50}, {2, 2.5, 5}}));
  EXPECT_EQ(dequantize(select_columns(matrix, {2, 1})), (Floats{{50, 0}, {5, 2.5}}));
  ScaledMatrix per_column = matrix;
  per_column.block_columns = 1;
  EXPECT_THAT([&] { dequantize(per_column); }, Rejects("scales"));
}

class Format : public testing::TestWithParam<const WeightFormat*> {};
INSTANTIATE_TEST_SUITE_P(Registry, Format, testing::ValuesIn(weight_formats()), [](const auto& test) {
  std::string name = test.param->name;
  std::ranges::replace(name, '-', '_');
  return name;
});

// EXL3's search is too slow for this, and any states make a layer.
TensorMap some_layer(const WeightFormat& format, const Floats& weights) {
  if (&format != &exl3_format()) return format.quantize(weights, {}, {});
  const Codes states = random_codes(weights.size() / exl3::kTileValues, exl3::kTileValues, exl3::kStateBits);
  return format.pack({{"states", as_i32(states)},
                      {"suh", as_f16(random_values(1, weights.rows()))},
                      {"svh", as_f16(random_values(1, weights.cols()))}},
                     {.bits = {3}});
}

TEST_P(Format, DescribesAndRecognisesWhatItWrites) {
  const WeightFormat& format = *GetParam();
  const Floats weights = random_values(256, 128);
  const TensorMap stored = some_layer(format, weights);
  TensorSpecs specs;
  for (const auto& [name, tensor] : stored) specs[name] = tensor.spec();

  const FoundLayer found{&specs, &format};
  ASSERT_NE(format.claim(found), Claim::kNone);
  StoredLayer layer = format.outline(found);
  const std::vector<Reading> readings = format.readings(found);
  const bool fits = std::ranges::any_of(readings, [&](const Reading& reading) {
    layer.bits = reading.bits;
    layer.k = *reading.k.rbegin();
    layer.n = *reading.n.rbegin();
    layer.groups = *reading.groups.rbegin();
    return layer.holds(weights.rows(), weights.cols()) && layer.tensors() == specs;
  });
  ASSERT_TRUE(fits);
  layer.group_size = layer.k / layer.groups;
  layer.reader = format.zero_reader({}, layer.bits);

  LayerOptions options;
  if (layer.bits != 0) options.bits = {layer.bits};
  EXPECT_TRUE(format.pack(format.unpack(layer, stored).tensors, options) == stored);
  // Four bits in even steps leave less than a tenth of uniform weights. e2m1's steps of 1/2, 1 and 2 each cover a third
  // of its range, and leave sqrt((1/4 + 1 + 4) / 3 / 12) of a root mean square of 6 / sqrt(3).
  const double most = &format == &mxfp4_format() || &format == &nvfp4_format() ? 0.11 : 0.1;
  if (&format != &exl3_format()) {
    EXPECT_LT((dequantize(layer, stored) - weights).norm(), most * weights.norm());
  }
}

}  // namespace
}  // namespace quantcheck
