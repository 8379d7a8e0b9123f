#include "properties/judges/exact.hpp"

#include <array>
#include <cmath>

namespace quantcheck {
namespace {

std::string describe_element(const Tensor& tensor, Index element) {
  return fmt::format("{} ({:#0{}x})", tensor.at(element), tensor.bits_at(element), 2 + 2 * dtype_size(tensor.dtype()));
}

template <class Agree>
void expect_all(std::string_view name, const Tensor& actual, const Tensor& expected, Agree agree) {
  expect(actual.spec() == expected.spec(), "{} is {}, and should be {}", name, actual.spec().describe(),
         expected.spec().describe());
  Index wrong = 0;
  Index first = 0;
  for (Index i = actual.size() - 1; i >= 0; --i) {
    if (agree(i)) continue;
    ++wrong;
    first = i;
  }
  if (wrong == 0) return;
  expect(false, "{}{} is {}, and should be {}; {} of {} elements are wrong", name, actual.spec().position(first),
         describe_element(actual, first), describe_element(expected, first), wrong, actual.size());
}

std::string describe_status(double status) {
  constexpr std::array kMeanings{"ok", "not finite", "not invertible", "out of range"};
  return fmt::format("{} ({})", status,
                     status >= 0 && status < kMeanings.size() ? kMeanings.at(static_cast<int>(status)) : "no status");
}

}  // namespace

void expect_equal(std::string_view name, const Tensor& actual, const Tensor& expected) {
  expect_all(name, actual, expected, [&](Index i) { return actual.at(i) == expected.at(i); });
}

void expect_same_bits(std::string_view name, const Tensor& actual, const Tensor& expected) {
  if (actual != expected)
    expect_all(name, actual, expected, [&](Index i) { return actual.bits_at(i) == expected.bits_at(i); });
}

void expect_finite(std::string_view name, const Tensor& actual) {
  for (Index i = 0; i < actual.size(); ++i) {
    if (!std::isfinite(actual.at(i)))
      expect(false, "{}{} is {}, and should be finite", name, actual.spec().position(i), describe_element(actual, i));
  }
}

void expect_status(const TensorMap& outputs, DataFault expected) {
  const double status = tensor_named(outputs, "status").at(0);
  expect(status == static_cast<int>(expected), "status is {}, and should be {}", describe_status(status),
         describe_status(static_cast<int>(expected)));
}

}  // namespace quantcheck
