// One block's findings, kept until its round ends.
#pragma once

#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "simulator/checks/events.hpp"
#include "simulator/machine/launch.hpp"

namespace quantcheck::sim {

class FindingLog {
 public:
  explicit FindingLog(const Launch& launch) : launch_(&launch) {}

  void start(std::uint64_t block);

  [[nodiscard]] Finding make(std::string kind, const Place& place, std::string detail, std::uint64_t address = 0) const;
  // Such as "thread (3, 0, 0) at kernel.cu:12".
  [[nodiscard]] std::string describe(const Place& place) const;

  // Keeps the first finding of each kind at each statement, and asks for no other's detail.
  template <class Detail>
  void add(std::string_view kind, const Place& place, std::uint64_t address, Detail detail) {
    if (seen_.emplace(kind, place.statement).second)
      findings_.push_back(make(std::string(kind), place, detail(), address));
  }
  std::vector<Finding> take() { return std::exchange(findings_, {}); }

 private:
  const Launch* launch_;
  std::uint64_t block_ = 0;
  std::set<std::pair<std::string_view, std::uint32_t>> seen_;
  std::vector<Finding> findings_;
};

}  // namespace quantcheck::sim
