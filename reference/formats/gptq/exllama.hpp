// What exllama does to 4-bit GPTQ tensors at load time (docs/formats/gptq-awq.md, section 4).
#pragma once

#include "reference/formats/awq/layout.hpp"
#include "reference/formats/gptq/layout.hpp"

namespace quantcheck::exllama {

constexpr int kBits = 4;

enum class Version : std::uint8_t { kV1 = 1, kV2 = 2 };

struct Loaded {
  Version version = Version::kV2;
  Words qweight;  // [K / 8, N]: rows sorted by group; in v2 also shuffled.
  Words qzeros;
  Floats scales;
  Indices perm;  // Sorted row i is input perm[i].
};

gptq::Packed from_awq(const awq::Gemm& packed, ZeroWriter writer);

// The rows by rising group; rows of one group keep their order.
Indices order_by_group(const Indices& g_idx);
Words sort_rows(const Words& qweight, const Indices& perm);
Words shuffle(const Words& qweight);

// exllama never looks at g_idx after sorting: it takes the group size from the shapes.
Index deduced_group_size(Version version, Index rows, Index groups);

// Throws for groups that exllama would misread.
Loaded load(const gptq::Packed& packed, Version version);

// The rows stay sorted.
ScaledMatrix unpack_sorted(const Loaded& loaded, ZeroReader reader);

// v1 gives the rows in sorted order, v2 in the original one.
Floats dequantize(const Loaded& loaded, ZeroReader reader);

}  // namespace quantcheck::exllama
