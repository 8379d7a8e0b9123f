#pragma once

#include "properties/judges/verdict.hpp"
#include "reference/errors.hpp"
#include "reference/tensor.hpp"

namespace quantcheck {

// Bit for bit, except that the two zeros are equal and NaN equals nothing.
void expect_equal(std::string_view name, const Tensor& actual, const Tensor& expected);
void expect_same_bits(std::string_view name, const Tensor& actual, const Tensor& expected);
void expect_finite(std::string_view name, const Tensor& actual);
void expect_status(const TensorMap& outputs, DataFault expected);

}  // namespace quantcheck
