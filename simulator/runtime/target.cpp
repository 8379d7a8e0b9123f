#include "simulator/runtime/target.hpp"

#include <algorithm>
#include <charconv>
#include <string>

#include "simulator/finding.hpp"
#include "simulator/machine/card.hpp"

namespace quantcheck::sim {
namespace {

// The name or the instruction, with its modifiers, that has the character at `position`.
std::string_view word_around(std::string_view ptx, std::size_t position) {
  constexpr std::string_view kSeparators = " \t\r\n{};,";
  const std::size_t start = ptx.find_last_of(kSeparators, position) + 1;
  return ptx.substr(start, ptx.find_first_of(kSeparators, position) - start);
}

// Empty if there is none.
std::string_view first_blackwell_instruction(std::string_view ptx) {
  std::size_t first = std::string_view::npos;
  for (const char* mark :
       {"tcgen05.", "clusterlaunchcontrol.", ".block_scale", ".kind::", ".e2m1", ".e2m3", ".e3m2", ".ue8m0"})
    first = std::min(first, ptx.find(mark));
  return first == std::string_view::npos ? std::string_view() : word_around(ptx, first);
}

}  // namespace

void refuse_later_target(std::string_view ptx, int card_architecture) {
  constexpr std::string_view kPrefix = "sm_";
  const std::size_t position = ptx.find(kPrefix, ptx.find(".target"));
  if (position == std::string_view::npos) return;
  const std::string_view target = word_around(ptx, position);
  int architecture = 0;
  std::from_chars(ptx.begin() + position + kPrefix.size(), ptx.end(), architecture);
  if (architecture <= card_architecture) return;
  if (architecture <= kCards.back().architecture) {
    abort_with(QC_SIM_UNSUPPORTED, "unsupported",
               "its PTX is for {}, and the simulated GPU is sm_{} (see --card and --arch)", target, card_architecture);
  }
  const std::string_view instruction = first_blackwell_instruction(ptx);
  const std::string example = instruction.empty() ? "" : fmt::format(", and has the instruction '{}'", instruction);
  unsupported("Blackwell and later cards: its PTX is for {}{}", target, example);
}

}  // namespace quantcheck::sim
