// A contract names an operation and its tensors, and brings its generator, reference and judge.
// A new one is a function in contracts/, listed in contract.cpp.
#pragma once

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
  std::string only_if;  // A scalar that must not be 0.
};

struct Contract {
  std::string name;
  std::string summary;
  std::vector<ScalarRole> scalars;
  std::vector<TensorRole> tensors;

  std::vector<Axis> axes;
  // Makes one value from each axis into a valid problem's scalars, or returns false.
  bool (*derive)(Scalars& choices, const Acceptance& rules) = nullptr;
  TensorMap (*generate)(Data& data) = nullptr;

  // Leaves out `status`, and throws a DataError where a kernel must set it.
  TensorMap (*reference)(const Problem& problem) = nullptr;
  // Throws a Mismatch. Without one, outputs must equal the reference's.
  Certainty (*judge)(const Problem& problem, const TensorMap& outputs) = nullptr;
  std::string judged_by = "equality with the reference";
  bool judges_status = false;  // Otherwise a kernel must report a data fault exactly when the reference does.
  bool may_synchronise = false;
  int quick_cases = 64;

  [[nodiscard]] std::vector<std::string> scalar_names() const;
  [[nodiscard]] bool has_status() const;

  [[nodiscard]] Problem make_problem(const Scalars& choices, std::uint64_t seed,
                                     const Floats* real_layer = nullptr) const;
  [[nodiscard]] Job make_job(const Problem& problem, std::uint64_t seed) const;
  // The reference's outputs with `status`; after a data fault, `status` alone.
  [[nodiscard]] TensorMap expected(const Problem& problem) const;
  // For a problem from a file: throws an InputError unless it is one of this contract. Returns expected().
  TensorMap validate(const Problem& problem) const;
  Certainty judge_outputs(const Problem& problem, const TensorMap& outputs) const;
};

const std::vector<Contract>& all_contracts();
// Throws an InputError that lists the known ones.
const Contract& find_contract(std::string_view name);

}  // namespace quantcheck
