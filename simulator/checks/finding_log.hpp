// One cluster's findings, kept until its round ends.
#pragma once

#include <set>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "simulator/checks/events.hpp"
#include "simulator/machine/launch.hpp"

namespace quantcheck::sim {

constexpr std::uint32_t kNoStatement = ~std::uint32_t{0};

class FindingLog {
 public:
  explicit FindingLog(const Launch& launch) : launch_(&launch) {}

  void start(std::uint64_t cluster);

  [[nodiscard]] Finding make(std::string kind, const Place& place, std::string detail, std::uint64_t address = 0) const;
  // Such as "thread (3, 0, 0) at kernel.cu:12". In a cluster of several blocks, it names the block too.
  [[nodiscard]] std::string describe(const Place& place) const;

  [[nodiscard]] std::string describe_block(int rank) const;

  // Keeps the first finding of each kind at each statement, or pair of them, and asks for no other's detail.
  // Returns it, if it is new.
  template <class Detail>
  Finding* add(std::string_view kind, const Place& place, std::uint64_t address, Detail detail,
               std::uint32_t other_statement = kNoStatement, std::uint32_t racing_write = kNoStatement) {
    if (!seen_.emplace(kind, place.statement, other_statement).second) return nullptr;
    findings_.push_back(make(std::string(kind), place, detail(), address));
    findings_.back().other_source = launch_->program->source_of(other_statement);
    findings_.back().racing_write = launch_->program->source_of(racing_write);
    return &findings_.back();
  }
  std::vector<Finding> take() { return std::exchange(findings_, {}); }

  // What the kernel prints waits for the round's end too.
  void print(std::string_view text) { printed_ += text; }
  std::string take_printed() { return std::exchange(printed_, {}); }

 private:
  [[nodiscard]] int rank_of(const Place& place) const { return place.thread / (launch_->warps_per_block() * kLanes); }
  [[nodiscard]] Coordinates block_of(int rank) const;
  [[nodiscard]] Coordinates thread_of(const Place& place) const;

  const Launch* launch_;
  std::uint64_t cluster_ = 0;
  std::set<std::tuple<std::string_view, std::uint32_t, std::uint32_t>> seen_;
  std::string printed_;
  std::vector<Finding> findings_;
};

}  // namespace quantcheck::sim
