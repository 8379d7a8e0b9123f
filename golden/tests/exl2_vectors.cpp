// golden/upstream/exl2/README.md says what each tensor is, and how well it must match.
#include <nlohmann/json.hpp>

#include "golden/tests/vector_file.hpp"
#include "properties/contracts/exl2.hpp"
#include "properties/judges/exact.hpp"
#include "reference/algorithm/exl2_quantize.hpp"

namespace quantcheck {
namespace {

// For the tensors that the README marks "rounding": about ten times the largest differences that it reports.
constexpr double kSumTolerance = 2e-5;
constexpr double kGridTolerance = 1e-4;

class Exl2Vector {
 public:
  Exl2Vector(VectorFile& file, const Implementation& run)
      : file_(&file), run_(&run), rows_(file.integer("rows")), weight_(transposed(file.take("weight"), kF32)) {}

  void check() {
    const std::string& outcome = file_->text("outcome");
    if (outcome == "error_not_invertible") return check_failure_to_invert();
    const Tensor hessian = make_hessian();
    perm_ = make_order(hessian);
    read_layout();
    if (file_->text("method") == "gptq") make_factor(hessian);
    const TensorMap quantized = quantize();
    const Problem packing{stored_scalars(),
                          {{"codes", quantized.at("codes")},
                           {"scale_codes", quantized.at("scale_codes")},
                           {"scale_max", quantized.at("scale_max")},
                           {"perm", perm_}}};
    if (outcome == "ok") {
      check_stored(packing);
    } else {
      check_refusal(packing, outcome);
    }
  }

 private:
  template <class T>
  std::vector<T> setting(const std::string& key) const {
    return nlohmann::json::parse(file_->text(key)).get<std::vector<T>>();
  }

  // Later steps start from upstream's Hessian where the file has it.
  Tensor make_hessian() {
    if (!file_->has("activations")) return file_->take("hessian");
    const Tensor& all = file_->take("activations");
    const Index batches = all.shape()[0];
    const Index tokens = all.shape()[1];
    Tensor hessian({kF32, {rows_, rows_}});
    for (Index b = 0; b < batches; ++b) {
      const Scalars scalars{
          {"k", rows_}, {"tokens", tokens}, {"keep", 1.0}, {"weight", 1.0 / static_cast<double>(batches)}};
      hessian = (*run_)("hessian.accumulate",
                        {scalars,
                         {{"activations", as_f16<Floats>(to_matrix<float>(all).middleRows(b * tokens, tokens))},
                          {"hessian", hessian}}})
                    .at("hessian");
    }
    if (file_->has("hessian_diag"))
      file_->close("hessian_diag", as_f32(hessian_diagonal(to_matrix<float>(hessian), false)), kSumTolerance, true);
    if (!file_->has("hessian")) return hessian;
    file_->close("hessian", hessian, kSumTolerance);
    return file_->take("hessian");
  }

  // Where keys tie, upstream's order is arbitrary: it must sort them alike, and is then taken as an input.
  Tensor make_order(const Tensor& hessian) {
    const Indices ours = to_vector<int>(
        (*run_)("hessian.order", {{{"k", rows_}, {"revive_dead", 0}}, {{"hessian", hessian}}}).at("perm"));
    const Indices theirs = to_vector<int>(file_->take("perm"));
    require_permutation(theirs, rows_, "perm");
    const std::vector<float> keys = hessian_diagonal(to_matrix<float>(hessian), false);
    for (Index i = 0; i < rows_; ++i)
      expect(keys[ours[i]] == keys[theirs[i]], "perm[{}] is {}, and upstream's is {}", i, ours[i], theirs[i]);
    return file_->take("perm");
  }

  TensorMap factor_of(const Tensor& hessian) const {
    const Damping usual;
    const Scalars scalars{{"k", rows_},
                          {"damping", usual.share},
                          {"min_damping", usual.floor},
                          {"revive_dead", 0},
                          {"max_attempts", usual.max_attempts}};
    return (*run_)("hessian.factor", {scalars, {{"hessian", hessian}, {"perm", perm_}}});
  }

  void make_factor(const Tensor& hessian) {
    const TensorMap outputs = factor_of(hessian);
    factor_ = outputs.at("factor");
    expect(outputs.at("failed_attempts").at(0) == static_cast<double>(file_->integer("failed_attempts")),
           "{} attempts failed, and upstream's count is {}", outputs.at("failed_attempts").at(0),
           file_->text("failed_attempts"));
    if (file_->has("hinv_chol")) file_->close("hinv_chol", factor_, kSumTolerance);
    file_->close("damped_diag",
                 as_f32(factor_inverse(to_matrix<float>(hessian), to_vector<int>(perm_)).damped_diagonal),
                 kSumTolerance, true);
  }

  void check_failure_to_invert() {
    const bool finite = to_matrix<float>(file_->take("hessian")).allFinite();
    const DataFault cause = finite ? DataFault::kNotInvertible : DataFault::kNotFinite;
    const auto expect_fault = [&](const auto& step) {
      try {
        step();
      } catch (const DataError& error) {
        return expect(error.fault() == cause, "it ends in the wrong error: {}", error.what());
      }
      expect(false, "it should end in an error");
    };
    perm_ = as_i32(identity_order(rows_));
    expect_fault([&] { factor_of(file_->take("hessian")); });
    expect_fault([&] { factor_of(make_hessian()); });
  }

  void read_layout() {
    const exl2::Setting asked{setting<Index>("bits"), setting<double>("bits_prop"), setting<Index>("group_size")};
    groups_ = exl2::lay_out_groups(asked, rows_);
    layout_ = {{"k", rows_},
               {"n", file_->integer("columns")},
               {"bits", asked.bits},
               {"group_sizes", asked.group_sizes},
               {"group_counts", exl2::groups_per_width(asked, rows_)},
               {"groups", std::ssize(groups_)}};
    expect(layout_.list("group_counts") == setting<Index>("groups_per_width"), "groups_per_width differs");
    expect(std::ranges::equal(groups_, setting<Index>("group_rows"), {}, &exl2::Group::rows), "group_rows differs");
    expect(exl2::total_bits(groups_, file_->integer("columns")) == file_->integer("total_bits"), "total_bits differs");
  }

  // Returns the quantizer's outputs, with upstream's scale maxima.
  TensorMap quantize() {
    const exl2::Search usual;
    Scalars scalars{{"error_norm", usual.error_norm},   {"min_factor", usual.min_factor},
                    {"max_factor", usual.max_factor},   {"grid_steps", usual.grid_steps},
                    {"scale_range", usual.scale_range}, {"scale_bits", file_->integer("scale_bits")}};
    scalars.insert(layout_.begin(), layout_.end());
    const bool feedback = file_->text("method") == "gptq";
    TensorMap outputs = (*run_)(feedback ? "exl2.gptq" : "exl2.rtn",
                                {scalars, {{"weight", weight_}, {"perm", perm_}, {"factor", factor_}}});
    for (const auto& [theirs, ours] : {std::pair{"codes", "codes"},
                                       {"quant", "quantized"},
                                       {"qscale", "scale_codes"},
                                       {"best_index", "best_index"},
                                       {"scale", "scales"}}) {
      file_->exact(theirs, outputs.at(ours));
    }
    file_->close("qscale_max", outputs.at("scale_max"), kSumTolerance, true);

    const Floats sorted = gather_rows(to_matrix<float>(weight_), to_vector<int>(perm_));
    const Floats searched = feedback ? check_group_input(sorted) : sorted;
    const TensorMap search = (*run_)("exl2.scale_search", {scalars, {{"weight", as_f32(searched)}}});
    for (const auto& [theirs, ours] : {std::pair{"qscale", "scale_codes"},
                                       {"qscale_max", "scale_max"},
                                       {"best_index", "best_index"},
                                       {"scale", "scales"}}) {
      file_->exact(theirs, search.at(ours));
    }
    std::vector<float> errors;
    for (const exl2::Group& group : groups_)
      errors = joined(
          errors, exl2::search_scales<float>(searched.middleRows(group.first_row, group.rows), group.bits).grid_errors);
    file_->close("grid_err", as_f32(errors), kGridTolerance, true);
    return outputs;
  }

  Floats check_group_input(const Floats& sorted) {
    Floats theirs = to_matrix<float>(file_->take("group_input"));
    expect_same_bits("the first group of group_input", as_f32<Floats>(sorted.topRows(groups_[0].rows)),
                     as_f32<Floats>(theirs.topRows(groups_[0].rows)));
    file_->close("group_input",
                 as_f32(exl2::quantize_gptq(to_matrix<float>(weight_),
                                            {to_vector<int>(perm_), to_matrix<float>(factor_)}, groups_)
                            .group_inputs),
                 kSumTolerance);
    return theirs;
  }

  [[nodiscard]] Scalars stored_scalars() const {
    Scalars scalars = layout_;
    Index bits = 0;
    for (const exl2::Group& group : groups_) bits += group.rows * group.bits;
    scalars.insert(
        {{"padded_n", exl2::padded_columns(layout_.integer("n"))}, {"word_rows", ceil_div(bits, kWordBits)}});
    return scalars;
  }

  void check_stored(const Problem& packing) {
    Problem reading{packing.scalars, (*run_)("exl2.pack", packing)};
    for (const auto& [name, tensor] : reading.inputs) file_->exact(name, tensor);
    reading.scalars["prescale"] = 1.0;
    file_->exact("reconstructed", (*run_)("exl2.dequantize", reading).at("weight"));
    if (!file_->has_setting("prescale")) return;
    reading.scalars["prescale"] = std::stod(file_->text("prescale"));
    file_->exact("reconstructed_prescaled", (*run_)("exl2.dequantize", reading).at("weight"));
  }

  void check_refusal(const Problem& packing, const std::string& outcome) {
    if (outcome == "packed_not_loadable") {
      const exl2::Layer layer{groups_, to_vector<int>(perm_), packing.codes("codes"), packing.codes("scale_codes"),
                              to_vector<float>(packing.input("scale_max"))};
      for (const auto& [name, tensor] : tensors_of(exl2::pack_unchecked(layer))) file_->exact(name, tensor);
    }
    try {
      (*run_)("exl2.pack", packing);
    } catch (const InputError& error) {
      return expect(std::string_view(error.what()).find(" rows") != std::string::npos,
                    "the error does not name the short group: {}", error.what());
    }
    expect(false, "packing should be refused, as the outcome is {}", outcome);
  }

  VectorFile* file_;
  const Implementation* run_;
  Index rows_;
  Tensor weight_;
  Tensor perm_;
  Tensor factor_;
  exl2::Groups groups_;
  Scalars layout_;
};

}  // namespace

void check_exl2_vector(VectorFile& file, const Implementation& run) { Exl2Vector(file, run).check(); }

}  // namespace quantcheck
