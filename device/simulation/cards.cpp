#include "device/simulation/cards.hpp"

#include <quantcheck/sim.h>

#include <regex>

#include "device/architectures.hpp"
#include "device/compiler/toolkit.hpp"
#include "device/process.hpp"
#include "reference/errors.hpp"

namespace quantcheck {
namespace {

struct KnownCard {
  std::string_view name;
  int architecture;
  std::string_view target;  // With all instructions that the card has.
};

constexpr std::array kKnownCards{KnownCard{"a100", 80, "sm_80"}, KnownCard{"l4", 89, "sm_89"},
                                 KnownCard{"h100", 90, "sm_90a"}};

int architecture_number(const std::string& architecture) {
  std::smatch match;
  require(std::regex_match(architecture, match, std::regex("sm_([0-9]{2,3})[af]?")),
          "--arch must look like sm_80 or sm_90a, not '{}'", architecture);
  return std::stoi(match[1]);
}

}  // namespace

CardChoice choose_card(const std::string& card, const std::string& architecture) {
  if (card.empty() && architecture.empty()) return {};
  const int wanted = architecture.empty() ? 0 : architecture_number(architecture);
  if (card.empty()) {
    // The least that can run it. Code for a later one is then reported as unchecked.
    const auto* able =
        std::ranges::find_if(kKnownCards, [&](const KnownCard& known) { return known.architecture >= wanted; });
    return {std::string(able == kKnownCards.end() ? kKnownCards.back().name : able->name), architecture};
  }
  const auto* known = std::ranges::find(kKnownCards, card, &KnownCard::name);
  require(known != kKnownCards.end(), "the card must be a100, l4 or h100, not '{}'", card);
  require(wanted <= known->architecture, "the {} is sm_{}, and cannot run code for {}", card, known->architecture,
          architecture);
  return {card, architecture.empty() ? std::string(known->target) : architecture};
}

std::string card_for(const std::string& architectures) {
  const auto* able = std::ranges::find_if(
      kKnownCards, [&](const KnownCard& known) { return runs_on(architectures, known.architecture); });
  if (able == kKnownCards.begin()) return "";
  return std::string(able == kKnownCards.end() ? kKnownCards.back().name : able->name);
}

int architecture_of(const std::string& card) {
  const auto* known = std::ranges::find(kKnownCards, card, &KnownCard::name);
  return (known == kKnownCards.end() ? kKnownCards.front() : *known).architecture;
}

std::string target_of(int architecture) {
  const auto* known = std::ranges::find(kKnownCards, architecture, &KnownCard::architecture);
  return known == kKnownCards.end() ? fmt::format("sm_{}", architecture) : std::string(known->target);
}

std::map<std::string, std::string> simulator_settings(const Installation& installation, const std::string& card) {
  std::map<std::string, std::string> settings{
      {QC_SIM_PTXAS_VARIABLE, variable_or(QC_SIM_PTXAS_VARIABLE, find_ptxas(installation))},
      {QC_SIM_CACHE_VARIABLE, variable_or(QC_SIM_CACHE_VARIABLE, cache_folder())}};
  if (!card.empty()) settings[QC_SIM_CARD_VARIABLE] = card;
  return settings;
}

}  // namespace quantcheck
