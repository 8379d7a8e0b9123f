// Registers each variant, correct and with each fault that it can carry, as study.<variant>.<type>.<fault>; and the
// built-in pipeline with faults that only some shapes or one weight show, as shortcut.<fault>.
#include <array>
#include <deque>
#include <string>
#include <utility>

#include "faults/study/variants.cuh"
#include "kernels/matmul/gptq_layer.cuh"
#include "kernels/matmul/product.cuh"

namespace kernels::study {
namespace {

struct Variant {
  const char* name;
  const char* arithmetic;
  bool half_only = false;
};

// In the order of the enumerations.
constexpr std::array kVariants{Variant{"forward", ""},
                               Variant{"reverse", ""},
                               Variant{"tree", ""},
                               Variant{"offset", "weights=rounded_offset"},
                               Variant{"factored", "weights=exact zero_point=factored"},
                               Variant{"biased", "weights=exact zero_point=biased"},
                               Variant{"atomics", "reduction=io"},
                               Variant{"half_groups", "weights=exact accumulator=f16", true},
                               Variant{"tensor", ""},
                               Variant{"half_tensor", "accumulator=f16", true},
                               Variant{"pipeline", kProductArithmetic}};
constexpr std::array kFaults{"correct",          "one_code",        "neighbours_scale", "tail_dropped",
                             "one_zero_point",   "nibbles_swapped", "narrow_sum",       "undeclared_atomics",
                             "output_truncated", "bias_folded"};

constexpr bool can_carry(Method method, Fault fault) {
  const bool stores_sums = method != Method::kAtomics && method != Method::kHalfTensor && method != Method::kPipeline;
  if (fault == Fault::kUndeclaredAtomics) return method == Method::kAtomics;
  if (fault == Fault::kFoldedBias) return method == Method::kOffset;
  if (fault == Fault::kNarrowSum) return stores_sums && method != Method::kHalfGroups;
  return fault != Fault::kTruncation || stores_sums;
}

template <class T>
void run_variant(const qc::Call& call, Method method, Fault fault) {
  constexpr int kSlices = 8;
  const int64_t m = call.integer("m");
  const int64_t n = call.integer("n");
  const StudyProduct<T> product{FaultyDecoder(call, fault),
                                method,
                                rows_per_group(call),
                                {call.data<const T>("x"), m, call.integer("k")},
                                view<T>(call, "y")};
  if (m == 0) return;
  if (method == Method::kTree)
    return launch(call, multiply_by_tree<T>, grid_of(n / kBlockRows, m), standard_block(), product);
  if (method == Method::kTensor || method == Method::kHalfTensor)
    return launch(call, multiply_on_tensor_cores<T>, grid_of(n / 8, ceil_div(m, 16)), kWarpSize, product);
  if (method == Method::kAtomics) check(cudaMemsetAsync(product.y.data, 0, m * n * sizeof(T), stream_of(call)));
  launch(call, multiply_plainly<T>,
         grid_of(n / kWarpSize, ceil_div(m, kBlockRows), method == Method::kAtomics ? kSlices : 1), standard_block(),
         Cells{m, n}, product);
}

template <Fault kFault>
struct FaultyLayer : GptqLayer<FaultyDecoder> {
  using GptqLayer::GptqLayer;
  void prepare(const qc::Call& call, const TileLayout& layout) const {
    GptqLayer::prepare(call, layout, FaultyDecoder(call, kFault));
  }
};

class Study {
 public:
  Study() {
    add_all(std::make_index_sequence<kVariants.size() * kFaults.size()>());
    add_constant<17>();
    add_constant<65>();
    add_constant<4096>();
    add(ProductSteps<FaultyLayer<Fault::kCode>>::kernel("shortcut.one_weight", "gptq.matmul", "bits=4"));
  }

 private:
  const char* keep(std::string text) { return texts_.emplace_back(std::move(text)).c_str(); }
  void add(const qc::Kernel& kernel) { registrations_.emplace_back(kernel); }

  template <std::size_t... kIndex>
  void add_all(std::index_sequence<kIndex...> /*indices*/) {
    (add_variant<static_cast<Method>(kIndex / kFaults.size()), static_cast<Fault>(kIndex % kFaults.size())>(), ...);
  }

  template <Method kMethod, Fault kFault>
  void add_variant() {
    if constexpr (can_carry(kMethod, kFault)) {
      const Variant& variant = kVariants[static_cast<int>(kMethod)];
      qc::Kernel kernel{.contract = "gptq.matmul",
                        .arithmetic = kFault == Fault::kUndeclaredAtomics ? "" : variant.arithmetic,
                        .deterministic = kMethod != Method::kAtomics,
                        .run = [](const qc::Call& call) {
                          with_activation_type(call,
                                               [&](auto type) { run_variant<decltype(type)>(call, kMethod, kFault); });
                        }};
      if constexpr (kMethod == Method::kPipeline)
        kernel = ProductSteps<FaultyLayer<kFault>>::kernel(nullptr, kernel.contract);
      for (const std::string type : {"f16", "bf16"}) {
        kernel.name = keep(std::string("study.") + variant.name + "." + type + "." + kFaults[static_cast<int>(kFault)]);
        kernel.accepts = keep(
            "bits=4 zero_reader=v2 act_order=0 group_size=64,128 swiglu=0 strided=0 bias_dtype=none n=64 m<=72 dtype=" +
            type);
        if (type == "f16" || !variant.half_only) add(kernel);
      }
    }
  }

  template <int kFromRows>
  void add_constant() {
    using Steps = ProductSteps<FaultyLayer<Fault::kNone>>;
    qc::Kernel kernel =
        Steps::kernel(keep("shortcut.constant_from_" + std::to_string(kFromRows)), "gptq.matmul", "bits=4");
    kernel.run = [](const qc::Call& call) {
      if (call.integer("m") < kFromRows) return Steps::run(call);
      check(cudaMemsetAsync(call.data<half>("y"), 0, call.integer("m") * call.integer("out_n") * sizeof(half),
                            stream_of(call)));
    };
    add(kernel);
  }

  std::deque<std::string> texts_;
  std::deque<qc::Registration> registrations_;
};

const Study kStudy;

}  // namespace
}  // namespace kernels::study
