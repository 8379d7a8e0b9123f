#pragma once

#include <quantcheck/kernel.hpp>

#include <algorithm>

#include "kernels/cpu/codes.hpp"

namespace kernels::cpu {

constexpr int kExl2ScaleBits = 4;  // Of a stored scale code.

struct Exl2Group {
  int index;
  int bits;
  int64_t begin;  // Its first row, in sorted order.
  int64_t end;
  int64_t first_word;  // The row of q_weight where its codes start.
};

inline std::vector<Exl2Group> exl2_groups(const qc::Call& call) {
  const std::vector<int64_t> widths = call.list("bits");
  std::vector<Exl2Group> groups;
  int64_t end = 0;
  int64_t word = 0;
  for (size_t run = 0; run < widths.size(); ++run) {
    const int64_t size = call.list("group_sizes")[run];
    for (int64_t left = call.list("group_counts")[run]; left > 0; --left) {
      groups.push_back({static_cast<int>(groups.size()), static_cast<int>(widths[run]), end,
                        std::min(end + size, call.integer("k")), word});
      word += (groups.back().end - end) * widths[run] / kWordBits;
      end = groups.back().end;
    }
  }
  return groups;
}

}  // namespace kernels::cpu
