// One pass over a tensor's bytes, at about the speed of reading them.
#pragma once

#include <optional>

#include "checkpoint/model_files.hpp"

namespace quantcheck {

struct Survey {
  bool all_zero = true;
  Index longest_zero_run = 0;  // In bytes, counted in whole pages.
  std::optional<Index> first_not_finite;
  bool has_large_value = false;     // Of 128 or more. A smaller scale times any code fits in fp16.
  std::vector<Index> field_counts;  // How often each value occurs.
};

// With `field_bits`, the words are taken for a stream of fields of that width.
Survey survey_tensor(const ModelFiles& files, const std::string& name, int field_bits = 0);

}  // namespace quantcheck
