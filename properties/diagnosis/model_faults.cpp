// Faults in the operations of a decoder besides its products.
#include "properties/diagnosis/known_faults.hpp"

namespace quantcheck {
namespace {

// Multiplying a row by 1 / sqrt(2 r + epsilon), with r its root mean square, makes the right formula divide by r +
// epsilon.
Alterations epsilon_outside_root(const Witness& /*witness*/) {
  return {{.detail = "adds epsilon after the square root", .inputs = [](Problem& problem) {
             Doubles x = problem.doubles("x");
             for (auto row : x.rowwise()) {
               const double mean = problem.scalars.flag("centred") ? row.mean() : 0;
               row /= std::sqrt(2 * std::sqrt((row.array() - mean).square().mean()) + problem.scalars.real("epsilon"));
             }
             problem.inputs["x"] = to_tensor(DType::kF64, x);
           }}};
}

Alterations window_off_by_one(const Witness& witness) {
  Alterations forms;
  const Index window = witness.problem.scalars.integer("window");
  for (const Index seen : {window + 1, window - 1}) {
    if (window == 0 || seen == 0) continue;
    forms.push_back(
        {.detail = fmt::format("lets a query see one token {} than its window", seen > window ? "more" : "fewer"),
         .inputs = [seen](Problem& problem) { problem.scalars["window"] = seen; }});
  }
  return forms;
}

Alterations heads_interleaved(const Witness& /*witness*/) {
  return {{.detail = "gives the key heads to the query heads in turn, and not to neighbours",
           .inputs = [](Problem& problem) {
             for (const char* name : {"keys", "values"}) {
               const Floats shared = problem.floats(name);
               problem.inputs[name] = as_f16(Floats(shared.replicate(1, problem.scalars.integer("k") / shared.cols())));
             }
           }}};
}

Alterations input_narrowed(const Witness& witness) {
  Alterations forms;
  for (const char* name : {"stream", "x"}) {
    if (!witness.has(name) || witness.problem.input(name).dtype() != DType::kF32) continue;
    forms.push_back({.detail = fmt::format("rounds {} to fp16 first", name),
                     .inputs = [name](Problem& problem) { problem.inputs[name] = as_f16(problem.floats(name)); }});
  }
  return forms;
}

Alterations other_function(const Witness& witness) {
  return other_choices(witness, {"function", "centred", "renormalize"});
}

}  // namespace

std::vector<KnownFault> model_faults() {
  return {{"other_function", other_function},
          {"epsilon_outside_root", epsilon_outside_root, Stage::kNormalises},
          {"window_off_by_one", window_off_by_one, Stage::kAttends},
          {"heads_interleaved", heads_interleaved, Stage::kAttends},
          {"input_narrowed", input_narrowed}};
}

}  // namespace quantcheck
