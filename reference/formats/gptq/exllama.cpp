#include "reference/formats/gptq/exllama.hpp"

#include <algorithm>
#include <bit>

#include "reference/formats/bit_stream.hpp"

namespace quantcheck::exllama {

gptq::Packed from_awq(const awq::Gemm& packed, ZeroWriter writer) {
  const ScaledMatrix layer = awq::unpack_gemm(packed);
  return {kBits, pack_columns(layer.codes, kBits), write_zero_points(layer.zeros, kBits, writer), layer.scales,
          layer.g_idx};
}

Indices order_by_group(const Indices& g_idx) {
  Indices order = identity_order(std::ssize(g_idx));
  std::ranges::stable_sort(order, {}, [&](int row) { return g_idx[row]; });
  return order;
}

Words sort_rows(const Words& qweight, const Indices& perm) {
  return pack_columns(gather_rows(unpack_columns(qweight, kBits), perm), kBits);
}

Words shuffle(const Words& qweight) { return interleave_nibbles(qweight); }

Index deduced_group_size(Version version, Index rows, Index groups) {
  constexpr Index kSmallestV2Group = 32;
  require(groups > 0, "a layer needs at least one group");
  if (version == Version::kV1) {
    require(rows % groups == 0, "exllama v1 would misread {} rows in {} groups: it allows no short group", rows,
            groups);
    return rows / groups;
  }
  const auto size = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(rows, groups))));
  require(size >= kSmallestV2Group, "exllama v2 needs groups of at least {} rows, not {}", kSmallestV2Group, size);
  return size;
}

Loaded load(const gptq::Packed& packed, Version version) {
  require(packed.bits == kBits, "exllama reads 4 bits, not {}", packed.bits);
  const Indices perm = order_by_group(packed.g_idx);
  const Index size = deduced_group_size(version, std::ssize(perm), packed.scales.rows());
  for (Index i = 0; i < std::ssize(perm); ++i) {
    require(packed.g_idx[perm[i]] == i / size,
            "exllama would misread this layer: it assumes groups of {} rows, but sorted row {} is in group {}", size, i,
            packed.g_idx[perm[i]]);
  }
  const Words sorted = sort_rows(packed.qweight, perm);
  return {version, version == Version::kV2 ? shuffle(sorted) : sorted, packed.qzeros, packed.scales, perm};
}

ScaledMatrix unpack_sorted(const Loaded& loaded, ZeroReader reader) {
  const bool shuffled = loaded.version == Version::kV2;
  const Index rows = loaded.qweight.rows() * kNibblesPerWord;
  const Index size = deduced_group_size(loaded.version, rows, loaded.scales.rows());
  const gptq::Packed plain{kBits, shuffled ? deinterleave_nibbles(loaded.qweight) : loaded.qweight, loaded.qzeros,
                           loaded.scales, consecutive_groups(rows, size)};
  return gptq::unpack(plain, reader);
}

Floats dequantize(const Loaded& loaded, ZeroReader reader) {
  const Floats sorted = quantcheck::dequantize(unpack_sorted(loaded, reader));
  return loaded.version == Version::kV2 ? scatter_rows(sorted, loaded.perm) : sorted;
}

}  // namespace quantcheck::exllama
