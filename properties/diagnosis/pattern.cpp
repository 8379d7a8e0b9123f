#include "properties/diagnosis/pattern.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace quantcheck {
namespace {

Index columns_of(const Tensor& tensor) { return tensor.shape().empty() ? 1 : tensor.shape().back(); }

// Whether `found` holds most of the positions that a description allows. Some may be right by chance.
bool mostly_fills(const std::set<Index>& found, Index allowed) { return 4 * std::ssize(found) >= 3 * allowed; }

// Empty if the positions follow no simple rule.
std::string describe_positions(const std::set<Index>& wrong, Index extent, const std::string& noun) {
  constexpr Index kLongestPeriod = 256;
  const Index first = *wrong.begin();
  const Index last = *wrong.rbegin();
  if (std::ssize(wrong) == extent) return extent == 1 ? "" : "every " + noun;
  if (first == last)
    return last == extent - 1 ? fmt::format("only the last {}, {}", noun, last) : fmt::format("only {} {}", noun, last);
  if (std::ssize(wrong) < last - first + 1) {
    for (Index period = 2; period <= std::min(extent / 2, kLongestPeriod); ++period) {
      std::set<Index> residues;
      for (const Index position : wrong) residues.insert(position % period);
      const Index count = std::ssize(residues);
      if (2 * count > period || std::ssize(wrong) < 2 * count || !mostly_fills(wrong, extent * count / period))
        continue;
      const bool is_run = count > 2 && *residues.rbegin() - *residues.begin() + 1 == count;
      return fmt::format("only every {} {} mod {}", noun,
                         is_run ? fmt::format("{} to {}", *residues.begin(), *residues.rbegin())
                                : fmt::format("{}", fmt::join(residues, ", ")),
                         period);
    }
  }
  if (!mostly_fills(wrong, last - first + 1) || (first == 0 && last == extent - 1)) return {};
  if (last == extent - 1) return fmt::format("only {}s from {}", noun, first);
  return first == 0 ? fmt::format("only {}s below {}", noun, last + 1)
                    : fmt::format("only {}s {} to {}", noun, first, last);
}

}  // namespace

std::string describe_pattern(const Tensor& tensor, const std::vector<bool>& wrong) {
  const Index columns = columns_of(tensor);
  std::set<Index> wrong_rows;
  std::set<Index> wrong_columns;
  Index count = 0;
  Index zeros = 0;
  Index not_finite = 0;
  for (Index i = 0; i < tensor.size(); ++i) {
    if (!wrong[i]) continue;
    wrong_rows.insert(i / columns);
    wrong_columns.insert(i % columns);
    ++count;
    zeros += tensor.at(i) == 0 ? 1 : 0;
    not_finite += std::isfinite(tensor.at(i)) ? 0 : 1;
  }
  if (count == 0) return {};
  std::vector<std::string> parts{
      fmt::format("{} of {} elements are wrong", count, tensor.size()),
      describe_positions(wrong_rows, tensor.size() / columns, "row"),
      describe_positions(wrong_columns, columns, tensor.shape().size() > 1 ? "column" : "element")};
  if (zeros == count) parts.emplace_back("all of those are 0");
  if (not_finite != 0) parts.push_back(fmt::format("{} of those are not finite", not_finite));
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, "; "));
}

ErrorMap map_errors(const std::string& name, const Tensor& tensor, const std::vector<bool>& wrong) {
  constexpr Index kMostMapRows = 96;
  constexpr Index kMostMapColumns = 144;
  ErrorMap map{name, tensor.size() / columns_of(tensor), columns_of(tensor)};
  map.cell_rows = ceil_div(map.rows, kMostMapRows);
  map.cell_columns = ceil_div(map.columns, kMostMapColumns);
  map.cells.assign(ceil_div(map.rows, map.cell_rows), std::string(ceil_div(map.columns, map.cell_columns), ' '));
  for (Index i = 0; i < tensor.size(); ++i) {
    char& cell = map.cells[i / map.columns / map.cell_rows][i % map.columns / map.cell_columns];
    const char own = wrong[i] ? '#' : '.';
    cell = cell == ' ' || cell == own ? own : '+';
  }
  return map;
}

}  // namespace quantcheck
