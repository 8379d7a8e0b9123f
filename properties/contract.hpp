// A contract names an operation and its tensors, and brings its generator, reference and judge.
// A new one is a function in contracts/, listed in contract.cpp.
#pragma once

#include <functional>

#include "device/subject.hpp"
#include "properties/data.hpp"
#include "properties/judges/verdict.hpp"
#include "properties/problem.hpp"

namespace quantcheck {

struct ScalarRole {
  std::string name;
  std::string meaning;
};

struct TensorRole {
  std::string name;
  Role role;
  DType dtype;
  std::vector<std::string> shape;  // Scalars and numbers, joined by * and /.
  std::string meaning;
  std::string only_if;                     // A scalar that must not be 0.
  std::string dtype_scalar;                // If given, it names the type; "none" leaves the tensor out.
  std::vector<std::string> outer_strides;  // Scalars, for all axes but the last; empty if dense.
  bool is_permutation = false;

  [[nodiscard]] const char* role_name() const { return std::array{"in", "out", "in, out"}.at(static_cast<int>(role)); }
  // A type, or the scalar that names it.
  [[nodiscard]] std::string type_name() const {
    return dtype_scalar.empty() ? std::string(dtype_name(dtype)) : dtype_scalar;
  }
};

// What a kernel was seen to do, apart from being right; such as "batch_invariant".
using Traits = std::map<std::string, bool>;
// Runs and judges another problem on the same kernel. Empty if it was refused, or failed by itself.
using RunProblem = std::function<TensorMap(const Problem&)>;

// A kind of data that gets cases of its own: ordinary ones, with some choices replaced.
struct Variation {
  std::string name;  // For people, such as "symmetric layers".
  Scalars choices;
  int cases;
};

// Outputs that a kernel with a known fault would give. The judge must be able to refuse them.
struct Decoy {
  std::string fault;  // Completes "a kernel with ...".
  TensorMap outputs;
};

struct Contract {
  std::string name;
  std::string summary;
  std::vector<ScalarRole> scalars;
  std::vector<TensorRole> tensors;

  std::vector<Axis> axes;
  // Makes one value from each axis into a valid problem's scalars, or returns false.
  std::function<bool(Scalars& choices, const Acceptance& rules)> derive;
  std::function<TensorMap(Data& data)> generate;
  std::vector<std::string> notes;  // The choices that become a problem's notes.

  // Leaves out `status`, and throws a DataError where a kernel must set it.
  std::function<TensorMap(const Problem& problem)> reference;
  // Throws a Mismatch. Without one, outputs must equal the reference's.
  std::function<Certainty(const Problem& problem, const TensorMap& outputs)> judge;
  // Optional. Once a problem has passed, runs related ones and compares their outputs. Throws a Mismatch.
  std::function<void(const Problem& problem, const RunProblem& run, Traits& traits)> relate;
  // Only products that are sharded as checkpoints have it: each rank's problem, by the note "parallel".
  std::function<std::vector<Problem>(const Problem& problem)> split;
  // Only products have it.
  std::function<ScaledMatrix(const Problem& problem)> read_weights;
  // Only dequantizers have it: the layer that `weight` is the expansion of.
  std::function<ScaledMatrix(const Problem& problem)> read_expanded;
  // The input whose rows are tokens. Each row of an output depends on its own row of this alone.
  std::string activations;
  bool has_layer = false;  // All its other inputs are one layer, which is prepared once for any number of rows.
  std::vector<Variation> variations;
  std::vector<Scalars> large_choices;  // Large cases take these in turn.
  // Optional: those besides outputs of zeros.
  std::function<std::vector<Decoy>(const Problem& problem, Random& random)> decoys;
  // Optional: in what ways the declared arithmetic narrows the data of such a case.
  std::function<std::vector<std::string>(const Scalars& choices)> narrowing;

  std::string judged_by = "equality with the reference";
  bool judges_status = false;  // Otherwise a kernel must report a data fault exactly when the reference does.
  bool may_synchronise = false;
  // A large case with more weights than this is too slow to judge, and only its addresses are checked.
  double most_judged_weights = HUGE_VAL;
  int quick_cases = 64;

  [[nodiscard]] std::vector<std::string> scalar_names() const;
  [[nodiscard]] bool has_status() const;
  [[nodiscard]] Scalars scalars_of(const Scalars& choices) const;

  [[nodiscard]] Problem make_problem(const Scalars& choices, std::uint64_t seed,
                                     const ModelLayer* real_layer = nullptr) const;
  // Without the values of its inputs.
  [[nodiscard]] Job make_empty_job(const Scalars& problem_scalars) const;
  [[nodiscard]] Job make_job(const Problem& problem, std::uint64_t seed) const;
  // The reference's outputs with `status`; after a data fault, `status` alone.
  [[nodiscard]] TensorMap expected(const Problem& problem) const;
  // For a problem from a file: throws an InputError unless it is one of this contract. Returns expected().
  TensorMap validate(const Problem& problem) const;
  Certainty judge_outputs(const Problem& problem, const TensorMap& outputs) const;
};

bool has_only_finite_inputs(const Problem& problem);
// From "f16", "bf16" or "f32".
DType float_dtype(const std::string& name);

const std::vector<Contract>& all_contracts();
// Throws an InputError that lists the known ones.
const Contract& find_contract(std::string_view name);

}  // namespace quantcheck
