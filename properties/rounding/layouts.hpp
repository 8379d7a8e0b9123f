// What the contracts of quantizers, dequantizers and swizzles share: their schemes, sizes and scale layouts.
#pragma once

#include "properties/contracts/common.hpp"
#include "reference/formats/operand.hpp"

namespace quantcheck::rounding {

// Gives the contract these keys for its kernels' `arithmetic`, and refuses a bad declaration before any case is drawn.
Contract with_rule_keys(Contract contract, std::vector<std::string> keys);

// From "e4m3", "e5m2", "e2m1" or "int8".
Element::Kind element_named(const std::string& name);
// With fp32 scales, which are shared as "tensor", "token", "channel", "group" or "block" says.
OperandScheme byte_scheme(const std::string& element, const std::string& scaling);
// With the layout that the scalar scale_layout names.
OperandScheme laid_out(OperandScheme scheme, const Scalars& scalars);

ScalarRole scale_layout_scalar();
Axis scale_layout_axis();
// The scalars <operand>_scale_rows and <operand>_scale_columns.
std::vector<ScalarRole> scale_extent_scalars(const std::string& operand);
Shape scale_shape(const OperandScheme& scheme, Index rows, Index channels);

// The sizes of a matrix whose rows are the scalar `rows`, and whose channels are k.
std::vector<Axis> matrix_axes(const std::string& rows, Index most_rows);
// Tells large cases along which sizes the outputs repeat. Blocks that span rows repeat only as wholes.
void derive_periods(Scalars& choices, bool has_tiles);
// That, and the operand's scale extents.
void derive_scales(Scalars& choices, const OperandScheme& scheme, const std::string& operand, const std::string& rows);

// Replaces the padding of swizzled [rows, columns] scales by what `fill` gives.
void fill_padding(Tensor& swizzled, Index rows, Index columns, const std::function<std::byte()>& fill);

}  // namespace quantcheck::rounding
