#include "properties/spoiled_rows.hpp"

#include <fmt/ranges.h>

#include <cmath>

namespace quantcheck {
namespace {

Index row_count(const Tensor& tensor) { return tensor.size() == 0 ? 0 : tensor.size() / tensor.shape().back(); }

std::span<std::byte> row_bytes(Tensor& tensor, Index row) {
  const Index bytes = tensor.shape().back() * dtype_size(tensor.dtype());
  return tensor.bytes().subspan(row * bytes, bytes);
}

// A spoiled row is spoiled all along, so its first element tells.
std::vector<Index> find_spoiled_rows(const Tensor& activations) {
  std::vector<Index> rows;
  for (Index row = 0; row < row_count(activations); ++row) {
    if (!std::isfinite(activations.at(row * activations.shape().back()))) rows.push_back(row);
  }
  return rows;
}

}  // namespace

// The whole row is spoiled: a kernel may read only its first or last elements by mistake.
void spoil_rows(Tensor& activations, const std::string& kind, Random& random) {
  const Index rows = row_count(activations);
  if (rows < 2) return;
  const Index spoiled = random.below(rows);
  const Index spared = (spoiled ^ 1) < rows ? spoiled ^ 1 : spoiled - 1;
  const Index columns = activations.shape().back();
  for (Index row = 0; row < rows; ++row) {
    if (row == spared || (row != spoiled && !random.one_in(3))) continue;
    const double value = kind == "nan" ? NAN : random.sign() * HUGE_VAL;
    for (Index column = 0; column < columns; ++column) activations.set(row * columns + column, value);
  }
}

bool has_spoiled_rows(const Contract& contract, const Problem& problem) {
  return !contract.activations.empty() && !find_spoiled_rows(problem.input(contract.activations)).empty();
}

void mend_spoiled_rows(const Contract& contract, Problem& problem, TensorMap& outputs) {
  // A contract with marks leaves such rows free by itself.
  if (contract.marks || !has_spoiled_rows(contract, problem)) return;
  Tensor& activations = problem.inputs.at(contract.activations);
  const std::vector<Index> rows = find_spoiled_rows(activations);
  for (const Index row : rows) std::ranges::fill(row_bytes(activations, row), std::byte{});
  for (auto& [name, right] : contract.expected(problem)) {
    require(row_count(right) == row_count(activations), "{} has a row that is not finite, and all rows share {}",
            contract.activations, name);
    for (const Index row : rows) std::ranges::copy(row_bytes(right, row), row_bytes(outputs.at(name), row).begin());
  }
}

Certainty judge_other_rows(const Contract& contract, Problem problem, TensorMap outputs) {
  constexpr std::size_t kRowsShown = 8;
  const std::vector<Index> rows = find_spoiled_rows(problem.input(contract.activations));
  mend_spoiled_rows(contract, problem, outputs);
  try {
    return contract.judge_outputs(problem, outputs);
  } catch (const Mismatch& mismatch) {
    throw Mismatch(fmt::format("{}. That row of {} is finite, and others are not: {}{}", mismatch.what(),
                               contract.activations,
                               fmt::join(std::span(rows).first(std::min(rows.size(), kRowsShown)), ", "),
                               rows.size() > kRowsShown ? " and more" : ""));
  }
}

}  // namespace quantcheck
