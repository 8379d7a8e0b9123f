#include "simulator/runtime/settings.hpp"

#include <sched.h>

#include <charconv>
#include <cstdlib>
#include <limits>
#include <utility>

#include "simulator/machine/global_memory.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::uint64_t kMaxThreads = 256;
constexpr std::uint64_t kUnlimited = std::numeric_limits<std::uint64_t>::max();

std::string_view text_from(const char* variable) {
  const char* setting = std::getenv(variable);
  return setting == nullptr ? "" : setting;
}

std::uint64_t parse_number(const char* variable, std::string_view text, std::uint64_t least, std::uint64_t most) {
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < least || number > most) {
    abort_with(QC_SIM_BAD_INPUT, "bad_setting", "{} is '{}', and must be a number from {} to {}", variable, text, least,
               most);
  }
  return number;
}

std::uint64_t number_from(const char* variable, std::uint64_t fallback, std::uint64_t least, std::uint64_t most) {
  return text_from(variable).empty() ? fallback : parse_number(variable, text_from(variable), least, most);
}

std::vector<std::uint64_t> read_capacities() {
  const std::string_view text = text_from(QC_SIM_MEMORY_VARIABLE);
  if (text.empty()) return {GlobalMemory::kCapacity};
  std::vector<std::uint64_t> capacities;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    capacities.push_back(
        parse_number(QC_SIM_MEMORY_VARIABLE, text.substr(start, end - start), 1, GlobalMemory::kCapacity));
    start = end + 1;
  }
  return capacities;
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace

Settings read_settings() {
  const std::uint64_t number = number_from(QC_SIM_ARCH_VARIABLE, kArchitectures[0].number, 0, kUnlimited);
  const auto* architecture = std::ranges::find_if(
      kArchitectures, [&](const Architecture& known) { return std::cmp_equal(known.number, number); });
  if (architecture == kArchitectures.end())
    abort_with(QC_SIM_BAD_INPUT, "bad_setting", "{} is {}, and must be 80, 89 or 90", QC_SIM_ARCH_VARIABLE, number);
  return {.seed = number_from(QC_SIM_SEED_VARIABLE, 1, 0, kUnlimited),
          .threads = static_cast<int>(number_from(QC_SIM_THREADS_VARIABLE, usable_cores(), 1, kMaxThreads)),
          .architecture = *architecture,
          .instruction_budget = number_from(QC_SIM_BUDGET_VARIABLE, QC_SIM_DEFAULT_BUDGET, 1, kUnlimited),
          .capacities = read_capacities()};
}

}  // namespace quantcheck::sim
