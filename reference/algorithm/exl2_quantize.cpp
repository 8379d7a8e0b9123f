#include "reference/algorithm/exl2_quantize.hpp"

#include "reference/algorithm/error_feedback.hpp"

namespace quantcheck::exl2 {
namespace {

// `round_group(weights, group, round)` applies round(k, n, value) to the group, and may correct the rows after it.
template <class Real, class RoundGroup>
Quantized<Real> quantize_groups(const Matrix<Real>& original, const Indices& perm, const Groups& groups,
                                const Search& search, RoundGroup round_group) {
  const Index rows = total_rows(groups);
  const Index columns = original.cols();
  require_shape(original, rows, columns, "weights");
  require_finite(original, "weights");
  const Matrix<Real> sorted = gather_rows(original, perm);

  Quantized<Real> result{{groups, perm, Codes(rows, columns), Codes(groups.size(), columns), {}, search.scale_bits},
                         Floats(rows, columns),
                         Matrix<Real>(rows, columns)};
  Matrix<Real> weights = sorted;
  for (Index g = 0; g < std::ssize(groups); ++g) {
    const Group& group = groups[g];
    const Matrix<Real> input = weights.middleRows(group.first_row, group.rows);
    const GroupScales<Real>& found = result.searches.emplace_back(search_scales(input, group.bits, search));
    result.group_inputs.middleRows(group.first_row, group.rows) = input;
    result.layer.scale_max.push_back(found.maximum);
    for (Index n = 0; n < columns; ++n) result.layer.scale_codes(g, n) = found.codes[n];

    round_group(weights, group, [&](Index k, Index n, Real value) -> Real {
      result.layer.codes(k, n) = weight_code<Real>(value, found.scales[n], group.bits);
      result.values(k, n) = weight_value(result.layer.codes(k, n), found.scales[n], group.bits);
      if (std::isfinite(result.values(k, n))) return result.values(k, n);
      throw DataError(DataFault::kOutOfRange, fmt::format("weights[{}, {}] = {} would decode to infinity in fp16",
                                                          perm[k], n, original(perm[k], n)));
    });
  }

  const Doubles errors = (result.values.template cast<double>() - sorted.template cast<double>()).cwiseAbs();
  for (std::size_t i = 0; i < kErrorThresholds.size(); ++i) {
    result.error_shares[i] =
        static_cast<double>((errors.array() > kErrorThresholds[i]).count()) / static_cast<double>(errors.size());
  }
  return result;
}

}  // namespace

template <class Real>
Quantized<Real> quantize_rtn(const Matrix<Real>& weights, const Indices& perm, const Groups& groups,
                             const Search& search) {
  return quantize_groups(weights, perm, groups, search, [](const Matrix<Real>& sorted, const Group& group, auto round) {
    for (Index k = group.first_row; k < group.first_row + group.rows; ++k) {
      for (Index n = 0; n < sorted.cols(); ++n) round(k, n, sorted(k, n));
    }
  });
}

template <class Real>
Quantized<Real> quantize_gptq(const Matrix<Real>& weights, const InverseFactor<Real>& factor, const Groups& groups,
                              const Search& search) {
  require_factor(factor.upper, weights.rows());
  return quantize_groups(
      weights, factor.perm, groups, search, [&](Matrix<Real>& sorted, const Group& group, auto round) {
        round_block_with_feedback(sorted, factor.upper, group.first_row, group.first_row + group.rows, round);
      });
}

template Quantized<float> quantize_rtn(const Floats&, const Indices&, const Groups&, const Search&);
template Quantized<double> quantize_rtn(const Doubles&, const Indices&, const Groups&, const Search&);
template Quantized<float> quantize_gptq(const Floats&, const InverseFactor<float>&, const Groups&, const Search&);
template Quantized<double> quantize_gptq(const Doubles&, const InverseFactor<double>&, const Groups&, const Search&);

}  // namespace quantcheck::exl2
