// Finds threads that spin for ever. If memory stays as it is and the resident blocks return to an earlier state, they
// will do so again and again: a proof, where a time limit would be a guess.
#pragma once

#include <cstdint>
#include <optional>

namespace quantcheck::sim {

class SpinCheck {
 public:
  // Returns true for a deadlock. state() is a fingerprint of all resident blocks.
  template <class State>
  bool on_round(bool made_progress, State state) {
    if (made_progress) *this = {};
    if (++idle_rounds_ % kSampleInterval != 0) return false;
    const std::uint64_t current = state();
    if (current == landmark_) return true;
    // Brent's method: the landmark moves ever more rarely, so it catches a cycle of any length.
    if (idle_rounds_ >= 2 * landmark_round_) {
      landmark_ = current;
      landmark_round_ = idle_rounds_;
    }
    return false;
  }

 private:
  static constexpr std::uint64_t kSampleInterval = 16;  // A fingerprint reads every register.

  std::uint64_t idle_rounds_ = 0;
  std::uint64_t landmark_round_ = 0;
  std::optional<std::uint64_t> landmark_;
};

}  // namespace quantcheck::sim
