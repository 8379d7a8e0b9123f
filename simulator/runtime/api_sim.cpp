// The functions of sim.h.
#include <cstring>

#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

struct CoverageEntry {
  std::string function;
  CoverageSummary summary;
  std::vector<const char*> missed;
  std::string entry;
  std::string ptx;
  qc_sim_coverage raw;
};

std::deque<CoverageEntry> collected_coverage;

void collect_coverage(Device& device) {
  collected_coverage.clear();
  for (const auto& [address, symbol] : device.modules.symbols()) {
    if (!symbol.is_kernel) continue;
    CoverageEntry& entry = collected_coverage.emplace_back(
        CoverageEntry{demangled(symbol.name), symbol.module->take_coverage(symbol.name)});
    for (const std::string& line : entry.summary.missed) entry.missed.push_back(line.c_str());
    entry.entry = symbol.name;
    if (entry.summary.blocks != 0) entry.ptx = symbol.module->text();
    entry.raw = {sizeof(qc_sim_coverage), entry.function.c_str(), entry.summary.blocks, entry.missed.data(),
                 entry.missed.size(),     entry.entry.c_str(),    entry.ptx.c_str()};
  }
}

// The caller may know fewer members than we do.
template <class Struct>
void give_sized(Struct* result, Struct all) {
  all.struct_size = std::min(sizeof(Struct), result->struct_size);
  std::memcpy(result, &all, all.struct_size);
}

}  // namespace

extern "C" {

int32_t qc_sim_abi() { return QC_SIM_ABI; }

void qc_sim_set_seed(uint64_t seed) {
  Device::instance().locked([&](Device& device) { device.settings.seed = seed; });
}

void qc_sim_set_instruction_budget(uint64_t warp_instructions) {
  Device::instance().locked([&](Device& device) { device.settings.instruction_budget = warp_instructions; });
}

int32_t qc_sim_describe(const void* pointer, size_t bytes, const char* name) {
  return api(__func__, [&](Device& device) {
    const auto [region, offset] = device.span(pointer, bytes, "the range");
    region->name = fmt::format("'{}'", name);
    region->open_begin = static_cast<std::int64_t>(offset);
    region->open_end = static_cast<std::int64_t>(offset + bytes);
  });
}

int32_t qc_sim_mark_undefined(const void* pointer, size_t bytes) {
  return api(__func__, [&](Device& device) {
    const auto [region, offset] = device.span(pointer, bytes, "the range");
    require_argument(!region->host_visible);
    region->set_unknown(offset, bytes);
  });
}

size_t qc_sim_finding_count() {
  return Device::instance().locked([](Device& device) { return device.report.size(); });
}

const qc_sim_finding* qc_sim_get_finding(size_t index) {
  return Device::instance().locked(
      [&](Device& device) { return index < device.report.size() ? &device.report.at(index) : nullptr; });
}

void qc_sim_clear_findings() {
  Device::instance().locked([](Device& device) { device.report.clear(); });
}

void qc_sim_get_counts(qc_sim_counts* counts) {
  give_sized(counts, Device::instance().locked([](Device& device) { return device.report.counts; }));
}

void qc_sim_count_traffic(int32_t enabled) {
  Device::instance().locked([&](Device& device) { device.settings.counts_traffic = enabled != 0; });
}

int32_t qc_sim_get_reads(const void* pointer, qc_sim_reads* reads) {
  return api(__func__, [&](Device& device) {
    const Region& region = *device.span(pointer, 0, "the pointer").region;
    give_sized(reads, {0, region.bytes_read, region.sectors_read});
  });
}

const char* qc_sim_get_unawaited_work() {
  return Device::instance().locked([](Device& device) { return device.streams.unawaited_work(); });
}

int32_t qc_sim_has_unawaited_work() { return qc_sim_get_unawaited_work() != nullptr ? 1 : 0; }

void qc_sim_sample_blocks(uint64_t blocks) {
  Device::instance().locked([&](Device& device) { device.settings.sampled_blocks = blocks; });
}

void qc_sim_collect_coverage() { Device::instance().locked(collect_coverage); }

const qc_sim_coverage* qc_sim_get_coverage(size_t index) {
  return index < collected_coverage.size() ? &collected_coverage[index].raw : nullptr;
}

int32_t qc_sim_launch_ptx(const char* ptx, const char* entry, const uint32_t grid[3], const uint32_t block[3],
                          size_t shared_bytes, void** arguments) {
  return api(__func__, [&](Device& device) {
    const Symbol kernel{std::make_shared<LoadedModule>([ptx] { return std::string(ptx); }, device.memory), entry};
    device.launch(nullptr, kernel, {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared_bytes},
                  arguments);
  });
}

// The generated stand-in of every function that the simulator lacks calls this.
int qc_sim_refuse(const char* function) {
  return api(function, [&](Device&) { unsupported("the function {}", function); });
}

}  // extern "C"

}  // namespace quantcheck::sim
