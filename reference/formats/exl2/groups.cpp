#include "reference/formats/exl2/groups.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "reference/errors.hpp"

namespace quantcheck::exl2 {
namespace {

void require_width_and_size(Index bits, Index group_size) {
  require(bits >= 2 && bits <= 8 && bits != 7, "EXL2 has 2, 3, 4, 5, 6 or 8 bits, not {}", bits);
  require(group_size > 0, "a group size must be positive, not {}", group_size);
}

}  // namespace

std::vector<Index> groups_per_width(const Setting& setting, Index rows) {
  require(setting.proportions.size() == setting.bits.size() && setting.group_sizes.size() == setting.bits.size(),
          "a setting needs one proportion and one group size for each width");
  const double sum = std::accumulate(setting.proportions.begin(), setting.proportions.end(), 0.0);
  require(sum == 1.0, "the proportions must add up to exactly 1, not {}", sum);
  std::vector<Index> counts;
  Index remaining = rows;
  for (std::size_t j = 0; j < setting.bits.size(); ++j) {
    require_width_and_size(setting.bits[j], setting.group_sizes[j]);
    require(setting.proportions[j] > 0, "a proportion must be positive, not {}", setting.proportions[j]);
    const double share = std::min(static_cast<double>(rows) * setting.proportions[j], static_cast<double>(remaining));
    const auto count = static_cast<Index>(std::ceil(share / static_cast<double>(setting.group_sizes[j])));
    require(count >= 0, "the groups before the {}-bit ones overshoot K = {}, which leaves them a negative count ({})",
            setting.bits[j], rows, count);
    counts.push_back(count);
    remaining -= count * setting.group_sizes[j];
  }
  return counts;
}

Groups lay_out_groups(const std::vector<Index>& bits, const std::vector<Index>& group_sizes,
                      const std::vector<Index>& counts, Index rows) {
  require(group_sizes.size() == bits.size() && counts.size() == bits.size(),
          "a layout needs one group size and one count for each width");
  Groups groups;
  Index next_row = 0;
  for (std::size_t j = 0; j < bits.size(); ++j) {
    require_width_and_size(bits[j], group_sizes[j]);
    require(counts[j] >= 0, "a group count cannot be negative ({})", counts[j]);
    for (Index i = 0; i < counts[j]; ++i) {
      require(next_row < rows, "the layout has more groups than K = {} can fill", rows);
      groups.push_back({static_cast<int>(bits[j]), next_row, std::min(group_sizes[j], rows - next_row)});
      next_row += groups.back().rows;
    }
  }
  require(rows > 0 && next_row == rows, "the groups cover {} of {} rows", next_row, rows);
  return groups;
}

Groups lay_out_groups(const Setting& setting, Index rows) {
  return lay_out_groups(setting.bits, setting.group_sizes, groups_per_width(setting, rows), rows);
}

Runs::Runs(const Groups& groups) {
  for (const Group& group : groups) {
    const bool continues =
        !bits.empty() && bits.back() == group.bits &&
        (group_sizes.back() == group.rows || (&group == &groups.back() && group.rows < group_sizes.back()));
    if (!continues) {
      bits.push_back(group.bits);
      group_sizes.push_back(group.rows);
      counts.push_back(0);
    }
    ++counts.back();
  }
}

Index total_rows(const Groups& groups) { return groups.empty() ? 0 : groups.back().first_row + groups.back().rows; }

Index total_words(const Groups& groups) {
  Index words = 0;
  for (const Group& group : groups) {
    require(group.rows * group.bits % kWordBits == 0,
            "the group at row {} cannot be packed: {} rows of {} bits do not fill whole 32-bit words", group.first_row,
            group.rows, group.bits);
    words += group.rows * group.bits / kWordBits;
  }
  return words;
}

Index total_bits(const Groups& groups, Index columns) {
  constexpr Index kBitsPerGroup = 48;  // q_scale_max and two entries of q_groups.
  Index bits = kWordBits * total_rows(groups);
  for (const Group& group : groups) bits += (group.rows * group.bits + kStoredScaleBits) * columns + kBitsPerGroup;
  return bits;
}

void require_readable(const Groups& groups) {
  constexpr Index kMaxRows = 65536;  // The loader narrows row numbers to 16 bits.
  require(total_rows(groups) <= kMaxRows, "EXL2 cannot be read back with more than {} rows; K is {}", kMaxRows,
          total_rows(groups));
  total_words(groups);
  require(std::ranges::is_sorted(groups, std::greater{}, &Group::bits),
          "EXL2 cannot be read back unless the widths are in descending order");
  for (const Group& group : groups) {
    const Index multiple = readable_multiple(group.bits);
    require(group.rows % multiple == 0,
            "EXL2 cannot be read back: the {}-bit group at row {} has {} rows, which is not a multiple of {}",
            group.bits, group.first_row, group.rows, multiple);
  }
}

}  // namespace quantcheck::exl2
