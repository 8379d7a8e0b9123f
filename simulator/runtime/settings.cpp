#include "simulator/runtime/settings.hpp"

#include <sched.h>

#include <algorithm>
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

// Without a card's name, it is the small card with the limits of the architecture.
Card read_card() {
  constexpr std::uint64_t kMostMultiprocessors = 1024;
  const std::uint64_t number = number_from(QC_SIM_ARCH_VARIABLE, kCards[0].architecture, 0, kUnlimited);
  const auto* found =
      std::ranges::find_if(kCards, [&](const Card& known) { return std::cmp_equal(known.architecture, number); });
  if (found == kCards.end())
    abort_with(QC_SIM_BAD_INPUT, "bad_setting", "{} is {}, and must be 80, 89 or 90", QC_SIM_ARCH_VARIABLE, number);
  const std::string_view name = text_from(QC_SIM_CARD_VARIABLE);
  Card card = name.empty() ? cut_down(*found) : card_named(name);
  card.multiprocessors =
      static_cast<int>(number_from(QC_SIM_MULTIPROCESSORS_VARIABLE, card.multiprocessors, 1, kMostMultiprocessors));
  return card;
}

Assembler read_assembler() {
  Assembler assembler{.cache = std::string(text_from(QC_SIM_CACHE_VARIABLE))};
  if (!text_from(QC_SIM_PTXAS_VARIABLE).empty()) assembler.program = text_from(QC_SIM_PTXAS_VARIABLE);
  return assembler;
}

}  // namespace

Card card_named(std::string_view name) {
  if (name == "small") return cut_down(kCards[0]);
  const auto* found = std::ranges::find(kCards, name, &Card::name);
  if (found == kCards.end())
    abort_with(QC_SIM_BAD_INPUT, "bad_setting", "{} is '{}', and must be a100, l4, h100 or small", QC_SIM_CARD_VARIABLE,
               name);
  return *found;
}

Settings read_settings() {
  return {.seed = number_from(QC_SIM_SEED_VARIABLE, 1, 0, kUnlimited),
          .threads = static_cast<int>(number_from(QC_SIM_THREADS_VARIABLE, usable_cores(), 1, kMaxThreads)),
          .card = read_card(),
          .assembler = read_assembler(),
          .instruction_budget = number_from(QC_SIM_BUDGET_VARIABLE, QC_SIM_DEFAULT_BUDGET, 1, kUnlimited),
          .capacities = read_capacities()};
}

}  // namespace quantcheck::sim
