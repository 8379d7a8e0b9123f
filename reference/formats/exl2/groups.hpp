// How EXL2 divides the sorted rows among bit widths (docs/formats/exl2.md, section 1).
#pragma once

#include <vector>

#include "reference/numbers.hpp"

namespace quantcheck::exl2 {

constexpr int kStoredScaleBits = 4;
constexpr int kLargestSquaredCode = 1 << 2 * kStoredScaleBits;  // A scale is its code squared, times a step.

// One entry per width in each list.
struct Setting {
  std::vector<Index> bits;
  std::vector<double> proportions;
  std::vector<Index> group_sizes;
  bool operator==(const Setting&) const = default;
};

struct Group {
  int bits = 0;
  Index first_row = 0;
  Index rows = 0;
  bool operator==(const Group&) const = default;
};

using Groups = std::vector<Group>;

std::vector<Index> groups_per_width(const Setting& setting, Index rows);

// counts[j] groups of group_sizes[j] rows at bits[j], in list order; the last group is cut off at `rows`.
Groups lay_out_groups(const std::vector<Index>& bits, const std::vector<Index>& group_sizes,
                      const std::vector<Index>& counts, Index rows);
Groups lay_out_groups(const Setting& setting, Index rows);

// The arguments with which lay_out_groups() gives them back.
struct Runs {
  explicit Runs(const Groups& groups);

  std::vector<Index> bits;
  std::vector<Index> group_sizes;
  std::vector<Index> counts;
};

Index total_rows(const Groups& groups);
Index total_words(const Groups& groups);  // The height of q_weight.

// The size of one matrix as the optimiser counts it, without a bias.
Index total_bits(const Groups& groups, Index columns);

// Upstream reads a group back only if its rows are a multiple of this.
constexpr Index readable_multiple(Index bits) { return bits == 2 ? 16 : 32; }
// Throws for layouts that upstream packs, but then decodes wrongly or out of bounds.
void require_readable(const Groups& groups);

}  // namespace quantcheck::exl2
