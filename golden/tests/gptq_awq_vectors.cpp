// golden/upstream/gptq-awq/README.md says what each tensor is, and how well it must match.
#include "golden/tests/vector_file.hpp"
#include "properties/judges/exact.hpp"
#include "reference/algorithm/half_rtn.hpp"
#include "reference/formats/bit_stream.hpp"

namespace quantcheck {
namespace {

constexpr double kAlgorithmTolerance = 1e-5;  // The README's.

class AffineVector {
 public:
  AffineVector(VectorFile& file, const Implementation& run)
      : file_(&file),
        run_(&run),
        rows_(file.integer("K")),
        columns_(file.integer("N")),
        group_size_(file.has_setting("group_size") ? file.integer("group_size") : kNoGroups),
        bits_(file.has_setting("bits") ? static_cast<int>(file.integer("bits")) : 0) {}

  void grid() {
    for (const std::string& name : file_->names_starting("b")) {
      if (!name.ends_with(".codes")) continue;
      const std::string prefix = name.substr(0, name.find('.') + 1);
      const TensorMap outputs =
          run("gptq.rtn", {{"bits", std::stoi(prefix.substr(1))}, {"symmetric", prefix.ends_with("_sym.") ? 1 : 0}},
              {{"weight", transposed(file_->take("W"))}});
      for (const auto& [theirs, ours] :
           {std::pair{"scale", "scales"}, {"zero", "zeros"}, {"codes", "codes"}, {"What", "quantized"}})
        file_->exact(prefix + theirs, transposed(outputs.at(ours)));
    }
  }

  void algorithm() {
    if (file_->has("X")) file_->close("H", hessian_from_activations(), kAlgorithmTolerance);
    const Tensor& hessian = file_->take("H");
    const Tensor perm = flag("desc_act") != 0
                            ? run("hessian.order", {{"revive_dead", 1}}, {{"hessian", hessian}}).at("perm")
                            : as_i32(identity_order(rows_));
    const Scalars damping{
        {"damping", std::stod(file_->text("percdamp"))}, {"min_damping", 0.0}, {"revive_dead", 1}, {"max_attempts", 1}};
    const TensorMap outputs =
        run("gptq.quantize",
            {{"symmetric", flag("sym")},
             {"static_groups", flag("static_groups")},
             {"block_size", file_->integer("blocksize")}},
            {{"weight", transposed(file_->take("W"))},
             {"perm", perm},
             {"factor", run("hessian.factor", damping, {{"hessian", hessian}, {"perm", perm}}).at("factor")},
             {"diagonal", as_f32(hessian_diagonal(to_matrix<float>(hessian), false))}});
    file_->exact("codes", transposed(outputs.at("codes")));
    file_->exact("zero", transposed(outputs.at("zeros")));
    file_->exact("g_idx", outputs.at("g_idx"));
    for (const auto& [theirs, ours] : {std::pair{"scale", "scales"}, {"What", "quantized"}}) {
      const bool summed = flag("static_groups") == 0 && group_size_ != kNoGroups;
      summed ? file_->close(theirs, transposed(outputs.at(ours)), kAlgorithmTolerance, true)
             : file_->exact(theirs, transposed(outputs.at(ours)));
    }
  }

  void checkpoint() {
    file_->exact("qweight", pack_gptq("v2").at("qweight"));
    file_->exact("qzeros_v2", pack_gptq("v2").at("qzeros"));
    file_->exact("w", dequantize_gptq(file_->take("qzeros_v2"), "v2"));
    if (file_->has("qzeros_v1")) {
      for (const char* writer : {"field", "smear"}) file_->exact("qzeros_v1", pack_gptq(writer).at("qzeros"));
      for (const char* reader : {"plain", "wrap"}) file_->exact("w", dequantize_gptq(file_->take("qzeros_v1"), reader));
    }
    for_each_writer([&](const std::string& writer) { return pack_gptq(writer).at("qzeros"); });
    for_each_reading([&](const Tensor& qzeros, const std::string& reader) { return dequantize_gptq(qzeros, reader); });
    if (!file_->has("qzeros_smear_to_v2")) return;
    const Codes read = read_zero_points(to_matrix<std::uint32_t>(file_->take("qzeros_v1_smear")), bits_,
                                        bits_ == 3 ? ZeroReader::kWrap : ZeroReader::kCarry);
    file_->exact("qzeros_smear_to_v2", as_i32(write_zero_points(read, bits_, ZeroWriter::kV2)));
  }

  void awq() {
    const TensorMap layer = run("awq.rtn", {}, {{"weight", transposed(file_->take("W"))}});
    for (const auto& [theirs, ours] : {std::pair{"q", "codes"}, {"z", "zeros"}, {"scales", "scales"}})
      file_->exact(theirs, layer.at(ours));
    file_->exact("w", run("awq.dequantize_gemm", {}, awq_gemm()).at("weight"));
    const Scalars padding{{"padded_groups", awq::padded_groups(rows_, group_size_)}};
    for (const std::string layout : {"gemv", "gemv_fast"}) {
      if (!file_->has(layout + ".qweight")) continue;
      const TensorMap packed = run("awq.pack_" + layout, padding, layer);
      for (const auto& [theirs, ours] :
           {std::pair{".qweight", "qweight"}, {".qzeros", "qzeros"}, {".scales", "packed_scales"}})
        file_->exact(layout + theirs, packed.at(ours));
      // GEMV-fast rounds its offsets, so upstream's `w` is not its result; its contract judges it.
      const TensorMap expanded = run("awq.dequantize_" + layout, padding, packed);
      if (layout == "gemv") file_->exact("w", expanded.at("weight"));
    }
  }

  void awq_to_exllama() {
    const TensorMap gemm = awq_gemm();
    file_->exact("w", run("awq.dequantize_gemm", {}, gemm).at("weight"));
    for_each_writer([&](const std::string& writer) {
      const TensorMap converted = run("awq.to_exllama", {{"zero_writer", writer}}, gemm);
      file_->exact("qweight", converted.at("exllama_qweight"));
      return converted.at("exllama_qzeros");
    });
    file_->exact("qweight_shuffled", run("exllama.shuffle", {}, {{"qweight", file_->take("qweight")}}).at("qweight"));
    for_each_reading([&](const Tensor& qzeros, const std::string& reader) {
      return dequantize_exllama("qweight", qzeros, reader, as_i32(identity_order(rows_)));
    });
  }

  void exllama() {
    for (const auto& [theirs, ours] : {std::pair{"qweight", "qweight"}, {"qzeros_v1", "qzeros"}})
      file_->exact(theirs, pack_gptq("field").at(ours));
    const TensorMap sorted = run("exllama.sort", {}, {{"qweight", file_->take("qweight")}, {"g_idx", g_idx()}});
    file_->exact("perm", sorted.at("perm"));
    file_->exact("qweight_sorted", sorted.at("sorted_qweight"));
    file_->exact("qweight_shuffled",
                 run("exllama.shuffle", {}, {{"qweight", sorted.at("sorted_qweight")}}).at("qweight"));
    file_->exact("w", dequantize_exllama("qweight_sorted", file_->take("qzeros_v1"), "plain", sorted.at("perm")));
    file_->exact("w", dequantize_gptq(file_->take("qzeros_v1"), "plain"));
  }

  // The original Marlin and gptq_marlin.
  void symmetric_marlin() {
    const Codes codes = to_matrix<int>(file_->take("q"));
    require_codes(codes, bits_, "q");
    const Tensor qweight = as_i32(pack_columns(codes, bits_));
    if (file_->has("qweight")) file_->exact("qweight", qweight);
    const Tensor perm = file_->has("perm") ? file_->take("perm") : as_i32(identity_order(rows_));
    const Indices order = to_vector<int>(perm);
    TensorMap inputs{{"qweight", qweight}, {"perm", perm}, {"scales", file_->take("scales")}};
    if (file_->has("bias")) inputs["bias"] = file_->take("bias");
    const TensorMap packed = run("marlin.repack", {{"has_bias", file_->has("bias") ? 1 : 0}}, inputs);
    if (file_->has("marlin.g_idx"))
      file_->exact("marlin.g_idx", as_i32(gather_rows<int>(to_matrix<int>(g_idx()).transpose(), order)));
    check_marlin(packed, order);
  }

  void awq_marlin() { check_marlin(run("marlin.repack_awq", {}, awq_gemm()), identity_order(rows_)); }

 private:
  [[nodiscard]] Index flag(const std::string& key) const { return file_->text(key) == "true" ? 1 : 0; }
  Tensor g_idx() { return file_->has("g_idx") ? file_->take("g_idx") : as_i32(consecutive_groups(rows_, group_size_)); }

  TensorMap run(const std::string& contract, Scalars scalars, TensorMap inputs) const {
    scalars.insert({{"k", rows_},
                    {"n", columns_},
                    {"bits", bits_},
                    {"group_size", group_size_},
                    {"groups", group_count(rows_, group_size_)}});
    return (*run_)(contract, {std::move(scalars), std::move(inputs)});
  }

  // As upstream keeps it: a running mean over the sequences, doubled.
  Tensor hessian_from_activations() {
    const Tensor& all = file_->take("X");
    const Index tokens = all.shape()[1];
    Tensor hessian({kF32, {rows_, rows_}});
    for (Index s = 0; s < all.shape()[0]; ++s) {
      const auto seen = static_cast<double>(s);
      hessian = run("hessian.accumulate", {{"tokens", tokens}, {"keep", seen / (seen + 1)}, {"weight", 2 / (seen + 1)}},
                    {{"activations", as_f16<Floats>(to_matrix<float>(all).middleRows(s * tokens, tokens))},
                     {"hessian", hessian}})
                    .at("hessian");
    }
    return hessian;
  }

  TensorMap pack_gptq(const std::string& writer) {
    return run("gptq.pack", {{"zero_writer", writer}}, {{"codes", file_->take("q")}, {"zeros", file_->take("z")}});
  }

  Tensor dequantize_gptq(const Tensor& qzeros, const std::string& reader) {
    return run("gptq.dequantize", {{"zero_reader", reader}, {"act_order", 1}},
               {{"qweight", file_->take("qweight")},
                {"qzeros", qzeros},
                {"scales", file_->take("scales")},
                {"g_idx", g_idx()}})
        .at("weight");
  }

  // Both versions must agree. Returns the rows in the original order.
  Tensor dequantize_exllama(const std::string& sorted, const Tensor& qzeros, const std::string& reader,
                            const Tensor& perm) {
    const auto expand = [&](int version, const std::string& qweight) {
      return run("exllama.dequantize",
                 {{"version", version}, {"zero_reader", reader}, {"group_size", rows_per_group(rows_, group_size_)}},
                 {{"qweight", file_->take(qweight)},
                  {"qzeros", qzeros},
                  {"scales", file_->take("scales")},
                  {"perm", perm}})
          .at("weight");
    };
    Tensor weight = expand(2, "qweight_shuffled");
    // v1 cannot read a short last group.
    if (rows_ % rows_per_group(rows_, group_size_) == 0)
      expect_same_bits("v1's w", as_f16(scatter_rows(to_matrix<float>(expand(1, sorted)), to_vector<int>(perm))),
                       weight);
    return weight;
  }

  // qzeros_v1_<writer>
  template <class Write>
  void for_each_writer(Write write) {
    const std::string prefix = "qzeros_v1_";
    for (const std::string& name : file_->names_starting(prefix)) file_->exact(name, write(name.substr(prefix.size())));
  }

  // w_<writer>_<reader>
  template <class Read>
  void for_each_reading(Read read) {
    for (const std::string& name : file_->names_starting("w_")) {
      const std::size_t split = name.find('_', 2);
      file_->exact(name, read(file_->take("qzeros_v1_" + name.substr(2, split - 2)), name.substr(split + 1)));
    }
  }

  TensorMap awq_gemm() {
    TensorMap packed = run("awq.pack_gemm", {}, {{"codes", file_->take("q")}, {"zeros", file_->take("z")}});
    for (const auto& [name, tensor] : packed) file_->exact("gemm." + name, tensor);
    packed["scales"] = file_->take("scales");
    return packed;
  }

  void check_marlin(const TensorMap& packed, const Indices& order) {
    for (const auto& [name, tensor] : packed) file_->exact("marlin." + name.substr(name.find('_') + 1), tensor);
    const Floats sorted = to_matrix<float>(
        run("marlin.dequantize", {{"has_zeros", packed.contains("marlin_qzeros") ? 1 : 0}}, packed).at("weight"));
    if (file_->has("w")) file_->exact("w", as_f16(scatter_rows(sorted, order)));
    if (file_->text("kind") == "marlin")
      file_->exact("q",
                   as_u8(marlin::quantize_rtn(sorted, to_matrix<float>(file_->take("scales")), group_size_).codes));
  }

  VectorFile* file_;
  const Implementation* run_;
  Index rows_;
  Index columns_;
  Index group_size_;
  int bits_;
};

}  // namespace

void check_gptq_awq_vector(VectorFile& file, const Implementation& run) {
  static const std::map<std::string, void (AffineVector::*)()> kinds{{"gptq_grid", &AffineVector::grid},
                                                                     {"gptq_algorithm", &AffineVector::algorithm},
                                                                     {"gptq_checkpoint", &AffineVector::checkpoint},
                                                                     {"awq", &AffineVector::awq},
                                                                     {"awq_to_exllama", &AffineVector::awq_to_exllama},
                                                                     {"exllama_act_order", &AffineVector::exllama},
                                                                     {"marlin", &AffineVector::symmetric_marlin},
                                                                     {"gptq_marlin", &AffineVector::symmetric_marlin},
                                                                     {"awq_marlin", &AffineVector::awq_marlin}};
  expect(kinds.contains(file.text("kind")), "the kind '{}' is unknown", file.text("kind"));
  AffineVector vector(file, run);
  (vector.*kinds.at(file.text("kind")))();
}

}  // namespace quantcheck
