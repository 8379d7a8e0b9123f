// golden/upstream/exl3/README.md says what each tensor is, and how well it must match. Each limit here is ten times
// the difference that it reports.
#include "device/runner/testing.hpp"
#include "golden/tests/vector_file.hpp"
#include "reference/algorithm/exl3_quantize.hpp"
#include "reference/formats/exl3/format.hpp"

namespace quantcheck {
namespace {

using exl3::kTileSide;
using exl3::kTileValues;

constexpr std::array kCodebooks{"3inst", "mcg", "mul1"};

// The parameter is the file, and what computes: "references", "cuda" or "cpu".
class Exl3 : public testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    const std::filesystem::path path = vectors_root() / "exl3" / (std::get<0>(GetParam()) + ".safetensors");
    if (!std::filesystem::exists(path.parent_path())) GTEST_SKIP() << vectors_root() << " has no exl3/";
    const SafetensorsFile stored(path);
    file = VectorFile(stored.metadata(), stored.read_all());
  }

  static bool is(const char* implementation) { return std::get<1>(GetParam()) == implementation; }
  static bool is_simulated() { return is("cuda") && builtin_runner().device() == DeviceKind::kSim; }

  // The references stand in where there is no such kernel.
  static Tensor run(const std::string& name, const Scalars& scalars, const TensorMap& inputs) {
    const Contract& contract = find_contract(name);
    for (const auto& subject : builtin_runner().subjects()) {
      if (is("references") || subject->info().contract != name || subject->info().on_host != is("cpu")) continue;
      const Outcome outcome = subject->run(contract.make_job({scalars, inputs}, 1));
      expect(outcome.findings.empty(), "{}", describe(outcome.findings));
      return outcome.runs.at(0).begin()->second;
    }
    return contract.reference({scalars, inputs}).begin()->second;
  }

  static Codes encode(const Floats& tiles, int bits, const std::string& codebook) {
    const Scalars scalars{{"tiles", tiles.rows()}, {"k", kTileValues}, {"bits", bits}, {"codebook", codebook}};
    return to_matrix<int>(run("exl3.encode", scalars, {{"values", as_f32(tiles)}}));
  }
  static Tensor pack(const Tensor& states, int bits) {
    return run("exl3.pack",
               {{"k", states.shape()[0] * kTileSide}, {"n", states.shape()[1] * kTileSide}, {"bits", bits}},
               {{"states", states}});
  }
  static Floats reconstruct(const Tensor& trellis, const std::string& codebook) {
    const Shape& shape = trellis.shape();
    return to_matrix<float>(run("exl3.reconstruct",
                                {{"k", shape[0] * kTileSide},
                                 {"n", shape[1] * kTileSide},
                                 {"bits", shape[2] / kTileSide},
                                 {"codebook", codebook}},
                                {{"trellis", trellis}}));
  }
  // A tile takes the simulator seconds, so it gets all only if QUANTCHECK_ALL_TILES is set.
  static bool takes_few_tiles() { return is_simulated() && std::getenv("QUANTCHECK_ALL_TILES") == nullptr; }

  Floats floats(const std::string& name) { return to_matrix<float>(file.take(name)); }
  double number(const std::string& key) const { return std::stod(file.text(key)); }
  void expect_close(const std::string& name, const Floats& found, double limit) {
    const Doubles wanted = to_matrix<double>(file.take(name));
    ASSERT_EQ(found.size(), wanted.size()) << name;
    EXPECT_LE((found.cast<double>() - wanted).norm(), limit * wanted.norm()) << name;
  }

  // At 8 bits, two new bytes make any state.
  void check_codebooks() {
    const Codes bytes = tabulate<int>(2 * exl3::kStates / kTileValues, kTileValues, [](Index tile, Index t) {
      return (tile * kTileValues + t) / 2 >> (t % 2 == 0 ? 8 : 0);
    });
    const Tensor trellis = pack(as_i16(bytes).reshaped({1, bytes.rows(), kTileValues}), 8);
    for (const char* codebook : kCodebooks) {
      const Floats tiles = exl3::to_tiles(reconstruct(trellis, codebook));
      file.exact(codebook,
                 as_f16(tabulate<float>(1, exl3::kStates, [&](Index, Index state) { return tiles(2 * state + 1); })));
    }
  }

  void check_packing() {
    file.exact("tile_order", as_i32(exl3::to_tiles(tabulate<float>(kTileSide, kTileSide, [](Index row, Index column) {
                 return kTileSide * row + column;
               }))));
    for (int bits = 1; bits <= exl3::kMostBits; ++bits) {
      const std::string prefix = fmt::format("K{}.", bits);
      const Tensor trellis = file.take(prefix + "trellis");
      file.exact(prefix + "trellis", pack(file.take(prefix + "states"), bits));
      file.exact(prefix + "states", as_i16(exl3::unpack(to_matrix<int>(trellis))));
      for (const char* codebook : kCodebooks)
        file.exact(prefix + codebook + ".decoded", as_f16(reconstruct(trellis, codebook)));
    }
  }

  void check_layer() {
    const std::string& codebook = file.text("codebook");
    TensorMap stored;
    for (const char* name : {"trellis", "suh", "svh", "su", "sv", "bias"}) {
      if (file.has(name)) stored[name] = file.take(name);
    }
    if (codebook != "3inst") file.exact(codebook, as_i32(std::vector{multiplier_of(exl3::parse_codebook(codebook))}));
    if (!file.has("weight")) return;
    const exl3::Layer layer{reconstruct(stored["trellis"], codebook), exl3_input_scales(stored),
                            exl3_output_scales(stored)};
    expect_close("weight", dequantize(layer), 4e-4);
    if (file.has("weight_fused")) expect_close("weight_fused", dequantize(layer), 1e-2);

    const Index k = file.integer("k");
    const Index n = file.integer("n");
    const Tensor x = file.take("x");
    TensorMap inputs{{"x", x},
                     {"trellis", stored["trellis"]},
                     {"suh", as_f16(layer.input_scales).reshaped({k})},
                     {"svh", as_f16(layer.output_scales).reshaped({n})}};
    if (file.has("bias")) inputs["bias"] = stored["bias"];
    file.exact("x_rot", run("exl3.hadamard", {{"m", x.shape()[0]}, {"k", k}}, {{"x", x}, {"scales", inputs["suh"]}}));
    for (const auto& [dtype, limit] : {std::pair<std::string, double>("f16", 9e-4), {"f32", 3e-6}}) {
      const Scalars scalars{{"m", x.shape()[0]},
                            {"k", k},
                            {"n", n},
                            {"padded_k", k},
                            {"padded_n", n},
                            {"bits", file.integer("K")},
                            {"codebook", codebook},
                            {"has_bias", file.has("bias") ? 1 : 0},
                            {"dtype", dtype}};
      expect_close("y_" + dtype, to_matrix<float>(run("exl3.matmul", scalars, inputs)), limit);
    }
  }

  // The CPU's encoder has fp32 costs, so it is held to upstream's error and not to its bits.
  static void expect_same_encoding(const Floats& tiles, const Codes& wanted, int bits, const std::string& codebook) {
    const Index count = takes_few_tiles() ? 1 : tiles.rows();
    const Codes found = encode(tiles.topRows(count), bits, codebook);
    const auto error = [&](const Codes& states) {
      return (exl3::decode(states, exl3::parse_codebook(codebook)) - tiles).squaredNorm();
    };
    EXPECT_TRUE(is("cpu") ? error(found) <= 1.03 * error(wanted)
                          : as_i16(found) == as_i16<Codes>(wanted.topRows(count)))
        << bits << " bits, " << codebook;
  }

  void check_viterbi() {
    for (int bits = 1; bits <= exl3::kMostBits; ++bits) {
      for (const std::string codebook : kCodebooks) {
        const std::string prefix = fmt::format("K{}.{}.", bits, codebook);
        const Codes states = to_matrix<int>(file.take(prefix + "states"));
        expect_close(prefix + "mse",
                     (exl3::decode(states, exl3::parse_codebook(codebook)) - floats("input"))
                         .cwiseAbs2()
                         .rowwise()
                         .mean()
                         .transpose(),
                     1e-6);
        const std::string edge = "edge." + prefix + "states";
        if (!takes_few_tiles() || (file.has(edge) && bits % 2 == 0))
          expect_same_encoding(floats("input"), states, bits, codebook);
        if (file.has(edge) && (!takes_few_tiles() || bits == 3))
          expect_same_encoding(floats("edge.input"), to_matrix<int>(file.take(edge)), bits, codebook);
      }
    }
  }

  exl3::FinalHessian finalise(const char* rows, const char* signs) {
    if (!file.has(rows)) return exl3::finalise({}, floats(signs));
    const Floats x = floats(rows) * static_cast<float>(number("x_scale"));
    return exl3::finalise(x.transpose() * x / static_cast<float>(x.rows()), floats(signs));
  }

  void check_hessian() {
    const exl3::FinalHessian final = finalise("final.X", "final.signs");
    expect_close("final.diag", final.diagonal, 3e-7);
    expect_close("final.H", final.rotated, 3e-6);
    expect_close("final.L", final.feedback, 8e-5);
    for (const std::string name : {"ldl", "retry"}) {
      exl3::FinalHessian given{.rotated = floats(name + ".H_in")};
      factor_in_blocks(given);
      EXPECT_EQ(given.retries, name == "ldl" ? 0 : file.integer("retries"));
      expect_close(name + ".L", given.feedback + Floats::Identity(given.feedback.rows(), given.feedback.cols()), 2e-6);
      if (name == "retry") expect_close("retry.H_out", given.rotated, 2e-6);
    }
  }

  // Given upstream's global scale and trellis.
  void check_quantiser_steps(const exl3::Layer& unscaled, const exl3::FinalHessian& hessian,
                             const exl3::Encoder& encoder) {
    const exl3::Layer layer = with_global_scale(unscaled, number("g_scale"));
    expect_close("W_reg_top", layer.inner.topRows(kTileSide), 3e-6);
    file.exact("suh", as_f16(layer.input_scales));
    file.exact("svh", as_f16(layer.output_scales));
    const Codes states = exl3::unpack(to_matrix<int>(file.take("trellis")));
    EXPECT_NEAR(
        proxy_error(layer.inner, exl3::from_tiles(decode(states, encoder.codebook), layer.inner.cols()), hessian) /
            number("proxy_error"),
        1, 1e-5);
    if (!file.has("targets")) return;
    Floats targets(states.rows(), kTileValues);
    Index end = states.rows();
    const auto replay = [&](const Floats& band) -> Codes {
      targets.middleRows(end -= band.rows(), band.rows()) = band.unaryExpr(&round_to_half);
      return states.middleRows(end, band.rows());
    };
    encode_with_feedback(layer.inner, hessian, {encoder.codebook, replay});
    expect_close("targets", targets, 3e-4);
    expect_same_encoding(floats("targets"), states, static_cast<int>(file.integer("K")), file.text("codebook"));
  }

  void check_quantiser() {
    check_layer();
    const exl3::FinalHessian hessian = finalise("X", "signs_in");
    const auto [unscaled, scaled_outputs] =
        regularise(floats("W"), hessian, floats("signs_out"), exl3::parse_output_scales(file.text("out_scales")));
    EXPECT_EQ(scaled_outputs, file.text("out_scales_applied") == "True");
    const exl3::Encoder encoder{exl3::parse_codebook(file.text("codebook")), [&](const Floats& tiles) {
                                  return encode(tiles, static_cast<int>(file.integer("K")), file.text("codebook"));
                                }};
    check_quantiser_steps(unscaled, hessian, encoder);
    // A whole run has hundreds of tiles.
    if (is_simulated()) return;

    // A last bit changes some paths, and then the errors agree as those of two samples do.
    constexpr double kOtherPaths = 0.03;
    const exl3::ScaleSearch search = search_scale(unscaled.inner, encoder);
    for (const auto& [name, values] :
         {std::pair<std::string, std::vector<double>>("scale", search.scales), {"mse", search.errors}}) {
      const Floats all = to_matrix<float>(as_f32(values));
      expect_close("search.coarse_" + name, all.leftCols(10), name == "scale" ? 1e-6 : kOtherPaths);
      expect_close("search.fine_" + name, all.rightCols(5), name == "scale" ? 1e-6 : kOtherPaths);
    }
    EXPECT_NEAR(search.best / number("g_scale"), 1, kOtherPaths);
    exl3::Layer layer = with_global_scale(unscaled, search.best);
    const Floats inner = std::exchange(
        layer.inner, exl3::from_tiles(decode(encode_with_feedback(layer.inner, hessian, encoder), encoder.codebook),
                                      layer.inner.cols()));
    EXPECT_NEAR(proxy_error(inner, layer.inner, hessian) / number("proxy_error"), 1, kOtherPaths);
    EXPECT_NEAR((dequantize(layer) - floats("W")).squaredNorm() / floats("W").squaredNorm() / number("weight_nmse"), 1,
                kOtherPaths);
  }

  VectorFile file{{}, {}};
};

INSTANTIATE_TEST_SUITE_P(Vectors, Exl3,
                         testing::Combine(testing::Values("codebooks", "packing", "layer_K2_3inst", "layer_K3_mcg",
                                                          "layer_K5_3inst", "layer_K8_mul1", "viterbi",
                                                          "quantise_K4_mul1", "quantise_nohessian_K2_mcg"),
                                          testing::Values("references", "cuda", "cpu")),
                         [](const auto& test) { return std::get<0>(test.param) + "_" + std::get<1>(test.param); });
// No kernel has a part in it.
INSTANTIATE_TEST_SUITE_P(HostVectors, Exl3, testing::Values(std::tuple("hessian", "references")),
                         [](const auto&) { return "hessian"; });

TEST_P(Exl3, Matches) {
  const std::string& name = std::get<0>(GetParam());
  if (name == "codebooks") check_codebooks();
  if (name == "packing") check_packing();
  if (name.starts_with("layer")) check_layer();
  if (name == "viterbi") check_viterbi();
  if (name == "hessian") check_hessian();
  if (name.starts_with("quantise")) check_quantiser();
  if (!is_simulated()) file.expect_all_taken();
}

TEST(Vectors, Exl3AllocatesBitsAsUpstream) {
  if (!std::filesystem::exists(vectors_root() / "exl3")) GTEST_SKIP() << vectors_root() << " has no exl3/";
  const nlohmann::ordered_json table = read_json(vectors_root() / "exl3/allocation.json");
  std::vector<exl3::BudgetedTensor> tensors;
  for (const auto& row : table.at("tensors")) tensors.push_back({row.at(1), row.at(2), row.at(3), row.at(4)});
  for (const auto& entry : table.at("cases"))
    EXPECT_EQ(exl3::allocate_bits(tensors, entry.at("bits"), entry.at("hq")), entry.at("K").get<std::vector<int>>())
        << entry.at("bits");
}

}  // namespace
}  // namespace quantcheck
