// What the families of contracts share.
#pragma once

#include <type_traits>

#include "properties/contract.hpp"
#include "reference/formats/awq/layout.hpp"
#include "reference/formats/gptq/layout.hpp"
#include "reference/formats/registry.hpp"

namespace quantcheck {

std::vector<Contract> hessian_contracts();
std::vector<Contract> exl2_contracts();
std::vector<Contract> gptq_contracts();
std::vector<Contract> awq_contracts();
std::vector<Contract> exllama_contracts();
std::vector<Contract> marlin_contracts();
std::vector<Contract> product_contracts();
std::vector<Contract> model_contracts();
std::vector<Contract> exl3_contracts();
std::vector<Contract> codes_contracts();
std::vector<Contract> block_format_contracts();
std::vector<Contract> narrow_product_contracts();
std::vector<Contract> activation_quantizer_contracts();
std::vector<Contract> operand_dequantizer_contracts();
std::vector<Contract> swizzle_contracts();
// Their example format is among these.
std::vector<Contract> expert_contracts(const std::vector<Contract>& products);

using enum DType;
using enum Role;

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<std::type_identity_t<T>>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// The same tensors, as the inputs of the step that reads them.
std::vector<TensorRole> as_inputs(std::vector<TensorRole> tensors);

// The tensors that a checkpoint holds for such a layer.
std::vector<TensorRole> stored_tensors(const StoredLayer& layer, Role role);
TensorRole holding(Content content, TensorRole tensor);

TensorRole status_tensor();
TensorRole codes_tensor(Role role);
TensorRole zeros_tensor(Role role);
TensorRole half_scales_tensor(Role role);
TensorRole dequantized_tensor();
TensorRole perm_tensor(Role role);
TensorRole g_idx_tensor(Role role);
TensorRole factor_tensor(Role role);
// The packed codes and zero points alone. `bits` is a scalar's name or a number.
std::vector<TensorRole> gptq_tensors(const std::string& bits, Role role);
std::vector<TensorRole> awq_gemm_tensors(Role role);

std::vector<ScalarRole> matrix_scalars();     // k and n.
std::vector<ScalarRole> grouped_scalars();    // Those, group_size and groups.
ScalarRole rows_scalar(std::string meaning);  // m
ScalarRole zero_writer_scalar();
ScalarRole zero_reader_scalar();

// The largest sizes of real models: a batch of tokens, Llama 3.1 405B's hidden layer, and Gemma's vocabulary.
constexpr Index kMostRows = 16384;
constexpr Index kMostChannels = 53248;
constexpr Index kMostColumns = 262144;
// An operation on tokens alone passes 2^31 elements only with the rows of a long prompt.
constexpr Index kMostTokens = 49152;
constexpr Index kColumnUnit = 32;  // Columns share words and padding only within runs of this many.

// An axis of sizes that large cases take further.
Axis size_axis(std::string name, std::vector<Scalar> values, std::vector<Scalar> deep_values, SizeRange range);
// For a size that costs its cube to generate or judge.
SizeRange hessian_range();
// For a contract in which a column depends on others: beyond a few thousand, only its addresses can be checked.
void couple_columns(Contract& contract);

Contract with_stage(Stage stage, Contract contract);
Variation symmetric_variation();
// Names the input whose rows are tokens, and adds the cases in which some of them are not finite.
Contract with_independent_rows(Contract contract, std::string activations);

// Keeps a few rows of x and y, the first and the last among them. Rows are independent, so these stand for all.
void keep_few_rows(Problem& problem, TensorMap& outputs,
                   const std::function<void(Problem&, const Indices&)>& keep_rows);
// The last axis stays as it is, and all others are the rows.
Tensor pick_rows(const Tensor& tensor, const Indices& rows);

// Sizes on both sides of the usual tiles. Quantizers cost more for each weight, and get smaller ones.
std::vector<Axis> layout_shape_axes();
std::vector<Axis> quantizer_shape_axes();
Axis group_size_axis(bool allows_no_groups);
Axis zero_writer_axis();
Axis zero_reader_axis();

ZeroWriter zero_writer_of(const Scalars& scalars);
ZeroReader zero_reader_of(const Scalars& scalars);

bool derive_as_chosen(Scalars& choices, const Acceptance& rules);
// Each rounds k and n up to the format's multiples, and counts the groups.
bool derive_groups(Scalars& choices, const Acceptance& rules, Index row_multiple, Index column_multiple);
bool derive_whole_groups(Scalars& choices, const Acceptance& rules, Index row_multiple, Index column_multiple);

// From the inputs codes and zeros, and scales if there are any, in consecutive groups.
ScaledMatrix layer_of(const Problem& problem, int bits);
// Row i becomes row perm[i].
ScaledMatrix in_channel_order(ScaledMatrix layer, const Indices& perm);
TensorMap tensors_of(const awq::Gemm& packed);
awq::Gemm awq_gemm_of(const Problem& problem);
ScaledMatrix unpack_awq_gemm(const Problem& problem);
TensorMap generate_awq_gemm(Data& data);

}  // namespace quantcheck
