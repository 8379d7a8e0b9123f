#include "simulator/machine/bulk_copies.hpp"

#include <cmath>
#include <numeric>
#include <span>

#include "simulator/instructions/lanewise.hpp"
#include "simulator/program/address_map.hpp"

namespace quantcheck::sim {
namespace {

// What a card is reported to fill with. It is a NaN in every floating-point type.
constexpr std::uint16_t kNanFill = 0x7ff7;

Request request_at(const Place& place, Space space, int size) {
  return {.space = space, .size = size, .warp = place.thread / kLanes, .statement = place.statement};
}

void fill_from(Payload& payload, int lane, int first_byte, bool with_nan) {
  for (int at = lane * kChunkBytes + first_byte; at < (lane + 1) * kChunkBytes; ++at)
    payload.data[at] = payload.twin[at] = static_cast<std::byte>(with_nan ? kNanFill >> (at % 2 * 8) : 0);
}

// To nearest even.
void round_to_tf32(Payload::Bytes& bytes) {
  constexpr int kDroppedBits = 13;
  constexpr std::uint32_t kLastPlace = 1U << kDroppedBits;
  auto words = std::bit_cast<std::array<std::uint32_t, sizeof(bytes) / sizeof(std::uint32_t)>>(bytes);
  for (std::uint32_t& word : words) {
    const std::uint32_t rounded = (word + kLastPlace / 2 - 1 + ((word >> kDroppedBits) & 1)) & -kLastPlace;
    word = std::isnan(std::bit_cast<float>(word)) ? kCanonicalNan : rounded;
  }
  bytes = std::bit_cast<Payload::Bytes>(words);
}

}  // namespace

void BulkCopies::start() {
  inbound_.clear();
  groups_.clear();
  due_reductions_.clear();
}

BulkCopies::Piece& BulkCopies::add_piece(Pieces& pieces) {
  if (spare_.empty()) spare_.emplace_back();
  pieces.splice(pieces.end(), spare_, spare_.begin());
  return pieces.back();
}

// The bytes after a row's end may lie outside the allocation, and are not read.
void BulkCopies::read_row_end(Request whole, int lane, int bytes, Payload& payload) {
  std::iota(whole.addresses.begin(), whole.addresses.end(), std::uint64_t{whole.addresses[lane]});
  whole.size = 1;
  whole.lanes = lane_bit(bytes) - 1;
  Payload part;
  memory_->load(whole, part);
  if (part.has_twin && !std::exchange(payload.has_twin, true)) payload.twin = payload.data;
  std::copy_n(part.data.begin(), bytes, &payload.data[std::size_t{kChunkBytes} * lane]);
  std::copy_n(part.guess(true).begin(), bytes, &payload.twin[std::size_t{kChunkBytes} * lane]);
}

BulkCopies::Pieces BulkCopies::read_source(const BulkCopy& copy, const WarpView& view) {
  Request source = request_at(copy.place, copy.source_space, kChunkBytes);
  source.issued = &view;
  source.counted = launch_->counts_traffic && copy.source_space == Space::kGlobal;
  if (order_->kind_of(view.now().agent) == AgentKind::kMemoryBarrier) source.phase = view.now();
  Pieces pieces;
  for (std::size_t first = 0; first < copy.chunks.size(); first += kLanes) {
    const auto chunks =
        std::span(copy.chunks).subspan(first, std::min<std::size_t>(kLanes, copy.chunks.size() - first));
    Piece& piece = add_piece(pieces);
    piece.target = request_at(copy.place, Space::kGeneric, kChunkBytes);
    piece.target.lanes = kAllLanes >> (kLanes - chunks.size());
    source.lanes = 0;
    for (int lane = 0; lane < std::ssize(chunks); ++lane) {
      source.addresses[lane] = chunks[lane].source;
      piece.target.addresses[lane] = chunks[lane].target;
      if (chunks[lane].bytes_inside == kChunkBytes) source.lanes |= lane_bit(lane);
    }
    memory_->load(source, piece.payload);
    const LaneMask clipped = piece.target.lanes & ~source.lanes;
    for_each_lane(clipped, [&](int lane) {
      if (chunks[lane].bytes_inside != 0) read_row_end(source, lane, chunks[lane].bytes_inside, piece.payload);
    });
    if (copy.rounds_to_tf32) round_to_tf32(piece.payload.data);
    if (copy.rounds_to_tf32 && piece.payload.has_twin) round_to_tf32(piece.payload.twin);
    for_each_lane(clipped,
                  [&](int lane) { fill_from(piece.payload, lane, chunks[lane].bytes_inside, copy.fills_with_nan); });
  }
  return pieces;
}

void BulkCopies::announce(Delivery& delivery, const WarpView& view) {
  for (Piece& piece : delivery.pieces) {
    piece.target.strength = delivery.reduction ? Strength::kDevice : Strength::kWeak;
    piece.target.issued = &view;
    if (delivery.barrier != nullptr) piece.target.phase = delivery.barrier->epoch();
    memory_->announce(piece.target, piece.payload, delivery.reduction.has_value());
    piece.target.issued = nullptr;
  }
}

MemoryBarrier& BulkCopies::find_barrier(const Place& place, std::uint64_t address, std::uint64_t target) {
  if (rank_of_shared(address) != rank_of_shared(target))
    throw Abort(log_->make("bad_barrier", place, "a copy's mbarrier must lie in the same block as its target"));
  Request request = request_at(place, Space::kClusterShared, sizeof(std::uint64_t));
  request.lanes = lane_bit(place.thread % kLanes);
  request.addresses.fill(address);
  return barriers_->find(request);
}

void BulkCopies::dispatch(Delivery delivery, const Place& place, bool in_async_proxy) {
  MemoryBarrier& barrier = *delivery.barrier;
  announce(delivery, order_->view_of(place.thread / kLanes, {barrier.epoch(), place.thread % kLanes, in_async_proxy}));
  barrier.bytes_in_flight += delivery.bytes;
  if (barrier.expected_bytes == 0) barrier.latest_count = place;
  inbound_.push_back(std::move(delivery));
}

Epoch BulkCopies::send(const BulkCopy& copy, std::uint64_t barrier, std::optional<std::uint32_t> multicast) {
  const int warp = copy.place.thread / kLanes;
  const std::uint64_t first_target = copy.chunks.front().target;
  const auto barrier_in = [&](int rank) -> MemoryBarrier& {
    return find_barrier(copy.place, multicast ? with_rank(barrier, rank) : barrier, with_rank(first_target, rank));
  };
  const int own = launch_->block_of(warp);
  int nearest = rank_of_shared(first_target);
  if (multicast) nearest = has_lane(*multicast, own) ? own : first_lane(*multicast);

  const std::int64_t bytes = std::ssize(copy.chunks) * kChunkBytes;
  Delivery delivery{.reduction = copy.reduction, .barrier = &barrier_in(nearest), .bytes = bytes};
  const Epoch end = delivery.barrier->epoch();
  delivery.pieces = read_source(copy, order_->view_of(warp, {end, copy.place.thread % kLanes}));
  const auto aim_at = [](Pieces& pieces, int rank) {
    for (Piece& piece : pieces) {
      for (std::uint64_t& address : piece.target.addresses) address = with_rank(address, rank);
    }
  };
  for_each_lane(multicast ? *multicast & ~lane_bit(nearest) : 0, [&](int rank) {
    Delivery other{.barrier = &barrier_in(rank), .bytes = bytes};
    for (const Piece& piece : delivery.pieces) add_piece(other.pieces) = piece;
    aim_at(other.pieces, rank);
    dispatch(std::move(other), copy.place, true);
  });
  if (multicast) aim_at(delivery.pieces, nearest);
  dispatch(std::move(delivery), copy.place, true);
  return end;
}

void BulkCopies::send(const Request& target, const Payload& payload, const std::optional<Reduction>& reduction,
                      std::uint64_t barrier) {
  const int lane = first_lane(target.lanes);
  const Place place{target.warp * kLanes + lane, target.statement};
  Delivery delivery{
      .reduction = reduction, .barrier = &find_barrier(place, barrier, target.addresses[lane]), .bytes = target.size};
  add_piece(delivery.pieces) = {target, payload};
  dispatch(std::move(delivery), place, false);
}

void BulkCopies::land(Delivery& delivery) {
  for (const Piece& piece : delivery.pieces) memory_->land(piece.target, piece.payload, delivery.reduction);
  spare_.splice(spare_.begin(), delivery.pieces);
}

bool BulkCopies::land_awaited() {
  const auto awaited =
      std::ranges::find_if(inbound_, [](const Delivery& delivery) { return !delivery.barrier->pollers.empty(); });
  if (awaited == inbound_.end()) return false;
  land(*awaited);
  barriers_->on_copy_landed(*awaited->barrier, awaited->bytes);
  inbound_.erase(awaited);
  return true;
}

BulkCopies::Groups& BulkCopies::groups_of(int thread) {
  const auto [entry, is_new] = groups_.try_emplace(thread);
  if (is_new) {
    entry->second.reading_agent = order_->add_agent(AgentKind::kBulkGroups);
    entry->second.writing_agent = order_->add_agent(AgentKind::kBulkGroups);
  }
  return entry->second;
}

Epoch BulkCopies::end_of_reads(int thread) {
  const Groups& groups = groups_of(thread);
  return {groups.reading_agent, groups.committed};
}

void BulkCopies::add_to_group(const BulkCopy& copy) {
  const int thread = copy.place.thread;
  Groups& groups = groups_of(thread);
  AsyncWork work{end_of_reads(thread), thread % kLanes};
  WarpView view = order_->view_of(thread / kLanes, work);
  Delivery delivery{.pieces = read_source(copy, view), .reduction = copy.reduction, .group = groups.committed};
  work.end.agent = groups.writing_agent;
  view.work = work;
  announce(delivery, view);
  groups.pending.push_back(std::move(delivery));
}

void BulkCopies::land_groups(Groups& groups, Time count) {
  for (; !groups.pending.empty() && groups.pending.front().group < count; groups.pending.pop_front()) {
    Delivery& delivery = groups.pending.front();
    if (delivery.reduction) {
      due_reductions_.push_back(std::move(delivery));
    } else {
      land(delivery);
    }
  }
}

void BulkCopies::wait(int thread, std::uint64_t newest, bool only_reads) {
  const auto found = groups_.find(thread);
  if (found == groups_.end() || found->second.committed <= newest) return;
  Groups& groups = found->second;
  const auto count = static_cast<Time>(groups.committed - newest);
  order_->on_completed(thread / kLanes, groups.reading_agent, count);
  if (only_reads) return;
  order_->on_completed(thread / kLanes, groups.writing_agent, count);
  land_groups(groups, count);
}

void BulkCopies::land_all_groups() {
  for (auto& [thread, groups] : groups_) land_groups(groups, groups.committed + 1);
}

void BulkCopies::land_due_reductions() {
  for (; !due_reductions_.empty(); due_reductions_.pop_front()) land(due_reductions_.front());
}

}  // namespace quantcheck::sim
