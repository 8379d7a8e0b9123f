// Which basic blocks of a kernel's PTX have run.
#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace quantcheck::sim {

struct Program;

struct CoverageSummary {
  std::size_t blocks = 0;
  std::vector<std::string> missed;         // The source line of each block that has not run.
  std::vector<std::size_t> missed_blocks;  // The numbers of those blocks.
};

class Coverage {
 public:
  void reset(std::size_t instructions) { reached_ = std::vector<std::atomic<bool>>(instructions); }

  // For the first instruction, and for where each branch leads. It reads first, so that threads share the cache line.
  void reach(std::size_t instruction) {
    if (!reached_[instruction].load(std::memory_order_relaxed))
      reached_[instruction].store(true, std::memory_order_relaxed);
  }

  [[nodiscard]] bool was_launched() const { return reached_[0]; }
  [[nodiscard]] CoverageSummary summarise(const Program& program) const;

 private:
  std::vector<std::atomic<bool>> reached_;
};

}  // namespace quantcheck::sim
