// The cards that can be simulated, and the settings that tell the simulator which.
#pragma once

#include <map>
#include <string>

#include "device/installation.hpp"

namespace quantcheck {

// Where no card is asked for, some cases meet a full-sized one: an A100 with as many multiprocessors as an H100 has.
constexpr int kFullCardMultiprocessors = 132;
constexpr int kSmallCardMultiprocessors = 4;

struct CardChoice {
  std::string card;          // a100, l4 or h100; empty if neither it nor an architecture was asked for.
  std::string architecture;  // What sources are compiled for, such as "sm_90a"; likewise.
};

// Either one picks the other. Throws an InputError for a name that is unknown, or code that the card cannot run.
CardChoice choose_card(const std::string& card, const std::string& architecture);

// The least card that runs code for those architectures (device/architectures.hpp), or else the newest. It is empty
// where the usual one does.
std::string card_for(const std::string& architectures);

// Such as 90. An empty name is the usual card's.
int architecture_of(const std::string& card);

// What to compile for on a GPU of that architecture, so that all its instructions are there: "sm_90a" for 90.
std::string target_of(int architecture);

// The variables of sim.h for that card, and for ptxas and its cache, unless they are set already.
std::map<std::string, std::string> simulator_settings(const Installation& installation, const std::string& card);

}  // namespace quantcheck
