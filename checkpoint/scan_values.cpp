// The faults that only a tensor's values show.
#include "checkpoint/checkpoint.hpp"
#include "checkpoint/columns.hpp"
#include "checkpoint/module_names.hpp"
#include "checkpoint/survey.hpp"
#include "checkpoint/zero_conventions.hpp"
#include "reference/formats/awq/layout.hpp"
#include "reference/formats/exl2/layout.hpp"
#include "reference/formats/row_format.hpp"

namespace quantcheck {
namespace {

Survey check_tensor(Checkpoint& checkpoint, const std::string& name, bool may_be_zero, int field_bits = 0) {
  constexpr Index kSuspectZeroBytes = Index{1} << 20;
  Survey survey = survey_tensor(checkpoint.files, name, field_bits);
  const TensorSpec& spec = checkpoint.files.spec(name);
  if (survey.first_not_finite)
    checkpoint.add(Remark::kDamaged, "not_finite", name,
                   fmt::format("its element {} is NaN or infinite", spec.position(*survey.first_not_finite)));
  if (may_be_zero || spec.elements() == 0) return survey;
  if (survey.all_zero) {
    checkpoint.add(
        Remark::kDamaged, "all_zero", name,
        fmt::format("all of its {} elements are 0, as if it was allocated and never filled", spec.elements()));
  } else if (survey.longest_zero_run >= kSuspectZeroBytes &&
             (!is_floating(spec.dtype) || dtype_size(spec.dtype) == 1)) {
    checkpoint.add(Remark::kWarning, "zero_stretch", name,
                   fmt::format("{} bytes in a row are 0, as in an unfinished download", survey.longest_zero_run));
  }
  return survey;
}

void check_g_idx(Checkpoint& checkpoint, StoredLayer& layer) {
  const bool has_rows = row_format_of(layer) != nullptr;
  const std::string name = child_of(layer.name, has_rows ? kGroupIndexName : "g_idx");
  const Indices g_idx = to_vector<int>(checkpoint.files.read(name));
  // In compressed-tensors, this stands for no reordering.
  if (has_rows && std::ranges::count(g_idx, -1) != 0) return;
  std::vector<Index> sizes(layer.groups);
  for (const int& group : g_idx) {
    if (group < 0 || group >= layer.groups)
      return checkpoint.add(
          Remark::kDamaged, "bad_g_idx", name,
          fmt::format("its element [{}] is {}, and there are {} groups", &group - g_idx.data(), group, layer.groups));
    ++sizes[group];
  }
  layer.has_unequal_groups = layer.group_size > 0 && !layer.fits_group_size(layer.group_size);
  layer.act_order = layer.has_unequal_groups || !std::ranges::is_sorted(g_idx);
  if (layer.has_unequal_groups) return;
  for (Index group = 0; group < layer.groups; ++group) {
    if (sizes[group] == sizes[0] || (group + 1 == layer.groups && sizes[group] > 0 && sizes[group] < sizes[0]))
      continue;
    return checkpoint.add(
        Remark::kDamaged, "bad_g_idx", name,
        fmt::format("it gives group 0 {} rows and group {} {}; only the last may be short, and none empty", sizes[0],
                    group, sizes[group]));
  }
  if (layer.groups > 1) layer.group_size = sizes[0];
}

void check_exl2_tables(Checkpoint& checkpoint, StoredLayer& layer) {
  const auto passes = [&](const char* kind, const char* leaf, const auto& check) {
    const std::string name = child_of(layer.name, leaf);
    const Indices values = to_vector<int>(checkpoint.files.read(name));
    try {
      check(values);
      return true;
    } catch (const InputError& error) {
      checkpoint.add(Remark::kDamaged, kind, name, error.what());
      return false;
    }
  };
  passes("bad_permutation", "q_invperm", [&](const Indices& order) {
    require_permutation(order, layer.k, "it");
    layer.act_order = !std::ranges::is_sorted(order);
  });
  exl2::Groups groups;
  const auto read_groups = [&](const Indices& table) {
    groups = exl2::read_group_table(table, layer.word_rows);
    require(exl2::total_rows(groups) == layer.k, "with the {} rows of q_weight it gives K = {}, and q_invperm has {}",
            layer.word_rows, exl2::total_rows(groups), layer.k);
  };
  if (!passes("bad_groups", "q_groups", read_groups)) return;
  passes("misread_upstream", "q_groups", [&](const Indices&) { exl2::require_readable(groups); });
  layer.symmetric = true;
  const auto has_first_width = [&](const exl2::Group& group) { return group.bits == groups[0].bits; };
  const auto starts_evenly = [&](const exl2::Group& group) {
    return group.first_row == (&group - groups.data()) * groups[0].rows && group.rows <= groups[0].rows;
  };
  if (std::ranges::all_of(groups, has_first_width)) layer.bits = groups[0].bits;
  if (std::ranges::all_of(groups, starts_evenly)) layer.group_size = groups[0].rows;
}

// The GEMV layouts pad with groups whose scales are 0, so these show how many are in use.
void count_gemv_groups(Checkpoint& checkpoint, StoredLayer& layer) {
  const std::string name = child_of(layer.name, "scales");
  const Floats stored = to_matrix<float>(checkpoint.files.read(name));
  const Floats scales = layer.is(awq_gemv_format()) ? stored.transpose() : stored;
  StoredLayer counted = layer;
  for (counted.groups = scales.rows(); counted.groups > 1 && scales.row(counted.groups - 1).isZero(0);)
    --counted.groups;
  if (counted.groups == layer.groups) return;
  counted.group_size = layer.k / counted.groups;
  const bool is_valid = layer.k % counted.groups == 0 && awq::is_gemv_group_size(counted.group_size);
  if (is_valid && counted.tensors() == layer.tensors()) {
    layer = counted;
  } else {
    checkpoint.add(
        Remark::kDamaged, "misshapen", name,
        fmt::format("{} of its groups are in use, which fits no group size at K = {}", counted.groups, layer.k));
  }
}

// Two rotations of 128 values and the largest entry of a codebook can make a weight this many times its scales.
bool may_overflow_exl3(const Checkpoint& checkpoint, const StoredLayer& layer) {
  constexpr float kMostGain = 512;
  float largest = kMostGain;
  for (const char* leaf : {"suh", "svh"}) {
    const std::string name = child_of(layer.name, leaf);
    if (checkpoint.files.has(name)) largest *= to_matrix<float>(checkpoint.files.read(name)).cwiseAbs().maxCoeff();
  }
  return largest > kHalfMax;
}

// By the references, which are slow; but few sound layers have scales that bring them here.
void check_for_overflow(Checkpoint& checkpoint, const StoredLayer& layer) {
  const TensorMap tensors = read_layer(checkpoint.files, layer);
  const RowFormat* rows = row_format_of(layer);
  const DType type = layer.format->dequantized_type(layer);
  const FloatFormat format = format_of(type);
  for (Index first = 0; first < layer.n; first += kColumnGranule) {
    StoredLayer slice = layer;
    slice.n = std::min(kColumnGranule, layer.n - first);
    const Floats weights = rows == nullptr ? dequantize(slice, slice_packed(layer, tensors, first, slice.n))
                                           : rows->weights_of_outputs(layer, tensors, first, slice.n);
    for (Index i = 0; i < weights.size(); ++i) {
      if (std::isfinite(format.round(weights.data()[i]))) continue;
      return checkpoint.add(Remark::kDamaged, "overflow", layer.name,
                            fmt::format("its scales are too large: weight [{}, {}] is infinite in {}", i / slice.n,
                                        first + i % slice.n, type == DType::kF16 ? "fp16" : dtype_name(type)));
    }
  }
}

// Gemma and others store a norm's weight less one, so only in the known types are zeros sure to be wrong.
void check_norm(Checkpoint& checkpoint, const std::string& name) {
  const ModelConfig& config = checkpoint.config;
  const bool is_sure = config.has_known_type() || config.model_type().empty();
  if (!check_tensor(checkpoint, name, !is_sure).all_zero || is_sure) return;
  checkpoint.add(Remark::kWarning, "all_zero", name,
                 "it is all 0, which is right only where a norm adds 1 to its weight");
}

bool scan_row_layer(Checkpoint& checkpoint, StoredLayer& layer) {
  const RowNames names = row_format_of(layer)->names(layer.row.convention);
  for (const char* leaf : {names.codes, names.scales}) check_tensor(checkpoint, tensor_name(layer, leaf), false);
  if (layer.bias) check_tensor(checkpoint, child_of(layer.name, "bias"), true);
  layer.act_order = false;
  if (layer.has_g_idx) check_g_idx(checkpoint, layer);
  return checkpoint.is_sound(layer) && check_row_values(checkpoint, layer);
}

// Returns whether its scales may be too large.
bool scan_layer(Checkpoint& checkpoint, StoredLayer& layer, const InspectOptions& options) {
  if (row_format_of(layer) != nullptr) return scan_row_layer(checkpoint, layer);
  std::vector<Index> zero_fields;
  bool has_large_scale = false;
  std::vector<TensorForm> tensors = layer.format->tensors(layer);
  std::ranges::sort(tensors, {}, &TensorForm::name);
  for (const TensorForm& tensor : tensors) {
    if (tensor.content == Content::kIndices) continue;
    const bool holds_zeros = tensor.content == Content::kPackedZeroPoints;
    const bool may_be_zero = tensor.content == Content::kSignBits;
    Survey survey =
        check_tensor(checkpoint, child_of(layer.name, tensor.name), may_be_zero, holds_zeros ? layer.bits : 0);
    has_large_scale = has_large_scale || survey.has_large_value;
    if (holds_zeros) zero_fields = std::move(survey.field_counts);
  }
  if (layer.bias) check_tensor(checkpoint, child_of(layer.name, "bias"), true);
  if (layer.is(exl2_format())) {
    check_exl2_tables(checkpoint, layer);
    return has_large_scale;
  }
  layer.act_order = false;
  if (layer.has_g_idx) check_g_idx(checkpoint, layer);
  if (!checkpoint.is_sound(layer)) return false;
  if (layer.is(awq_gemv_format()) || layer.is(awq_gemv_fast_format())) count_gemv_groups(checkpoint, layer);
  if (layer.format->is_always_symmetric) layer.symmetric = true;
  if (!zero_fields.empty()) check_zero_points(checkpoint, layer, zero_fields, !options.zeros);
  return layer.is(exl3_format()) ? may_overflow_exl3(checkpoint, layer) : has_large_scale;
}

}  // namespace

void scan_values(Checkpoint& checkpoint, const InspectOptions& options) {
  std::size_t done = 0;
  std::set<std::string> scanned;
  for (const auto& [name, place] : checkpoint.files.tensors()) {
    options.on_progress("scanning " + name, share_of(done++, checkpoint.files.tensors().size()));
    const auto layer = checkpoint.layers.find(module_of(name));
    if (layer != checkpoint.layers.end()) {
      if (!scanned.insert(layer->first).second || !checkpoint.is_sound(layer->second)) continue;
      const bool may_overflow = scan_layer(checkpoint, layer->second, options);
      if (may_overflow && checkpoint.is_sound(layer->second)) check_for_overflow(checkpoint, layer->second);
      continue;
    }
    if (place.file->missing_bytes(*place.entry) != 0) continue;
    const std::size_t axes = place.entry->spec.shape.size();
    if (leaf_of(name) == "weight" && axes == 1) {
      check_norm(checkpoint, name);
    } else if (leaf_is(name, {"weight", "bias"})) {
      check_tensor(checkpoint, name, axes != 2);
    } else if (checkpoint.activation_scales.contains(name)) {
      check_tensor(checkpoint, name, false);
    }
  }
}

}  // namespace quantcheck
