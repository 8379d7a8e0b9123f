// The latest write to each piece of a shared variable, and the latest read of it by every agent.
#pragma once

#include <vector>

#include "simulator/checks/events.hpp"

namespace quantcheck::sim {

struct SharedVisit {
  Time time = 0;
  LaneMask lanes = 0;  // None if there was no visit.
  std::uint32_t statement : 24 = 0;
  std::uint32_t strong : 1 = 0;
  std::uint32_t in_flight : 1 = 0;  // A cp.async that has been issued,
  std::uint32_t copied : 1 = 0;     // and one that has arrived.
  std::uint32_t in_async_proxy : 1 = 0;
  std::uint32_t hasty : 1 = 0;     // The warp's latest wait for an mbarrier had passed without a new phase.
  std::uint32_t was_read : 1 = 0;  // Of a write: some thread has since loaded it, so it has reached the memory.
  std::uint16_t agent = 0;
  std::uint16_t warp = 0;  // That made it, or issued it.

  [[nodiscard]] Epoch epoch() const { return {agent, time}; }
  [[nodiscard]] bool is_bulk_copy() const { return agent != warp && copied == 0; }  // Of a write.
};

// A cell covers as many bytes as the smallest access to its page so far.
class SharedPage {
 public:
  static constexpr int kBytes = 512;

  struct Cell {
    SharedVisit write;
    std::uint32_t readers = 0;  // A bit for each agent that has read it. Agents that lie 32 apart share one.
  };

  static std::uint32_t reader_bit(int agent) { return std::uint32_t{1} << (agent % kReaderBits); }

  // Keeps its storage, which the next block will need.
  void clear() {
    if (cells_.empty()) return;
    cells_.clear();
    for (std::vector<SharedVisit>& reads : reads_) reads.clear();
    shift_ = kUnused;
  }

  // Must come before accesses of 2^shift bytes.
  void prepare(int shift) {
    if (shift < shift_) refine(shift);
  }
  [[nodiscard]] int shift() const { return shift_; }
  [[nodiscard]] Cell* cells() { return cells_.data(); }

  [[nodiscard]] SharedVisit* reads_by(int agent) {
    if (agent >= std::ssize(reads_)) reads_.resize(agent + 1);
    if (reads_[agent].empty()) reads_[agent].resize(cells_.size());
    return reads_[agent].data();
  }

  template <class Use>
  void for_each_read(int cell, Use use) const {
    for_each_lane(cells_[cell].readers, [&](std::size_t agent) {
      for (; agent < reads_.size(); agent += kReaderBits) {
        if (!reads_[agent].empty()) use(reads_[agent][cell]);
      }
    });
  }

 private:
  static constexpr int kReaderBits = 32;
  static constexpr int kUnused = kMaxAccessShift + 1;

  void refine(int shift) {
    const int halvings = shift_ - shift;
    shift_ = shift;
    if (cells_.empty()) return cells_.resize(kBytes >> shift);
    split_cells(cells_, halvings);
    for (std::vector<SharedVisit>& reads : reads_) split_cells(reads, halvings);
  }

  int shift_ = kUnused;
  std::vector<Cell> cells_;
  std::vector<std::vector<SharedVisit>> reads_;  // By agent, then by cell.
};

}  // namespace quantcheck::sim
