#include "properties/experts/stack.hpp"

#include "properties/contracts/common.hpp"
#include "properties/experts/routing.hpp"

namespace quantcheck {
namespace {

bool is_of_layer(const Contract& dense, const TensorRole& tensor) {
  return tensor.role == kInput && !dense.is_of_activations(tensor.name);
}

// Which draw each expert gets. Where there are too few, the unused experts share the last.
Indices deal_draws(const Indices& used, Index experts, Index weights) {
  constexpr Index kMostDrawnWeights = Index{1} << 21;
  const Index draws = std::max<Index>(2, kMostDrawnWeights / weights);
  if (experts <= draws) return identity_order(experts);
  const auto for_used = static_cast<int>(std::min(draws, std::ssize(used)));
  Indices dealt(experts, for_used);
  for (int i = 0; i < std::ssize(used); ++i) dealt[used[i]] = i % for_used;
  return dealt;
}

}  // namespace

bool describes_rows(const std::string& scalar) {
  constexpr std::array kNames{"m",      "batch", "sequence",  "strided",      "batch_stride",   "row_stride",
                              "swiglu", "out_n", "x_columns", "x_scale_rows", "x_scale_columns"};
  return std::ranges::count(kNames, scalar) != 0;
}

std::vector<TensorRole> ExpertStack::tensors() const {
  std::vector<TensorRole> stacked;
  for (TensorRole tensor : dense_->tensors) {
    if (!is_of_layer(*dense_, tensor)) continue;
    tensor.name.insert(0, prefix_);
    tensor.shape.insert(tensor.shape.begin(), "experts");
    stacked.push_back(std::move(tensor));
  }
  return stacked;
}

std::vector<std::string> ExpertStack::weights() const {
  std::vector<std::string> names;
  for (const std::string& name : dense_->as_product().weights) {
    if (!dense_->is_of_activations(name)) names.push_back(prefix_ + name);
  }
  return names;
}

std::vector<Axis> ExpertStack::axes_without(std::vector<std::string> names) const {
  names = joined(std::move(names), {"batch", "parallel", "keep_shape"});
  std::vector<Axis> axes = dense_->axes;
  std::erase_if(axes, [&](const Axis& axis) { return std::ranges::count(names, axis.name) != 0; });
  // Rows that lie gigabytes apart leave room for only three.
  if (const auto strides = std::ranges::find(axes, "strides", &Axis::name); strides != axes.end())
    strides->deep_values.clear();
  return joined(axes, {{"keep_shape", {0}}});
}

bool ExpertStack::derive(Scalars& choices, const Acceptance& rules) const {
  choices["batch"] = 1;
  choices["parallel"] = "none";
  return dense_->derive(choices, rules);
}

TensorMap ExpertStack::draw(Data& data, const Scalars& choices, const Indices& used) const {
  const Index experts = choices.integer("experts");
  const Indices dealt = deal_draws(used, experts, choices.integer("k") * choices.integer("n"));
  Scalars without_rows = choices;
  for (const char* of_rows : {"m", "sequence"}) without_rows[of_rows] = 0;

  TensorMap inputs;
  for (int draw = 0; draw <= std::ranges::max(dealt); ++draw) {
    Data part = data.part(draw == 0 ? choices : without_rows);
    for (auto& [name, tensor] : dense_->generate(part)) {
      if (dense_->is_of_activations(name)) {
        inputs.try_emplace(name, std::move(tensor));
        continue;
      }
      if (draw == 0) inputs[prefix_ + name] = Tensor({tensor.dtype(), joined(Shape{experts}, tensor.shape())});
      const std::span<std::byte> stacked = inputs.at(prefix_ + name).bytes();
      for (Index expert = 0; expert < experts; ++expert) {
        if (dealt[expert] == draw) std::ranges::copy(tensor.bytes(), stacked.begin() + expert * tensor.spec().bytes());
      }
    }
  }
  Tensor& x = inputs.at(dense_->activations);
  x = x.reshaped({choices.integer("m"), x.shape().back()});
  return inputs;
}

Problem ExpertStack::expert(Problem tokens, const TensorMap& stacked, Index number) const {
  const Index experts = tokens.scalars.integer("experts");
  require(number >= 0 && number < experts, "there is no expert {} among {}", number, experts);
  for (const Argument& argument : dense_->make_empty_job(tokens.scalars).arguments) {
    if (argument.role != kInput || dense_->is_of_activations(argument.name)) continue;
    const Tensor& all = tensor_named(stacked, prefix_ + argument.name);
    const Index bytes = argument.spec.bytes();
    require(all.dtype() == argument.spec.dtype && std::ssize(all.bytes()) == experts * bytes,
            "{}{} is {}, and each of {} experts needs {}", prefix_, argument.name, all.spec().describe(), experts,
            argument.spec.describe());
    Tensor& own = tokens.inputs[argument.name] = Tensor(argument.spec);
    std::ranges::copy(all.bytes().subspan(number * bytes, bytes), own.bytes().begin());
  }
  return tokens;
}

Product ExpertStack::read(Problem tokens, const TensorMap& stacked, const Indices& expert_of_row,
                          const Indices& columns) const {
  const ProductAbilities& product = dense_->as_product();
  const auto read_expert = [&](Index number) {
    Product whole = product.read(expert(tokens, stacked, number));
    return columns.empty() ? whole : whole.only_columns(columns);
  };
  const Indices used = used_experts(expert_of_row);
  Product all = read_expert(used.empty() ? 0 : used.front());
  if (used.size() > 1) product.keep_rows(tokens, {});
  for (std::size_t i = 1; i < used.size(); ++i) all.groups.push_back(std::move(read_expert(used[i]).groups.front()));
  for (const int number : expert_of_row)
    all.group_of_row.push_back(number < 0 ? Product::kNoGroup
                                          : static_cast<int>(std::ranges::lower_bound(used, number) - used.begin()));
  return all;
}

}  // namespace quantcheck
