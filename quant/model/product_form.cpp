#include "quant/model/product_form.hpp"

#include "checkpoint/fit.hpp"
#include "reference/formats/gptq/exllama.hpp"
#include "reference/formats/marlin/layout.hpp"

namespace quantcheck::quant {
namespace {

Tensor words_tensor(const Words& words) { return to_tensor(DType::kI32, words); }

// Each format's product is named after it. exllama's takes GPTQ's layers as it holds them after loading.
bool is_product(const std::string& contract) {
  const auto multiplies = [&](const WeightFormat* format) { return contract == format->name + ".matmul"; };
  return contract == "exllama.matmul" || std::ranges::any_of(weight_formats(), multiplies);
}

class FormMaker {
 public:
  FormMaker(const StoredLayer& layer, const TensorMap& tensors, Runtime& runtime)
      : layer_(layer), tensors_(&tensors), runtime_(&runtime) {
    const Indices in_order = consecutive_groups(layer.k, layer.group_size == 0 ? layer.k : layer.group_size);
    g_idx_ = layer.has_g_idx ? to_vector<int>(tensors.at("g_idx")) : in_order;
    if (g_idx_ != in_order) act_order_ = is_shuffle_of(in_order) ? 1 : kRagged;
  }

  ProductForm nearest() {
    if (layer_.scale_type == DType::kF16 && layer_.is(awq_format())) return {"awq.matmul", grouping(), *tensors_};
    const bool as_stored = is_gptq(layer_.format) && layer_.reader != ZeroReader::kLegacy3Bit;
    return as_gptq(as_stored ? layer_.reader : ZeroReader::kV2);
  }

  // Throws an InputError with the reason if there is none.
  ProductForm for_kernel(const KernelInfo& kernel) {
    const auto check = [&](const Scalars& scalars) {
      const auto rule = runtime_->kernels.broken_rule(kernel, scalars);
      require(!rule, "it accepts only {}", rule.value_or(""));
    };
    const auto first_accepted = [&](const char* name, const std::vector<Scalar>& values) {
      const auto found = std::ranges::find_if(
          values, [&](const Scalar& value) { return !runtime_->kernels.broken_rule(kernel, {{name, value}}); });
      return found == values.end() ? values[0] : *found;
    };
    check(grouping());
    check({{"bits", layer_.bits}});
    const ZeroReader reader = parse_zero_reader(std::get<std::string>(first_accepted(
        "zero_reader",
        {std::string(name_of(layer_.reader == ZeroReader::kLegacy3Bit ? ZeroReader::kV2 : layer_.reader)), "v2", "wrap",
         "carry", "plain"})));
    const Index version = runtime_->options.exllama_version;
    ProductForm form;
    if (kernel.contract == "gptq.matmul") form = as_gptq(reader);
    if (kernel.contract == "awq.matmul") form = as_awq();
    if (kernel.contract == "marlin.matmul") form = as_marlin();
    if (kernel.contract == "exllama.matmul")
      form = as_exllama(version != 0 ? version : std::get<Index>(first_accepted("version", {2, 1})), reader);
    require(!form.contract.empty(), "a layer in the {} layout cannot be repacked for {}", layer_.format->name,
            kernel.contract);
    check(form.scalars);
    return form;
  }

 private:
  static constexpr Index kRagged = 2;

  [[nodiscard]] bool is_shuffle_of(const Indices& in_order) const {
    Indices sorted = g_idx_;
    std::ranges::sort(sorted);
    return sorted == in_order;
  }

  [[nodiscard]] Scalars grouping(Scalars more = {}) const {
    more.insert({{"k", layer_.k}, {"n", layer_.n}, {"groups", layer_.groups}, {"group_size", layer_.group_size}});
    return more;
  }

  [[nodiscard]] TensorMap encoded(const WeightFormat* format, ZeroReader reader) const {
    StoredLayer target = layer_;
    target.format = format;
    target.reader = reader;
    target.scale_type = DType::kF16;
    const bool same = layer_.scale_type == DType::kF16 &&
                      (is_gptq(format) ? is_gptq(layer_.format) && reader == layer_.reader : format == layer_.format);
    return same ? *tensors_ : encode(target, decode(layer_, *tensors_));
  }

  [[nodiscard]] ProductForm as_gptq(ZeroReader reader) const {
    ProductForm form{
        "gptq.matmul",
        grouping({{"bits", layer_.bits}, {"zero_reader", std::string(name_of(reader))}, {"act_order", act_order_}}),
        encoded(&gptq_format(), reader)};
    form.tensors["g_idx"] = to_tensor(DType::kI32, g_idx_);
    return form;
  }

  [[nodiscard]] ProductForm as_awq() const {
    require(layer_.bits == awq::kBits && act_order_ == 0 && layer_.k == layer_.groups * layer_.group_size,
            "AWQ's layout has 4 bits, whole groups and no activation order");
    return {"awq.matmul", grouping(), encoded(&awq_format(), ZeroReader::kV2)};
  }

  [[nodiscard]] ProductForm as_exllama(Index version, ZeroReader reader) const {
    const std::string obstacle = exllama_obstacle(layer_);
    require(obstacle.empty(), "{}", obstacle);
    TensorMap tensors = encoded(&gptq_format(), reader);
    const exllama::Loaded loaded =
        exllama::load({layer_.bits, to_matrix<std::uint32_t>(tensors.at("qweight")),
                       to_matrix<std::uint32_t>(tensors.at("qzeros")), to_matrix<float>(tensors.at("scales")), g_idx_},
                      static_cast<exllama::Version>(version));
    tensors.erase("g_idx");
    tensors["qweight"] = words_tensor(loaded.qweight);
    tensors["perm"] = to_tensor(DType::kI32, loaded.perm);
    return {"exllama.matmul",
            grouping({{"version", version}, {"zero_reader", std::string(name_of(reader))}, {"act_order", act_order_}}),
            std::move(tensors)};
  }

  [[nodiscard]] ProductForm as_marlin() const {
    const ScaledMatrix values = decode(layer_, *tensors_);
    const bool has_zeros = (values.zeros.array() != middle_code(values.bits)).any();
    StoredLayer shape = layer_;
    shape.symmetric = !has_zeros || (values.bits == awq::kBits && act_order_ == 0);
    const std::string obstacle = act_order_ == kRagged ? "Marlin needs equal groups" : gptq_marlin_obstacle(shape);
    require(obstacle.empty(), "{}", obstacle);
    const Indices perm = exllama::order_by_group(g_idx_);
    const marlin::Packed packed = has_zeros ? marlin::pack_with_zeros(values) : marlin::pack_symmetric(values, perm);
    ProductForm form{"marlin.matmul",
                     grouping({{"bits", values.bits}, {"has_zeros", has_zeros ? 1 : 0}, {"act_order", act_order_}}),
                     {{"marlin_qweight", words_tensor(packed.qweight)},
                      {"marlin_scales", to_tensor(DType::kF16, packed.scales)},
                      {"perm", to_tensor(DType::kI32, perm)}}};
    if (packed.qzeros) form.tensors["marlin_qzeros"] = words_tensor(*packed.qzeros);
    return form;
  }

  StoredLayer layer_;
  const TensorMap* tensors_;
  Runtime* runtime_;
  Indices g_idx_;
  Index act_order_ = 0;
};

}  // namespace

bool has_chosen_product(const Runtime& runtime) {
  return std::ranges::any_of(runtime.kernels.entries, [](const KernelEntry& entry) {
    return entry.chosen && is_product(entry.kernel.info.contract);
  });
}

ProductForm choose_form(const StoredLayer& layer, const LayerWeights& weights, Runtime& runtime) {
  const TensorMap& tensors = weights.tensors;
  if (std::optional<ProductForm> own = layer.format->own_product(layer, tensors, weights.k, weights.n)) return *own;
  FormMaker maker(layer, tensors, runtime);
  for (KernelEntry& entry : runtime.kernels.entries) {
    if (!entry.chosen || !is_product(entry.kernel.info.contract)) continue;
    try {
      return maker.for_kernel(entry.kernel.info);
    } catch (const InputError& obstacle) {
      entry.refusal = obstacle.what();
    }
  }
  return reading(layer.name, [&] { return maker.nearest(); });
}

}  // namespace quantcheck::quant
