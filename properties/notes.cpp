#include "properties/notes.hpp"

#include <algorithm>
#include <array>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

// In the order of ProbeKind.
constexpr std::array<std::string_view, 9> kProbeNames{"cover",     "one_hot", "width",   "pair",   "dense",
                                                      "fractions", "cancel",  "outlier", "two_hot"};

}  // namespace

ProbeKind parse_probe(std::string_view name) {
  const auto* found = std::ranges::find(kProbeNames, name);
  require(found != kProbeNames.end(), "'{}' is no known probe", name);
  return static_cast<ProbeKind>(found - kProbeNames.begin());
}

std::string Split::name() const {
  if (ranks == 1) return "none";
  return fmt::format("{}/{}", by_rows ? "rows" : "columns", ranks);
}

const std::vector<Split>& all_splits() {
  static const std::vector<Split> splits{{}, {false, 2}, {false, 4}, {false, 8}, {true, 2}, {true, 4}, {true, 8}};
  return splits;
}

Split parse_split(std::string_view name) {
  const auto found = std::ranges::find(all_splits(), name, &Split::name);
  require(found != all_splits().end(), "'{}' is no known way to split a layer", name);
  return *found;
}

Scalars Notes::written() const {
  Scalars all{{"arithmetic", arithmetic}};
  if (probe) all["probe"] = std::string(kProbeNames.at(static_cast<std::size_t>(*probe)));
  if (split) all["parallel"] = split->name();
  return all;
}

Notes Notes::read(const Scalars& written) {
  Notes notes{written.text("arithmetic")};
  if (written.contains("probe")) notes.probe = parse_probe(written.text("probe"));
  if (written.contains("parallel")) notes.split = parse_split(written.text("parallel"));
  return notes;
}

}  // namespace quantcheck
