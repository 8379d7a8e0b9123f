// The functions of sim.h.
#include <cstring>

#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

struct CoverageEntry {
  Symbol symbol;
  CoverageSummary summary;
  std::vector<const char*> missed;
  qc_sim_coverage raw;
};

std::deque<CoverageEntry> collected_coverage;

void collect_coverage(Device& device) {
  device.catch_up();
  collected_coverage.clear();
  for (const auto& [address, symbol] : device.modules.symbols()) {
    if (!symbol.is_kernel) continue;
    CoverageEntry& entry =
        collected_coverage.emplace_back(CoverageEntry{symbol, symbol.module->take_coverage(symbol.name)});
    for (const std::string& line : entry.summary.missed) entry.missed.push_back(line.c_str());
    entry.raw = {.struct_size = sizeof(qc_sim_coverage),
                 .function = entry.symbol.demangled_name.c_str(),
                 .blocks = entry.summary.blocks,
                 .missed = entry.missed.data(),
                 .missed_count = entry.missed.size(),
                 .entry = entry.symbol.name.c_str(),
                 .ptx = entry.summary.blocks == 0 ? "" : symbol.module->text().c_str(),
                 .missed_blocks = entry.summary.missed_blocks.data(),
                 .library = entry.symbol.library.c_str()};
  }
}

// What the caller asks or changes must take effect between the launches before and after.
template <class Body>
auto after_waiting_work(Body body) {
  Device::instance().catch_up();
  return Device::instance().locked(body);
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
  after_waiting_work([&](Device& device) { device.settings.seed = seed; });
}

void qc_sim_set_instruction_budget(uint64_t warp_instructions) {
  after_waiting_work([&](Device& device) { device.settings.instruction_budget = warp_instructions; });
}

int32_t qc_sim_describe(const void* pointer, size_t bytes, const char* name) {
  return api(__func__, [&](Device& device) {
    const auto [region, offset] = device.span(pointer, bytes, "the range");
    region->name = fmt::format("'{}'", name);
    region->is_described = true;
    region->open_begin = static_cast<std::int64_t>(offset);
    region->open_end = static_cast<std::int64_t>(offset + bytes);
  });
}

int32_t qc_sim_mark_undefined(const void* pointer, size_t bytes) {
  return api(__func__, [&](Device& device) {
    const auto [region, offset] = device.span(pointer, bytes, "the range");
    require_argument(!region->host_visible);
    device.catch_up();
    region->set_unknown(offset, bytes);
  });
}

int32_t qc_sim_find_undefined(const void* pointer, size_t bytes, uint8_t* flags) {
  return api(__func__, [&](Device& device) {
    const auto [region, offset] = device.span(pointer, bytes, "the range");
    device.catch_up();
    const std::byte* known = region->known();
    for (std::size_t i = 0; i < bytes; ++i) flags[i] = known != nullptr && known[offset + i] != kAllKnown ? 1 : 0;
  });
}

size_t qc_sim_finding_count() {
  return after_waiting_work([](Device& device) { return device.report.size(); });
}

const qc_sim_finding* qc_sim_get_finding(size_t index) {
  return after_waiting_work(
      [&](Device& device) { return index < device.report.size() ? &device.report.at(index) : nullptr; });
}

void qc_sim_clear_findings() {
  Device::instance().locked([](Device& device) { device.report.clear(); });
}

void qc_sim_get_counts(qc_sim_counts* counts) {
  give_sized(counts, after_waiting_work([](Device& device) { return device.report.counts; }));
}

void qc_sim_count_traffic(int32_t enabled) {
  after_waiting_work([&](Device& device) { device.settings.counts_traffic = enabled != 0; });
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

size_t qc_sim_take_undescribed_writes() {
  return after_waiting_work([](Device& device) {
    return std::ranges::count_if(device.streams.queue.take_written_regions(),
                                 [](const Region* region) { return !region->is_described && !region->is_freed(); });
  });
}

void qc_sim_sample_blocks(uint64_t blocks) {
  after_waiting_work([&](Device& device) { device.rehearsal.begin_sample(blocks); });
}

void qc_sim_get_sample(qc_sim_sample* sample) {
  give_sized(sample, after_waiting_work([](Device& device) { return device.rehearsal.summary; }));
}

int32_t qc_sim_fill_on_demand(const void* pointer, qc_sim_visit* fill, void* context) {
  return api(__func__, [&](Device& device) {
    Region& region = *device.span(pointer, 0, "the pointer").region;
    require_argument(device.rehearsal.is_sample() && !region.host_visible);
    region.fill_on_demand(
        [=](std::uint64_t offset, std::span<std::byte> bytes) { fill(context, offset, bytes.data(), bytes.size()); });
  });
}

int32_t qc_sim_set_constant(const void* pointer, int32_t is_constant) {
  return api(__func__, [&](Device& device) {
    device.catch_up();
    device.rehearsal.set_constant(*device.span(pointer, 0, "the pointer").region, is_constant != 0);
  });
}

uint64_t qc_sim_get_reach(const void* pointer) {
  return after_waiting_work([&](Device& device) -> std::uint64_t {
    const Region* region = device.memory.find(reinterpret_cast<std::uintptr_t>(pointer));
    if (region == nullptr) return 0;
    return std::max<std::uint64_t>(device.rehearsal.reach(*region), region->open_begin) - region->open_begin;
  });
}

int32_t qc_sim_visit_results(const void* pointer, qc_sim_visit* visit, void* context) {
  return api(__func__, [&](Device& device) {
    device.catch_up();
    const Region& region = *device.span(pointer, 0, "the pointer").region;
    device.rehearsal.for_each_result(region, [&](std::uint64_t offset, std::uint64_t bytes) {
      visit(context, offset - region.open_begin, region.data() + offset, bytes);
    });
  });
}

void qc_sim_dry_run(int32_t enabled) {
  after_waiting_work([&](Device& device) { device.rehearsal.begin_dry_run(enabled != 0); });
}

const qc_sim_launch* qc_sim_get_launch(size_t index) {
  return Device::instance().locked([&](Device& device) {
    const auto& listed = device.rehearsal.listed();
    return index < listed.size() ? &listed[index].raw : nullptr;
  });
}

int32_t qc_sim_set_card(const char* name, int32_t multiprocessors) {
  return api(__func__, [&](Device& device) {
    device.catch_up();
    device.settings.card = card_named(name);
    if (multiprocessors > 0) device.settings.card.multiprocessors = multiprocessors;
  });
}

void qc_sim_set_assembler(const char* ptxas, const char* cache) {
  Device::instance().locked([&](Device& device) { device.settings.assembler = {ptxas, cache}; });
}

const char* qc_sim_get_capture_error() {
  return Device::instance().locked([](Device& device) { return device.streams.latest_capture_error.c_str(); });
}

void qc_sim_collect_coverage() { Device::instance().locked(collect_coverage); }

const qc_sim_coverage* qc_sim_get_coverage(size_t index) {
  return index < collected_coverage.size() ? &collected_coverage[index].raw : nullptr;
}

int32_t qc_sim_launch_ptx(const char* ptx, const char* entry, const uint32_t grid[3], const uint32_t block[3],
                          size_t shared_bytes, void** arguments) {
  return api(__func__, [&](Device& device) {
    const Symbol kernel{device.make_module([text = std::string(ptx)] { return ModuleCode{text}; }), entry};
    device.launch(nullptr, kernel,
                  {.shape = {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shared_bytes}}, arguments);
    device.streams.queue.drain();
  });
}

// The generated forms of functions for per-thread default streams call the plain ones between two calls of this.
void qc_sim_use_per_thread_stream(int enabled) { Streams::default_is_per_thread = enabled != 0; }

// The generated stand-in of every function that the simulator lacks calls this.
int qc_sim_refuse(const char* function) {
  return api(function, [&](Device&) { unsupported("the function {}", function); });
}

}  // extern "C"

}  // namespace quantcheck::sim
