#include "quant/model/stacked_experts.hpp"

#include "checkpoint/values.hpp"
#include "quant/model/product_form.hpp"
#include "reference/algorithm/routes.hpp"

namespace quantcheck::quant {
namespace {

constexpr std::size_t kExpertMatrices = 3;  // Gate, up and down.
constexpr Index kMostStackedExperts = 512;  // The contracts reach no further.

// moe.layer has these scalars of a product twice, with a prefix, and the others once.
bool is_size_of_product(const std::string& name) { return name == "k" || name == "n" || name == "groups"; }

// "gptq" for gptq.matmul.
std::string format_of_form(const ProductForm& form) { return form.contract.substr(0, form.contract.rfind('.')); }

Index experts_in(const ProductForm& stack) { return stack.tensors.at("qweight").shape().front(); }

bool are_packed_alike(const ProductForm& a, const ProductForm& b) {
  return a.contract == b.contract && std::ranges::all_of(a.scalars, [&](const auto& scalar) {
           return is_size_of_product(scalar.first) || scalar.second == b.scalars.at(scalar.first);
         });
}

// All matrices as products of one form, or none.
std::vector<ProductForm> common_forms(Runtime& runtime, const std::vector<LayerWeights>& layers) {
  std::vector<ProductForm> forms;
  Index act_order = 0;
  for (const LayerWeights& layer : layers) {
    if (!layer.packed || layer.input_codes || layer.bias.size() != 0) return {};
    const ProductForm& form = forms.emplace_back(choose_form(*layer.packed, layer, runtime));
    // Only these two have their columns on the last axis of every tensor.
    if (form.contract != "gptq.matmul" && form.contract != "awq.matmul") return {};
    if (form.scalars.contains("act_order")) act_order = std::max(act_order, form.scalars.integer("act_order"));
  }
  for (ProductForm& form : forms) {
    // Each kind of order includes the ones before it.
    if (form.scalars.contains("act_order")) form.scalars["act_order"] = act_order;
    if (!are_packed_alike(forms.front(), form)) return {};
  }
  return forms;
}

// Empty if their rows are in different groups.
std::optional<ProductForm> join_gate_and_up(ProductForm gate, const ProductForm& up) {
  if (gate.scalars != up.scalars) return std::nullopt;
  gate.scalars["n"] = 2 * up.scalars.integer("n");
  for (auto& [name, tensor] : gate.tensors) {
    const Tensor& other = up.tensors.at(name);
    if (name != "g_idx") {
      tensor = join_columns({&tensor, &other});
    } else if (tensor != other) {
      return std::nullopt;
    }
  }
  return gate;
}

// Empty unless all have the same sizes.
std::optional<ProductForm> stack_forms(const std::vector<ProductForm>& forms) {
  ProductForm stack{forms.front().contract, forms.front().scalars};
  if (std::ranges::any_of(forms, [&](const ProductForm& form) { return form.scalars != stack.scalars; }))
    return std::nullopt;
  for (const auto& [name, first] : forms.front().tensors) {
    TensorSpec spec = first.spec();
    spec.shape.insert(spec.shape.begin(), std::ssize(forms));
    auto to = (stack.tensors[name] = Tensor(spec)).bytes().begin();
    for (const ProductForm& form : forms) to = std::ranges::copy(form.tensors.at(name).bytes(), to).out;
  }
  return stack;
}

Scalars scalars_of_layer(const ProductForm& w13, const ProductForm& w2) {
  Scalars scalars{{"k", w2.scalars.at("n")},   {"n", w2.scalars.at("k")},
                  {"experts", experts_in(w2)}, {"global_experts", experts_in(w2)},
                  {"has_expert_map", 0},       {"activation", "silu"},
                  {"router_on_input", 0},      {"dtype", "f16"},
                  {"bias_dtype", "none"},      {"invalid_ids", 0}};
  for (const auto& [prefix, stack] : {std::pair("w13_", &w13), std::pair("w2_", &w2)}) {
    for (const auto& [name, value] : stack->scalars) scalars[is_size_of_product(name) ? prefix + name : name] = value;
  }
  return scalars;
}

// The engine's kernels of a contract.
std::vector<KernelEntry*> kernels_of(Runtime& runtime, std::string_view contract) {
  std::vector<KernelEntry*> kernels;
  for (KernelEntry& entry : runtime.kernels.entries) {
    const KernelInfo& info = entry.kernel.info;
    if (info.contract == contract && info.on_host == runtime.engine().is_host()) kernels.push_back(&entry);
  }
  return kernels;
}

bool has_chosen(Runtime& runtime, std::string_view contract) {
  return std::ranges::any_of(kernels_of(runtime, contract), &KernelEntry::chosen);
}

bool has_kernel_for(Runtime& runtime, std::string_view contract, const std::string& format, const Scalars& scalars) {
  return std::ranges::any_of(kernels_of(runtime, contract), [&](const KernelEntry* entry) {
    return entry->kernel.info.format == format && runtime.engine().objection_to(*entry, scalars).empty();
  });
}

// So that the report can say why such a kernel never ran.
std::unique_ptr<StackedExperts> leave_unstacked(Runtime& runtime, const std::string& reason) {
  for (const char* contract : {"moe.layer", "moe.matmul", "moe.align"}) {
    for (KernelEntry* entry : kernels_of(runtime, contract)) entry->refusal = reason;
  }
  return nullptr;
}

// The first that the user's kernels accept.
Index choose_block_size(Runtime& runtime) {
  constexpr std::array<Index, 6> kSizes{16, 32, 64, 8, 48, 128};
  const auto suits = [&](Index size) {
    return std::ranges::none_of(runtime.kernels.entries, [&](const KernelEntry& entry) {
      return entry.chosen && runtime.kernels.broken_rule(entry.kernel.info, {{"block_size", size}});
    });
  };
  const auto* found = std::ranges::find_if(kSizes, suits);
  return found == kSizes.end() ? kSizes.front() : *found;
}

}  // namespace

StackedExperts::StackedExperts(Runtime& runtime, const std::vector<LayerWeights>& layers, const ProductForm& w13,
                               const ProductForm& w2, bool in_steps)
    : runtime_(&runtime),
      format_(format_of_form(w2)),
      experts_(experts_in(w2)),
      in_steps_(in_steps),
      w13_{w13.scalars},
      w2_{w2.scalars},
      layer_scalars_(scalars_of_layer(w13, w2)) {
  for (const LayerWeights& layer : layers) uses_.push_back(&runtime.layers[layer.name]);
  for (const auto& [name, tensor] : w13.tensors)
    layer_tensors_["w13_" + name] = w13_.tensors[name] = runtime.engine().upload(tensor);
  for (const auto& [name, tensor] : w2.tensors)
    layer_tensors_["w2_" + name] = w2_.tensors[name] = runtime.engine().upload(tensor);
}

Buffer StackedExperts::apply(const Buffer& x, const Routes& routes) {
  return in_steps_ ? apply_steps(x, routes) : apply_layer(x, routes);
}

Buffer StackedExperts::apply_layer(const Buffer& x, const Routes& routes) {
  Buffer y = runtime_->engine().allocate(x.spec);
  Operands operands{reads("x", x), reads("topk_ids", routes.ids), reads("topk_weights", routes.weights),
                    writes("y", y)};
  for (const auto& [name, buffer] : layer_tensors_) operands.push_back(reads(name.c_str(), buffer));
  const auto scalars = [&] {
    Scalars all = layer_scalars_;
    all.insert({{"m", x.rows()}, {"top_k", routes.ids.columns()}});
    return all;
  };
  Operation& operation = layer_.for_rows(x.rows(), runtime_->engine(), "moe.layer", scalars, format_);
  operation.run(operands, &prepared_);
  note_use(operation, prepared_);
  return y;
}

// No contract has the sum of a token's routes alone, so the host adds them.
Buffer StackedExperts::apply_steps(const Buffer& x, const Routes& routes) {
  Engine& engine = runtime_->engine();
  const SortedRoutes sorted = sort(routes);
  const Buffer hidden = multiply(w13_, x, routes, sorted);
  const Tensor results = as_floats(engine.download(multiply(w2_, hidden, routes, sorted)));
  Tensor sums({DType::kF32, x.spec.shape});
  for (Index route = 0; route < hidden.rows(); ++route)
    view_of<float>(sums).row(route / routes.ids.columns()) += view_of<float>(results).row(route);
  return engine.upload(as_halves(std::move(sums)));
}

StackedExperts::SortedRoutes StackedExperts::sort(const Routes& routes) {
  Engine& engine = runtime_->engine();
  const Index count = routes.ids.spec.elements();
  const Index block_size = choose_block_size(*runtime_);
  const Index length = sorted_length(count, experts_, block_size, false);
  const Index blocks = ceil_div(length, block_size);
  SortedRoutes sorted{{{"routes", count},
                       {"experts", experts_},
                       {"block_size", block_size},
                       {"sorted_length", length},
                       {"blocks", blocks}},
                      {{"sorted_token_ids", engine.allocate({DType::kI32, {length}})},
                       {"expert_ids", engine.allocate({DType::kI32, {blocks}})},
                       {"num_tokens_post_padded", engine.allocate({DType::kI32, {1}})}}};
  Scalars scalars = sorted.scalars;
  scalars.insert({{"m", routes.ids.rows()}, {"top_k", routes.ids.columns()}});
  for (const char* flag : {"pad_sorted_ids", "has_expert_map", "ignore_invalid_experts", "invalid_ids", "absent_first"})
    scalars[flag] = 0;
  Operands operands{reads("topk_ids", routes.ids)};
  for (const auto& [name, buffer] : sorted.lists) operands.push_back(writes(name.c_str(), buffer));
  Operation(engine, "moe.align", scalars).run(operands);
  return sorted;
}

// The first product has the SwiGLU, and the second the router's weights.
Buffer StackedExperts::multiply(Stack& stack, const Buffer& x, const Routes& routes, const SortedRoutes& sorted) {
  const bool is_first = &stack == &w13_;
  const Index count = routes.ids.spec.elements();
  const Index columns = stack.scalars.integer("n") / (is_first ? 2 : 1);
  Scalars scalars = stack.scalars;
  scalars.insert(sorted.scalars.begin(), sorted.scalars.end());
  scalars.insert({{"m", x.rows()},
                  {"top_k", count / x.rows()},
                  {"row_stride", x.columns()},
                  {"dtype", "f16"},
                  {"bias_dtype", "none"},
                  {"swiglu", is_first ? 1 : 0},
                  {"out_n", columns},
                  {"mul_topk_weights", is_first ? 0 : 1},
                  {"layout", "routed"},
                  {"routed", 1}});
  for (const char* flag : {"strided", "absent_blocks", "garbage_tail", "capacity", "contiguous", "masked"})
    scalars[flag] = 0;

  Buffer y = runtime_->engine().allocate({DType::kF16, {count, columns}});
  const Buffer weights = routes.weights.viewed_as({count});
  Operands operands{reads("x", x), reads("topk_weights", weights), writes("y", y)};
  for (const auto& [name, buffer] : sorted.lists) operands.push_back(reads(name.c_str(), buffer));
  for (const auto& [name, buffer] : stack.tensors) operands.push_back(reads(name.c_str(), buffer));
  Operation operation(runtime_->engine(), "moe.matmul", scalars, format_);
  operation.run(operands, &stack.prepared);
  note_use(operation, stack.prepared);
  return y;
}

void StackedExperts::note_use(const Operation& operation, Prepared& prepared) {
  const double seconds = std::exchange(prepared.seconds, 0) / static_cast<double>(uses_.size());
  for (LayerUse* use : uses_) {
    use->kernels.insert(operation.kernel_name());
    use->repack_seconds += seconds;
  }
}

std::unique_ptr<StackedExperts> stack_experts(Runtime& runtime, const std::vector<LayerWeights>& layers) {
  const bool wants_layer = has_chosen(runtime, "moe.layer");
  const bool in_steps = !wants_layer && (has_chosen(runtime, "moe.matmul") || has_chosen(runtime, "moe.align"));
  // A user who has chosen only a dense product wants to see it in every layer.
  if (!wants_layer && !in_steps && (has_chosen_product(runtime) || kernels_of(runtime, "moe.layer").empty()))
    return nullptr;
  if (layers.size() / kExpertMatrices > kMostStackedExperts)
    return leave_unstacked(runtime, fmt::format("a block has more than {} experts", kMostStackedExperts));

  std::vector<ProductForm> forms = common_forms(runtime, layers);
  if (forms.empty()) return leave_unstacked(runtime, "a block's experts are not all GPTQ or AWQ layers of one kind");
  std::vector<ProductForm> gates_and_ups;
  std::vector<ProductForm> downs;
  for (std::size_t i = 0; i < forms.size(); i += kExpertMatrices) {
    std::optional<ProductForm> joined = join_gate_and_up(std::move(forms[i]), std::exchange(forms[i + 1], {}));
    if (!joined) return leave_unstacked(runtime, "an expert's gate and up have their rows in different groups");
    gates_and_ups.push_back(std::move(*joined));
    downs.push_back(std::move(forms[i + 2]));
  }
  const std::optional<ProductForm> w13 = stack_forms(std::exchange(gates_and_ups, {}));
  const std::optional<ProductForm> w2 = stack_forms(std::exchange(downs, {}));
  if (!w13 || !w2) return leave_unstacked(runtime, "a block's experts have different numbers of groups");

  const std::string format = format_of_form(*w2);
  const bool can_run = in_steps ? has_kernel_for(runtime, "moe.align", "", {}) &&
                                      has_kernel_for(runtime, "moe.matmul", format, w13->scalars) &&
                                      has_kernel_for(runtime, "moe.matmul", format, w2->scalars)
                                : has_kernel_for(runtime, "moe.layer", format, scalars_of_layer(*w13, *w2));
  if (!can_run)
    return leave_unstacked(runtime, fmt::format("on {}, no set of grouped kernels takes {} experts with {}",
                                                runtime.engine().name(), format, w2->scalars.describe()));
  return std::make_unique<StackedExperts>(runtime, layers, *w13, *w2, in_steps);
}

}  // namespace quantcheck::quant
