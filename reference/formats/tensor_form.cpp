#include "reference/formats/tensor_form.hpp"

#include <cctype>

#include "reference/errors.hpp"

namespace quantcheck {
namespace {

Index evaluate_extent(const std::string& expression, const Scalars& scalars) {
  constexpr Index kLargestExtent = Index{1} << 30;
  Index value = 1;
  char operation = '*';
  for (std::size_t start = 0; start < expression.size();) {
    const std::size_t end = std::min(expression.find_first_of("*/", start), expression.size());
    const std::string term = expression.substr(start, end - start);
    const Index operand = std::isdigit(term[0]) != 0 ? std::stoll(term) : scalars.integer(term);
    require(operand >= 0 && operand <= kLargestExtent, "the scalar '{}' is out of range: {}", term, operand);
    require(operation == '*' || value % operand == 0, "{} is not a whole number", expression);
    value = operation == '*' ? value * operand : value / operand;
    operation = expression[end];
    start = end + 1;
  }
  return value;
}

}  // namespace

bool depends_on(std::string_view extent, std::string_view scalar) {
  for (std::size_t start = 0; start < extent.size();) {
    const std::size_t end = std::min(extent.find_first_of("*/", start), extent.size());
    if (extent.substr(start, end - start) == scalar) return true;
    start = end + 1;
  }
  return false;
}

Shape evaluate_shape(const std::vector<std::string>& extents, const Scalars& scalars) {
  Shape shape;
  for (const std::string& extent : extents) shape.push_back(evaluate_extent(extent, scalars));
  return shape;
}

}  // namespace quantcheck
