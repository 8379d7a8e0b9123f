// What a format is shown of a module in a checkpoint, and how it answers.
#pragma once

#include <set>

#include "reference/formats/stored_layer.hpp"

namespace quantcheck {

constexpr Index kLargestLayerSide = Index{1} << 22;

struct FoundLayer {
  const TensorSpecs* tensors;  // By the last part of their names.
  // What the config says, if there is one.
  const WeightFormat* stated_format = nullptr;
  std::optional<Index> stated_group_size;
  std::optional<CodeScheme> stated_scheme;
  Convention stated_convention = Convention::kCompressedTensors;
  bool expects_padded_words = false;
  Shape stored_shape;  // The values of a tensor `weight_shape`.

  [[nodiscard]] bool has(const std::string& leaf) const { return tensors->contains(leaf); }
  [[nodiscard]] bool has_type(const std::string& leaf, DType dtype) const {
    return has(leaf) && tensors->at(leaf).dtype == dtype;
  }
  // 0 if there is none that could be a layer's.
  [[nodiscard]] Index extent(const std::string& leaf, std::size_t axis) const {
    const Index size = has(leaf) && axis < tensors->at(leaf).shape.size() ? tensors->at(leaf).shape[axis] : 0;
    return size <= kLargestLayerSide ? size : 0;
  }
  // The names that GPTQ, AWQ and Marlin all use.
  [[nodiscard]] bool has_shared_names() const {
    return has("qweight") || has("qzeros") || has("g_idx") || (has("scales") && stated_format != nullptr);
  }
  // fp16, unless that tensor has another of the types that scales come in.
  [[nodiscard]] DType scale_type(const std::string& leaf) const {
    return has_type(leaf, DType::kBF16) || has_type(leaf, DType::kF32) ? tensors->at(leaf).dtype : DType::kF16;
  }
};

// How much the tensors' names alone speak for a format. Only the formats with the strongest claim are tried.
enum class Claim : std::uint8_t { kNone, kSharedNames, kOwnNames };

struct Multiples {
  Index rows = 1;
  Index columns = 1;
};

// One way to read the shapes. A damaged tensor contradicts the others, so each size may have several candidates.
struct Reading {
  int bits = 0;
  std::set<Index> k;
  std::set<Index> n;
  std::set<Index> groups;
  Multiples multiples;
  std::optional<Index> group_size;  // If it is not to be worked out from K and the groups.
};

}  // namespace quantcheck
