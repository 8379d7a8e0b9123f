// Faults in reading or writing codes, zero points and scales.
#include <fmt/ranges.h>

#include "properties/diagnosis/known_faults.hpp"
#include "reference/formats/bit_stream.hpp"
#include "reference/formats/exl2/groups.hpp"
#include "reference/formats/marlin/layout.hpp"

namespace quantcheck {
namespace {

Alterations zero_point_off_by_one(const Witness& witness) {
  Alterations forms;
  for (const int step : {1, -1}) {
    const char* direction = step > 0 ? "high" : "low";
    forms.push_back({.detail = fmt::format("takes every zero point one too {}", direction),
                     .layer = [=](ScaledMatrix& layer) { layer.zeros.array() += step; }});
    forms.push_back({.detail = fmt::format("takes every zero point one too {}, wrapping round", direction),
                     .layer = [=](ScaledMatrix& layer) {
                       layer.zeros =
                           layer.zeros.unaryExpr([&](int zero) { return (zero + step) & top_code(layer.bits); });
                     }});
  }
  std::ranges::move(other_choices(witness, {"zero_reader", "zero_writer"}), std::back_inserter(forms));
  return forms;
}

Alterations zero_point_ignored(const Witness& /*witness*/) {
  return {{.detail = "takes the middle code for every zero point",
           .layer = [](ScaledMatrix& layer) { layer.zeros.setConstant(middle_code(layer.bits)); }},
          {.detail = "subtracts no zero point", .layer = [](ScaledMatrix& layer) { layer.zeros.setZero(); }}};
}

Alterations wrong_sign(const Witness& witness) {
  Alterations forms{{.detail = "adds the zero point", .layer = [](ScaledMatrix& layer) { layer.zeros = -layer.zeros; }},
                    {.detail = "subtracts the code from the zero point",
                     .layer = [](ScaledMatrix& layer) { layer.scales = -layer.scales; }},
                    {.detail = "reads codes as signed", .layer = [](ScaledMatrix& layer) {
                       require(layer.element.is_integer(), "only integers have a signed form");
                       layer.codes =
                           layer.codes.unaryExpr([&](int code) { return code - 2 * (code & middle_code(layer.bits)); });
                     }}};
  for (const auto& [name, tensor] : witness.outputs) {
    if (!is_floating(tensor.dtype())) continue;
    forms.push_back({.detail = "negates " + name, .outputs = [name](TensorMap& expected) {
                       Tensor values = tensor_named(expected, name);
                       for (Index i = 0; i < values.size(); ++i) values.set(i, -values.at(i));
                       expected[name] = values;
                     }});
  }
  return forms;
}

std::vector<std::string> packed_tensors(const Contract& contract, const TensorMap& tensors, DType dtype) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) {
    const auto role = std::ranges::find(contract.tensors, name, &TensorRole::name);
    if (role == contract.tensors.end() || tensor.dtype() != dtype) continue;
    if (role->content == Content::kPackedCodes || role->content == Content::kPackedZeroPoints) names.push_back(name);
  }
  return names;
}

Alterations nibbles_swapped_in_bytes(const Witness& witness) {
  Alterations forms;
  for (const std::string& name : packed_tensors(*witness.contract, witness.problem.inputs, DType::kU8)) {
    forms.push_back({.detail = fmt::format("reads each byte of {} with its nibbles swapped", name),
                     .inputs = [name](Problem& problem) {
                       for (std::byte& pair : problem.inputs.at(name).bytes())
                         pair = (pair << kNibbleBits) | (pair >> kNibbleBits);
                     }});
  }
  return forms;
}

Alterations nibble_order(const Witness& witness) {
  using Reorder = std::function<Words(const Words&)>;
  const auto reversed = [](int bits) -> Reorder {
    return [bits](const Words& words) -> Words {
      const Words column = words.reshaped<Eigen::RowMajor>(words.size(), 1);
      return pack_rows(unpack_rows(column, bits).rowwise().reverse(), bits)
          .reshaped<Eigen::RowMajor>(words.rows(), words.cols());
    };
  };
  const std::vector<std::pair<std::string, Reorder>> orders{{"in the order 0 2 4 6 1 3 5 7", interleave_nibbles},
                                                            {"in the order 0 4 1 5 2 6 3 7", deinterleave_nibbles},
                                                            {"with its nibbles reversed", reversed(kNibbleBits)},
                                                            {"with its bytes reversed", reversed(8)},
                                                            {"with its 2-bit fields reversed", reversed(2)}};
  Alterations forms = nibbles_swapped_in_bytes(witness);
  for (const bool reads : {true, false}) {
    const std::vector<std::string> all =
        packed_tensors(*witness.contract, reads ? witness.problem.inputs : witness.outputs, DType::kI32);
    std::vector<std::vector<std::string>> choices;
    choices.reserve(all.size() + 1);
    for (const std::string& name : all) choices.push_back({name});
    if (all.size() > 1) choices.push_back(all);
    for (const std::vector<std::string>& names : choices) {
      for (const auto& [order, reorder] : orders) {
        const auto change = [names, reorder](TensorMap& tensors) {
          for (const std::string& name : names)
            tensors[name] = as_i32(reorder(to_matrix<std::uint32_t>(tensor_named(tensors, name))));
        };
        Alteration& form = forms.emplace_back(Alteration{
            fmt::format("{} each word of {} {}", reads ? "reads" : "writes", fmt::join(names, " and "), order)});
        if (reads) {
          form.inputs = [change](Problem& problem) { change(problem.inputs); };
        } else {
          form.outputs = change;
          form.values_per_element = kNibblesPerWord;
        }
      }
    }
  }
  return forms;
}

Alterations straddle_ignored(const Witness& /*witness*/) {
  Alterations forms;
  for (const int unit : {1, 8}) {
    for (const bool zeros_too : {false, true}) {
      // `unit` codes at a time are taken from the word in which the first of them starts.
      const auto kept_bits = [unit](Index position, int bits) {
        const Index word_end = (position / unit * unit * bits / kWordBits + 1) * kWordBits;
        return top_code(static_cast<int>(std::clamp<Index>(word_end - position * bits, 0, bits)));
      };
      const auto cut_codes = [=](Problem& problem) {
        const int bits = problem.scalars.small("bits");
        const Codes codes = unpack_columns(problem.words("qweight"), bits);
        const Codes zeros = unpack_rows(problem.words("qzeros"), bits);
        const auto cut_code = [&](Index k, Index n) { return codes(k, n) & kept_bits(k, bits); };
        const auto cut_zero = [&](Index g, Index n) { return zeros(g, n) & kept_bits(n, bits); };
        problem.inputs["qweight"] = as_i32(pack_columns(tabulate<int>(codes.rows(), codes.cols(), cut_code), bits));
        if (zeros_too)
          problem.inputs["qzeros"] = as_i32(pack_rows(tabulate<int>(zeros.rows(), zeros.cols(), cut_zero), bits));
      };
      forms.push_back({.detail = "loses the bits of a code that lie in the next word", .inputs = cut_codes});
    }
  }
  return forms;
}

// Each expert has an order of its own, in a row of that input.
std::function<void(Problem&)> replace_orders(const std::string& name,
                                             const std::function<Indices(const Indices&)>& change) {
  return [=](Problem& problem) {
    Codes orders = problem.codes(name);
    for (auto order : orders.rowwise()) std::ranges::copy(change({order.begin(), order.end()}), order.begin());
    problem.inputs[name] = to_tensor(problem.input(name).dtype(), orders).reshaped(problem.input(name).shape());
  };
}

Alterations row_order_ignored(const Witness& witness) {
  Alterations forms;
  if (witness.has("g_idx") && witness.problem.scalars.contains("group_size")) {
    const Index size = witness.problem.scalars.integer("group_size");
    forms.push_back({.detail = "ignores g_idx, and puts row i in group i / group_size",
                     .inputs = replace_orders("g_idx", [size](const Indices& groups) {
                       return consecutive_groups(std::ssize(groups), size);
                     })});
  }
  for (const std::string name : {"perm", "q_invperm"}) {
    if (!witness.has(name)) continue;
    const bool may_decline = std::ranges::count(witness.contract->scalars, "has_perm", &ScalarRole::name) != 0;
    const std::string way_out = may_decline ? " (which accepts = \"has_perm=0\" would allow)" : "";
    forms.push_back(
        {.detail = fmt::format("ignores {}{}", name, way_out),
         .inputs = replace_orders(name, [](const Indices& order) { return identity_order(std::ssize(order)); })});
    forms.push_back(
        {.detail = fmt::format("applies {} the wrong way round", name), .inputs = replace_orders(name, inverse_order)});
  }
  return forms;
}

// The scales, and perhaps the zero points, come from place(group, column) instead.
template <class Place>
void add_scale_moves(Alterations& forms, const std::string& whence, Place place) {
  for (const auto& [what, scales, zeros] :
       {std::tuple("scale", true, false), std::tuple("scale and zero point", true, true),
        std::tuple("zero point", false, true)}) {
    forms.push_back({.detail = fmt::format("takes the {} of {}", what, whence),
                     .layer = [place, scales, zeros](ScaledMatrix& layer) {
                       const auto move = [&]<class T>(const Matrix<T>& given) {
                         return tabulate<T>(given.rows(), given.cols(), [&](Index g, Index n) {
                           const auto [row, column] = place(g, n, given.rows(), given.cols());
                           return given(std::clamp<Index>(row, 0, given.rows() - 1),
                                        std::clamp<Index>(column, 0, given.cols() - 1));
                         });
                       };
                       if (scales) layer.scales = move(layer.scales);
                       // An offset takes the place of a zero point.
                       if (zeros && layer.zeros.size() == 0) layer.offsets = move(layer.offsets);
                       if (zeros) layer.zeros = move(layer.zeros);
                     }});
  }
}

Alterations neighbours_scale(const Witness& /*witness*/) {
  Alterations forms;
  for (const Index step : {1, -1}) {
    const std::string side = step > 0 ? "the next " : "the previous ";
    add_scale_moves(forms, side + "group", [=](Index g, Index n, Index, Index) { return std::pair(g + step, n); });
    add_scale_moves(forms, side + "group",
                    [=](Index g, Index n, Index groups, Index) { return std::pair((g + step + groups) % groups, n); });
    add_scale_moves(forms, side + "column", [=](Index g, Index n, Index, Index) { return std::pair(g, n + step); });
    add_scale_moves(forms, side + "column", [=](Index g, Index n, Index, Index columns) {
      return std::pair(g, (n + step + columns) % columns);
    });
  }
  add_scale_moves(forms, "the other column of its pair",
                  [](Index g, Index n, Index, Index) { return std::pair(g, n ^ 1); });
  add_scale_moves(forms, "the first column of its pair",
                  [](Index g, Index n, Index, Index) { return std::pair(g, n & ~1); });
  add_scale_moves(forms, "the other group of its pair",
                  [](Index g, Index n, Index, Index) { return std::pair(g ^ 1, n); });
  return forms;
}

Alterations wrong_group(const Witness& witness) {
  Alterations forms;
  const auto regroup = [&](const std::string& detail, auto group_of) {
    forms.push_back({.detail = detail, .layer = [group_of](ScaledMatrix& layer) {
                       const Indices before = layer.g_idx;
                       for (Index k = 0; k < std::ssize(before); ++k)
                         layer.g_idx[k] =
                             static_cast<int>(std::min<Index>(group_of(k, before), layer.scales.rows() - 1));
                     }});
  };
  const Scalars& scalars = witness.problem.scalars;
  const ScalarRole* group_size = witness.contract->scalar_for(Purpose::kGroupSize);
  for (const Index rows : {128, 64, 32, 16}) {
    regroup(fmt::format("steps to the next group every {} rows", rows),
            [=](Index k, const Indices&) { return k / rows; });
    if (group_size == nullptr) continue;
    const Index size = rows_per_group(scalars.integer("k"), scalars.integer(group_size->name));
    regroup(fmt::format("finds a tile's group as tile * ({} / group_size)", rows),
            [=](Index k, const Indices&) { return k / rows * (rows / size) + k % rows / size; });
    regroup(fmt::format("keeps one group for {} rows", rows),
            [=](Index k, const Indices& groups) { return groups[k / rows * rows]; });
  }
  regroup("changes group one row late",
          [](Index k, const Indices& groups) { return groups[std::max<Index>(k - 1, 0)]; });
  regroup("changes group one row early",
          [](Index k, const Indices& groups) { return groups[std::min(k + 1, std::ssize(groups) - 1)]; });
  add_scale_moves(forms, "the first group", [](Index, Index n, Index, Index) { return std::pair(Index{0}, n); });
  add_scale_moves(forms, "the group's number modulo 8",
                  [](Index g, Index n, Index, Index) { return std::pair(g % kNibblesPerWord, n); });
  regroup("keeps a group's number in 8 bits",
          [](Index k, const Indices& groups) { return static_cast<std::uint8_t>(groups[k]); });
  return forms;
}

Alterations scale_order(const Witness& witness) {
  const bool reads = witness.has("marlin_scales");
  if (!reads && !witness.outputs.contains("marlin_scales")) return {};
  Alterations forms;
  for (const auto& [order, rows] : {std::pair("the order for grouped scales", 2),
                                    std::pair("the order for a single row", 1), std::pair("plain order", 0)}) {
    // Marlin's two orders are told apart by the number of rows.
    const auto apply = [rows](const Floats& scales, Floats (*reorder)(const Floats&)) {
      Floats result = scales;
      if (rows == 0) return result;
      for (Index g = 0; g < scales.rows(); ++g) result.row(g) = reorder(scales.row(g).replicate(rows, 1)).row(0);
      return result;
    };
    Alteration& form =
        forms.emplace_back(Alteration{fmt::format("{} the scales in {}", reads ? "reads" : "writes", order)});
    if (reads) {
      form.inputs = [apply](Problem& problem) {
        problem.inputs["marlin_scales"] =
            as_f16(marlin::permute_scales(apply(problem.floats("marlin_scales"), marlin::restore_scales)));
      };
    } else {
      form.outputs = [apply](TensorMap& expected) {
        expected["marlin_scales"] =
            as_f16(apply(marlin::restore_scales(to_matrix<float>(expected["marlin_scales"])), marlin::permute_scales));
      };
    }
  }
  return forms;
}

Alterations scale_type(const Witness& witness) {
  const auto each_scale = [](float (*change)(float)) {
    return [change](ScaledMatrix& layer) { layer.scales = layer.scales.unaryExpr(change).eval(); };
  };
  Alterations forms{
      {.detail = "reads the bits of fp16 scales as bf16",
       .layer = each_scale([](float scale) { return bfloat16_value(half_bits(scale)); })},
      {.detail = "rounds the scales to fp16", .layer = each_scale([](float scale) { return round_to_half(scale); })},
      {.detail = "rounds the scales to bf16",
       .layer = each_scale([](float scale) { return bfloat16_value(bfloat16_bits(scale)); })},
      {.detail = "flushes subnormal scales to zero",
       .layer = each_scale([](float scale) { return std::abs(scale) < kHalfFormat.smallest_normal ? 0 : scale; })}};
  if (!witness.has("q_scale_max")) return forms;
  forms.push_back({.detail = "flushes a subnormal scale step to zero", .inputs = [](Problem& problem) {
                     Tensor& maxima = problem.inputs["q_scale_max"];
                     for (Index g = 0; g < maxima.size(); ++g) {
                       if (maxima.at(g) * problem.scalars.real("prescale") / exl2::kLargestSquaredCode <
                           kHalfFormat.smallest_normal)
                         maxima.set(g, 0);
                     }
                   }});
  return forms;
}

}  // namespace

Alterations other_choices(const Witness& witness, std::initializer_list<std::string_view> scalars) {
  Alterations forms;
  for (const Axis& axis : witness.contract->axes) {
    if (std::ranges::count(scalars, axis.name) == 0 || !witness.problem.scalars.contains(axis.name)) continue;
    for (const Scalar& value : axis.values) {
      if (value == witness.problem.scalars.at(axis.name)) continue;
      forms.push_back({.detail = fmt::format("behaves as for {}={}", axis.name, describe(value)),
                       .inputs = [name = axis.name, value](Problem& problem) { problem.scalars[name] = value; }});
    }
  }
  return forms;
}

std::vector<KnownFault> layout_faults() {
  return {{"zero_point_off_by_one", zero_point_off_by_one},
          {"nibble_order", nibble_order},
          {"row_order_ignored", row_order_ignored},
          {"straddle_ignored", straddle_ignored, Stage::kReadsGptqWords},
          {"zero_point_ignored", zero_point_ignored},
          {"wrong_sign", wrong_sign},
          {"scale_order", scale_order},
          {"wrong_group", wrong_group},
          {"neighbours_scale", neighbours_scale},
          {"scale_type", scale_type}};
}

}  // namespace quantcheck
