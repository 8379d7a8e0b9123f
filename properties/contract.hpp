// A contract names an operation and its tensors, and brings its generator, reference and judge.
// A new one is a function in contracts/, listed in contract.cpp.
#pragma once

#include <functional>
#include <set>
#include <span>

#include "device/subject.hpp"
#include "properties/data.hpp"
#include "properties/declared_key.hpp"
#include "properties/judges/verdict.hpp"
#include "properties/problem.hpp"
#include "properties/products/judge.hpp"
#include "properties/rounding/quantization.hpp"
#include "reference/formats/tensor_form.hpp"

namespace quantcheck {

// What generic code may ask a contract about its scalars.
enum class Purpose : std::uint8_t { kOther, kRows, kGroupSize, kGroupCount };

struct ScalarRole {
  std::string name;
  std::string meaning;
  Purpose purpose = Purpose::kOther;
  // A problem that leaves it out has this value. Kernels always get it.
  std::optional<Scalar> usual;
};

struct TensorRole {
  std::string name;
  Role role;
  DType dtype;
  std::vector<std::string> shape;  // Scalars and numbers, joined by * and /.
  std::string meaning;
  std::string only_if;                     // Scalars that must not be 0, as in "a and not b".
  std::string dtype_scalar;                // If given, it names the type; "none" leaves the tensor out.
  std::vector<std::string> outer_strides;  // Scalars, for all axes but the last; empty if dense.
  std::string strided_if;                  // A scalar; while it is 0, the tensor is dense all the same.
  Content content = Content::kValues;
  bool may_be_none = false;  // By its dtype_scalar.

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

// What a contract for y = x W + bias can do besides. All of it is required, unless it says otherwise.
struct ProductAbilities {
  std::function<Product(const Problem& problem)> read;
  // Parses a kernel's declaration, for an output of that type.
  std::function<Arithmetic(const std::string& declaration, DType dtype)> arithmetic;
  std::function<Notes(const Scalars& choices)> notes;
  // These three need only the scalars, x and its scales.
  std::function<ScaledMatrix(const Problem& problem)> read_activations;
  // Makes x dense, with these of its rows, and sets the scalars that describe it.
  std::function<void(Problem& problem, const Indices& rows)> keep_rows;
  // x and its scales for a layer that is already drawn: normal values, or those that make the sums exact.
  std::function<TensorMap(const Scalars& choices, const Problem& layer, bool exact, std::uint64_t seed)>
      draw_activations;
  std::vector<std::string> weights;  // The inputs that a benchmark keeps cold, and whose bytes it counts.
  std::string first_accepts;         // What `quantcheck new` starts from.
  // Optional, for the formats that are sharded as checkpoints: each rank's problem.
  std::function<std::vector<Problem>(const Problem& problem)> split;
  // Optional: in what ways the declared arithmetic narrows the data of such a case.
  std::function<std::vector<std::string>(const Scalars& choices)> narrowing;
};

// Of a contract in which one product feeds the next.
struct ChainAbilities {
  std::function<Arithmetic(const std::string& declaration, DType dtype)> arithmetic;
  // Every right y, if each product is first changed so.
  std::function<AllowedProducts(const Problem& problem, const std::function<void(Product&)>& change)> allowed;
  std::string first_accepts;  // As a product's.
};

// Of a contract whose layer has a leading axis of experts. A benchmark needs them.
struct ExpertAbilities {
  struct Use {
    Index experts;  // That have a route.
    Index routes;
    Index weights_per_route;
  };

  std::vector<std::string> weights;  // As a product's.
  std::function<Use(const Problem& problem)> use;
  // Judges a few routes of a layer that is too large to judge whole. Throws a Mismatch.
  std::function<void(const Problem& problem, const Tensor& y)> judge_sample;
};

struct DequantizerAbilities {
  std::function<ScaledMatrix(const Problem& problem)> read;
  // The outputs for such a matrix, which diagnosis may have altered.
  std::function<TensorMap(const Problem& problem, const ScaledMatrix& matrix)> expand =
      [](const Problem&, const ScaledMatrix& matrix) -> TensorMap { return {{"weight", as_f16(dequantize(matrix))}}; };
};

// Of a contract that is no product, and whose kernels declare their rounding rules all the same.
struct RoundingAbilities {
  std::vector<std::string> keys;  // Of their `arithmetic`.
  // Optional: gives zeros to the elements of the outputs that the declaration leaves unwritten.
  std::function<void(const Problem& problem, TensorMap& outputs)> clear_padding;
  ReadQuantization quantization;  // Of an activation quantizer alone.
};

// Which quantized layers of a model it can be given as they are stored.
enum class OwnCodes : std::uint8_t { kNone, kIntegers, kSymmetricIntegers, kExl2, kNarrow };

// The work that a kernel has to do. Diagnosis tries a known fault only where its stage is.
enum class Stage : std::uint8_t {
  kMultiplies,
  kReadsGptqWords,
  kReadsTrellis,
  kWritesTrellis,
  kScalesRotations,
  kRoundsToCodes,
  kSearchesScales,
  kAccumulatesHessian,
  kOrdersChannels,
  kFactorsHessian,
  kNormalises,
  kAttends,
  kReadsNarrowOperands,
  kQuantizesBlocks,
  kSwizzlesScales,
  kDeclaresRounding,
  kSortsRoutes,
  kFollowsRoutes,
  kMixesExperts,
};

// What a kernel may do with an element of an output.
enum class Mark : std::uint8_t {
  kJudged,
  kFree,       // It may hold anything, or stay unwritten.
  kUntouched,  // It must not be written.
};
// For each element. An output that is left out is judged whole.
using Marks = std::map<std::string, std::vector<Mark>>;
void clear_unjudged(const Marks& marks, TensorMap& outputs);  // Gives them zeros.

struct Contract {
  std::string name;
  std::string summary;
  std::vector<ScalarRole> scalars;
  std::vector<TensorRole> tensors;

  std::vector<Axis> axes;
  // Makes one value from each axis into a valid problem's scalars, or returns false.
  std::function<bool(Scalars& choices, const Acceptance& rules)> derive;
  std::function<TensorMap(Data& data)> generate;

  // Leaves out `status`, and throws a DataError where a kernel must set it.
  std::function<TensorMap(const Problem& problem)> reference;
  // Throws a Mismatch. Without one, outputs must equal the reference's.
  std::function<Certainty(const Problem& problem, const TensorMap& outputs)> judge;
  // Optional. Once a problem has passed, runs related ones and compares their outputs. Throws a Mismatch.
  std::function<void(const Problem& problem, const RunProblem& run, Traits& traits)> relate;
  // Optional. Where an element is not judged, the judge finds a zero.
  std::function<Marks(const Problem& problem)> marks;
  // Optional, where some elements may come in any order: puts them into the reference's.
  std::function<void(const Problem& problem, TensorMap& outputs)> settle_order;

  // Optional, if its kernels declare the weights' format: the contract for such a declaration. Throws an InputError.
  std::function<Contract(const std::string& format)> in_format;
  std::string format;  // The declaration that this one is for.

  // A user's own contract lists no tensors, and draws each problem whole (own_contract.hpp).
  std::function<Problem(const Scalars& choices, std::uint64_t seed)> draw_own_problem;

  // What it can do. The checker goes by these alone, and never by a name.
  std::optional<ProductAbilities> product;
  std::optional<ChainAbilities> chain;
  std::optional<ExpertAbilities> experts;
  std::optional<DequantizerAbilities> dequantizer;
  std::optional<RoundingAbilities> rounding;
  bool is_own = false;  // A user wrote it, in Python.
  OwnCodes own_codes = OwnCodes::kNone;
  std::set<Stage> stages;
  // Optional: cuts a live call down to a part that stands for it, and is quick to judge.
  std::function<void(Problem& problem, TensorMap& outputs)> keep_sample;
  // The input whose rows are tokens. Each row of an output depends on its own row of this alone.
  std::string activations;
  std::vector<std::string> with_activations;  // The inputs that change with it, such as its scales or its routes.
  bool has_layer = false;  // All its other inputs are one layer, which is prepared once for any number of rows.
  std::vector<Variation> variations;
  std::vector<Scalars> large_choices;  // Large cases take these in turn.
  std::vector<Scalars> large_cases;    // Further ones, which no single size leads to.
  // Those with the longest grids, which must run whole. They are for outputs with marks: there the last blocks may
  // rightly be idle, so a sample cannot show that a grid is too short.
  std::vector<Scalars> longest_cases;
  // Optional: those besides outputs of zeros.
  std::function<std::vector<Decoy>(const Problem& problem, Random& random)> decoys;
  // Rules that hold for a kernel that has none of its own on that scalar.
  std::vector<std::string> usual_rules;
  Scalars constants;              // What is the same in all its problems, and so is no argument.
  bool has_fresh_inputs = false;  // In a model they were just computed, so a benchmark leaves them in the cache.

  std::string judged_by = "equality with the reference";
  bool judges_status = false;  // Otherwise a kernel must report a data fault exactly when the reference does.
  bool may_synchronise = false;
  // A large case with more weights than this is too slow to judge, and only its addresses are checked.
  double most_judged_weights = HUGE_VAL;
  int quick_cases = 64;
  // Those that can make a difference to its outputs. Empty if its kernels declare no arithmetic.
  DeclaredKeys arithmetic_keys;
  // Only `declare` runs these. They tell apart declarations that a kernel could both pass a check with.
  std::vector<Variation> telling_variations;

  [[nodiscard]] std::vector<std::string> scalar_names() const;
  [[nodiscard]] bool has_status() const;
  [[nodiscard]] bool is_of_activations(const std::string& input) const;
  // Null if it has none for that.
  [[nodiscard]] const ScalarRole* scalar_for(Purpose purpose) const;
  [[nodiscard]] bool has_rows() const { return scalar_for(Purpose::kRows) != nullptr; }
  // Whether a case has at least so many. Without rows, any case will do.
  [[nodiscard]] bool has_rows_for(const Scalars& choices, Index least) const;
  // For a caller that knows it to be a product.
  [[nodiscard]] const ProductAbilities& as_product() const;
  [[nodiscard]] const ExpertAbilities& as_experts() const;  // Likewise.
  // Whether its kernels declare one, which its problems then carry in their notes.
  [[nodiscard]] bool has_arithmetic() const { return product || chain || rounding; }
  [[nodiscard]] bool can_split() const { return product && product->split != nullptr; }
  // A kernel's rules, with the usual ones. Throws an InputError for a bad rule.
  [[nodiscard]] Acceptance rules(const std::string& accepts) const;
  // With the usual values of those that it leaves out.
  [[nodiscard]] Scalars completed(Scalars given) const;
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
  // Gives zeros to the elements that are not judged, by their marks or under the declared arithmetic. It also
  // settles the order of those that may have any.
  void clear_padding(const Problem& problem, TensorMap& outputs) const;
  // Describes the first element that must not be written, and whose bytes are none of these poisons.
  [[nodiscard]] std::optional<std::string> find_written_padding(const Problem& problem, const TensorMap& outputs,
                                                                std::span<const std::byte> poisons) const;
};

bool has_only_finite_inputs(const Problem& problem);
// From "f16", "bf16" or "f32".
DType float_dtype(const std::string& name);
// Of the tensor that holds such elements: those, "e4m3", "e5m2" or "int8"; "e2m1" and "q8_1" are packed into bytes.
DType tensor_dtype(const std::string& name);

const std::vector<Contract>& all_contracts();
// Throws an InputError that lists the known ones. Without a format, a contract that needs one has its first example.
// Equal arguments give the same object, which lives as long as the program.
const Contract& find_contract(std::string_view name, const std::string& format = {});
// Also throws one if the kernel must declare a format, and does not.
const Contract& contract_of(const KernelInfo& kernel);

}  // namespace quantcheck
