#pragma once

#include <quantcheck/kernel.hpp>

#include <algorithm>

namespace kernels::cpu {

struct Exl2Group {
  int index;
  int bits;
  int64_t begin;  // Of the sorted rows.
  int64_t end;
};

inline std::vector<Exl2Group> exl2_groups(const qc::Call& call) {
  const std::vector<int64_t> widths = call.list("bits");
  std::vector<Exl2Group> groups;
  int64_t end = 0;
  for (size_t run = 0; run < widths.size(); ++run) {
    const int64_t size = call.list("group_sizes")[run];
    for (int64_t left = call.list("group_counts")[run]; left > 0; --left) {
      groups.push_back({static_cast<int>(groups.size()), static_cast<int>(widths[run]), end,
                        std::min(end + size, call.integer("k"))});
      end = groups.back().end;
    }
  }
  return groups;
}

}  // namespace kernels::cpu
