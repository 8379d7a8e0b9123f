#include "reference/formats/sharding.hpp"

namespace quantcheck {

gptq::Packed shard_columns(const gptq::Packed& packed, const Shard& shard) {
  return {packed.bits, slice_columns(packed.qweight, shard, "qweight"), slice_columns(packed.qzeros, shard, "qzeros"),
          slice_columns(packed.scales, shard, "scales"), packed.g_idx};
}

awq::Gemm shard_columns(const awq::Gemm& packed, const Shard& shard) {
  return {slice_columns(packed.qweight, shard, "qweight"), slice_columns(packed.qzeros, shard, "qzeros"),
          slice_columns(packed.scales, shard, "scales")};
}

gptq::Packed shard_rows(const gptq::Packed& packed, Index group_size, bool act_order, const Shard& shard) {
  const Codes own_groups =
      slice_rows<int>(Eigen::Map<const Codes>(packed.g_idx.data(), std::ssize(packed.g_idx), 1), shard, "g_idx");
  const Index rows = own_groups.rows();
  require(group_size == kNoGroups || (group_size > 0 && rows % group_size == 0),
          "a shard of {} rows would cut groups of {}", rows, group_size);
  gptq::Packed part{packed.bits,
                    slice_rows(packed.qweight, shard, "qweight"),
                    packed.qzeros,
                    packed.scales,
                    {own_groups.data(), own_groups.data() + rows}};
  if (act_order || group_size == kNoGroups) return part;
  part.qzeros = slice_rows(packed.qzeros, shard, "qzeros");
  part.scales = slice_rows(packed.scales, shard, "scales");
  part.g_idx = consecutive_groups(rows, group_size);
  return part;
}

awq::Gemm shard_rows(const awq::Gemm& packed, const Shard& shard) {
  return {slice_rows(packed.qweight, shard, "qweight"), slice_rows(packed.qzeros, shard, "qzeros"),
          slice_rows(packed.scales, shard, "scales")};
}

}  // namespace quantcheck
