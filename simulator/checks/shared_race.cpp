#include "simulator/checks/shared_race.hpp"

#include <algorithm>

#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {

void SharedRaceCheck::start() {
  for (History& history : histories_) std::ranges::fill(history.cells, Cell{});
}

SharedRaceCheck::History& SharedRaceCheck::history_of(const Access& access) {
  const std::uint64_t variable = window_index(access.region->base - kSharedBase, kVariableShift);
  if (variable >= histories_.size()) histories_.resize(variable + 1);
  History& history = histories_[variable];
  if (history.cells.empty()) history.cells.resize((access.region->size >> history.shift) + 1);
  const int shift = std::countr_zero(static_cast<unsigned>(access.size));
  if (shift < history.shift) {
    std::vector<Cell> finer((access.region->size >> shift) + 1);
    for (std::size_t i = 0; i < finer.size(); ++i) finer[i] = history.cells[i >> (history.shift - shift)];
    history = {shift, std::move(finer)};
  }
  return history;
}

SharedRaceCheck::Visit SharedRaceCheck::visit_of(const Access& access, LaneMask lanes) const {
  return {order_->view(access.warp).now(), lanes, access.statement, static_cast<std::uint32_t>(access.warp),
          access.is_strong() ? 1U : 0U};
}

void SharedRaceCheck::report(const Access& access, int lane, const Visit& earlier, LaneMask rivals, const char* verb) {
  const Place rival{static_cast<int>(earlier.warp) * kLanes + first_lane(rivals == 0 ? earlier.lanes : rivals),
                    earlier.statement};
  const auto detail = [&] {
    if (rivals == 0)
      return fmt::format("{} is not ordered after any wait for the cp.async to it, by {}", access.describe(lane),
                         log_->describe(rival));
    return fmt::format("{} races with a {} by {}: no {} lies between them", access.describe(lane), verb,
                       log_->describe(rival), static_cast<int>(earlier.warp) == access.warp ? "__syncwarp" : "barrier");
  };
  log_->add(rivals == 0 ? "missing_wait" : "shared_race", access.place(lane), access.address(lane), detail,
            rival.statement);
}

void SharedRaceCheck::read_cell(const Access& access, const Visit& visit, Cell& cell) {
  // Only against a writer of the same warp do the reading lanes differ.
  const LaneMask distinct = cell.write.warp == visit.warp && cell.write.time >= order_->view(access.warp).whole_sync
                                ? visit.lanes
                                : lane_bit(first_lane(visit.lanes));
  for_each_lane(distinct, [&](int lane) { compare(access, lane, cell.write, "write"); });

  auto& [latest, other] = cell.reads;
  if (latest.warp != visit.warp) std::swap(latest, other);
  const bool continues = latest.warp == visit.warp && latest.time == visit.time && latest.strong == visit.strong;
  if (continues) {
    latest.lanes |= visit.lanes;
  } else {
    latest = visit;
  }
}

void SharedRaceCheck::on_read(const Access& access) {
  History& history = history_of(access);
  const int count = access.size >> history.shift;
  Visit visit = visit_of(access, access.lanes);
  const auto read = [&](std::int64_t offset) {
    for (Cell& cell : std::span(&history.cells[offset >> history.shift], count)) read_cell(access, visit, cell);
  };
  if (access.is_uniform()) return read(access.lowest);
  for_each_lane(access.lanes, [&](int lane) {
    visit.lanes = lane_bit(lane);
    read(access.offsets[lane]);
  });
}

void SharedRaceCheck::on_write(const Access& access, LaneMask unchanged, CopyStage stage) {
  History& history = history_of(access);
  const int count = access.size >> history.shift;
  Visit visit = visit_of(access, 0);
  visit.in_flight = stage == CopyStage::kIssued ? 1 : 0;
  visit.copied = stage == CopyStage::kArrived ? 1 : 0;
  for_each_lane(access.lanes, [&](int lane) {
    visit.lanes = lane_bit(lane);
    for (Cell& cell : std::span(&history.cells[access.offsets[lane] >> history.shift], count)) {
      // Two copies may well be equal, which is only known when the second arrives.
      const bool harmless = cell.write.in_flight != 0
                                ? stage != CopyStage::kNone
                                : has_lane(unchanged, lane) || (stage == CopyStage::kIssued && cell.write.copied != 0);
      if (!harmless) compare(access, lane, cell.write, "write");
      for (const Visit& read : cell.reads) compare(access, lane, read, "read");
      cell.write = visit;
    }
  });
}

}  // namespace quantcheck::sim
