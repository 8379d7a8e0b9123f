// AWQ's three layouts (docs/formats/gptq-awq.md, section 3). All have 4 bits and consecutive, whole groups.
#pragma once

#include "reference/scaled_matrix.hpp"

namespace quantcheck::awq {

constexpr int kBits = 4;
constexpr Index kFastTileRows = 64;
constexpr Index kFastTileColumns = 4;

struct Gemm {
  Words qweight;  // [K, N / 8]
  Words qzeros;   // [G, N / 8]
  Floats scales;  // [G, N]
};

struct Gemv {
  Words qweight;  // [N, K / 8]
  Words qzeros;   // [N, P / 8], with P = padded_groups(...)
  Floats scales;  // [N, P]
};

struct GemvFast {
  Words qweight;   // [N / 4, K], 16 bits each.
  Floats offsets;  // [P, N]: -h(s * z), stored under the name qzeros.
  Floats scales;   // [P, N]
};

void require_whole_groups(Index rows, Index group_size);
bool is_gemv_group_size(Index group_size);
// The groups that the GEMV layouts make room for.
Index padded_groups(Index rows, Index group_size);

Gemm pack_gemm(const ScaledMatrix& layer);
ScaledMatrix unpack_gemm(const Gemm& packed);

Gemv pack_gemv(const ScaledMatrix& layer);
ScaledMatrix unpack_gemv(const Gemv& packed, Index group_size);

Words pack_fast_codes(const Codes& codes);  // GEMV-fast's qweight alone.
Codes unpack_fast_codes(const Words& qweight);
GemvFast pack_gemv_fast(const ScaledMatrix& layer);
ScaledMatrix unpack_gemv_fast(const GemvFast& packed, Index group_size);
// w = h(q * s + offset), which can differ from h(s * (q - z)) because the offset is already rounded.
Floats dequantize_gemv_fast(const GemvFast& packed, Index group_size);

}  // namespace quantcheck::awq
