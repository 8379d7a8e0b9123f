#include "simulator/program/special_registers.hpp"

#include <algorithm>
#include <map>

namespace quantcheck::sim {
namespace {

using Thread = const ThreadIdentity&;

template <int kAxis>
std::uint32_t thread_index(Thread t) {
  return t.thread[kAxis];
}
template <int kAxis>
std::uint32_t block_index(Thread t) {
  return t.block[kAxis];
}
template <int kAxis>
std::uint32_t block_extent(Thread t) {
  return t.shape->block[kAxis];
}
template <int kAxis>
std::uint32_t grid_extent(Thread t) {
  return t.shape->grid[kAxis];
}
template <int kAxis>
std::uint32_t cluster_extent(Thread t) {
  return t.shape->cluster_extent()[kAxis];
}
template <int kAxis>
std::uint32_t cluster_index(Thread t) {
  return t.block[kAxis] / cluster_extent<kAxis>(t);
}
template <int kAxis>
std::uint32_t index_in_cluster(Thread t) {
  return t.block[kAxis] % cluster_extent<kAxis>(t);
}
template <int kAxis>
std::uint32_t cluster_count(Thread t) {
  return t.shape->clusters()[kAxis];
}

}  // namespace

SpecialRegister find_special_register(std::string_view name) {
  static const std::map<std::string_view, SpecialRegister> registers{
      {"%tid.x", thread_index<0>},
      {"%tid.y", thread_index<1>},
      {"%tid.z", thread_index<2>},
      {"%ntid.x", block_extent<0>},
      {"%ntid.y", block_extent<1>},
      {"%ntid.z", block_extent<2>},
      {"%ctaid.x", block_index<0>},
      {"%ctaid.y", block_index<1>},
      {"%ctaid.z", block_index<2>},
      {"%nctaid.x", grid_extent<0>},
      {"%nctaid.y", grid_extent<1>},
      {"%nctaid.z", grid_extent<2>},
      {"%clusterid.x", cluster_index<0>},
      {"%clusterid.y", cluster_index<1>},
      {"%clusterid.z", cluster_index<2>},
      {"%nclusterid.x", cluster_count<0>},
      {"%nclusterid.y", cluster_count<1>},
      {"%nclusterid.z", cluster_count<2>},
      {"%cluster_ctaid.x", index_in_cluster<0>},
      {"%cluster_ctaid.y", index_in_cluster<1>},
      {"%cluster_ctaid.z", index_in_cluster<2>},
      {"%cluster_nctaid.x", cluster_extent<0>},
      {"%cluster_nctaid.y", cluster_extent<1>},
      {"%cluster_nctaid.z", cluster_extent<2>},
      {"%cluster_ctarank", [](Thread t) { return t.rank; }},
      {"%cluster_nctarank", [](Thread t) { return static_cast<std::uint32_t>(volume(t.shape->cluster_extent())); }},
      {"%is_explicit_cluster", [](Thread t) { return t.shape->cluster ? 1U : 0U; }},
      {"%laneid", [](Thread t) { return t.lane; }},
      {"%warpid", [](Thread t) { return t.warp; }},
      {"%lanemask_eq", [](Thread t) { return 1U << t.lane; }},
      {"%lanemask_lt", [](Thread t) { return ~(kAllLanes << t.lane); }},
      {"%lanemask_le", [](Thread t) { return ~((kAllLanes << t.lane) << 1); }},
      {"%lanemask_ge", [](Thread t) { return kAllLanes << t.lane; }},
      {"%lanemask_gt", [](Thread t) { return (kAllLanes << t.lane) << 1; }},
      {"%dynamic_smem_size", [](Thread t) { return static_cast<std::uint32_t>(t.shape->dynamic_shared_bytes); }},
      {"%smid", [](Thread t) { return (t.block[0] + t.block[1] + t.block[2]) % t.card->multiprocessors; }},
      {"%nsmid", [](Thread t) { return static_cast<std::uint32_t>(t.card->multiprocessors); }},
      {"%nwarpid", [](Thread t) { return static_cast<std::uint32_t>(t.card->multiprocessor_threads / kLanes); }},
      // Where cooperative groups look (details/driver_abi.h).
      {"%envreg1", [](Thread t) { return static_cast<std::uint32_t>(t.shape->grid_barrier >> 32); }},
      {"%envreg2", [](Thread t) { return static_cast<std::uint32_t>(t.shape->grid_barrier); }},
      {"WARP_SZ", [](Thread) { return std::uint32_t{kLanes}; }},
  };
  const auto found = registers.find(name);
  return found == registers.end() ? nullptr : found->second;
}

bool is_clock(std::string_view name) {
  return name == "%clock" || name == "%clock64" || name == "%globaltimer" || name == "%globaltimer_lo";
}

bool is_unsupported_special_register(std::string_view name) {
  constexpr auto kPrefixes = std::to_array<std::string_view>(
      {"%clock", "%globaltimer", "%gridid", "%envreg", "%pm", "%cluster", "%ncluster", "%total_smem", "%aggr_smem",
       "%reserved_smem", "%current_graph", "%tid", "%ntid", "%ctaid", "%nctaid"});
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

}  // namespace quantcheck::sim
