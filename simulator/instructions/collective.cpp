// Instructions in which the lanes of a warp exchange values. Their last source is the mask of the lanes that take part.
#include <algorithm>

#include "simulator/instructions/opcodes.hpp"

namespace quantcheck::sim {
namespace {

enum ShuffleMode : uint8_t { kUp, kDown, kButterfly, kIndexed };

template <ShuffleMode kMode>
struct Shuffle {
  static void run(const Instruction& instruction, RegisterFile registers, LaneMask /*lanes*/) {
    constexpr int kLastLane = kLanes - 1;
    constexpr int kSegmentShift = 8;  // In a control word, whose low bits are the clamp.
    const uint32_t* values = registers.at<uint32_t>(instruction.source(0));
    const int32_t* distances = registers.at<int32_t>(instruction.source(1));
    const int32_t* controls = registers.at<int32_t>(instruction.source(2));
    Lanes<uint32_t> results;
    Lanes<uint32_t> in_range;
    Lanes<uint32_t> sources;
    for (int lane = 0; lane < kLanes; ++lane) {
      const int distance = distances[lane] & kLastLane;
      const int segment = (controls[lane] >> kSegmentShift) & kLastLane;
      const int limit = (lane & segment) | (controls[lane] & kLastLane & ~segment);
      int from = (lane & segment) | (distance & ~segment);
      if (kMode == kUp) from = lane - distance;
      if (kMode == kDown) from = lane + distance;
      if (kMode == kButterfly) from = lane ^ distance;
      const bool valid = kMode == kUp ? from >= limit : from <= limit;
      sources[lane] = valid ? from : lane;
      results[lane] = values[sources[lane]];
      in_range[lane] = valid ? 1 : 0;
    }
    std::ranges::copy(results, registers.at<uint32_t>(instruction.result(0)));
    std::ranges::copy(in_range, registers.at<uint32_t>(instruction.result(1)));
    std::ranges::copy(sources, registers.at<uint32_t>(instruction.result(kShuffleSourceResult)));
  }
};

void emit_collective(Decoder& d, Compute compute, const Decoder::Registers& results, Decoder::Registers sources) {
  d.require_one_of({"sync"});
  d.expect_operands(static_cast<int>(sources.size()) + 2);
  sources.push_back(d.source(d.operand_count() - 1, kB32));
  d.emit_compute(compute, results, sources).step = Step::kCollective;
}

void decode_shfl(Decoder& d) {
  const std::array modes{compiled<Shuffle<kUp>>(), compiled<Shuffle<kDown>>(), compiled<Shuffle<kButterfly>>(),
                         compiled<Shuffle<kIndexed>>()};
  const Compute compute = modes[d.require_one_of({"up", "down", "bfly", "idx"})];
  const Type type = d.take_type();
  const Decoder::Registers results{d.temporary(), d.temporary(), d.temporary()};
  emit_collective(d, compute, results, {d.source(1, kB32), d.source(2, kB32), d.source(3, kB32)});
  d.assign(d.elements(0)[0], type, results[0]);
  if (d.elements(0).size() > 1) d.assign(d.elements(0)[1], kPred, results[1]);
}

// Gives each lane result(values, members, lane). Lanes that share their members share the result unless kPerLane.
template <class T, class Result, bool kPerLane = false>
void over_members(const Instruction& instruction, RegisterFile registers, LaneMask lanes) {
  const T* values = registers.at<T>(instruction.source(0));
  const uint32_t* masks = registers.at<uint32_t>(instruction.last_source());
  Lanes<uint32_t> results{};
  int previous = -1;
  for_each_lane(lanes, [&](int lane) {
    const bool repeats = !kPerLane && previous >= 0 && masks[lane] == masks[previous];
    results[lane] = repeats ? results[previous] : Result()(values, masks[lane] & lanes, lane);
    previous = lane;
  });
  std::ranges::copy(results, registers.at<uint32_t>(instruction.result()));
}

struct Ballot {
  uint32_t operator()(const uint32_t* votes, LaneMask members, int /*lane*/) const {
    return members & lanes_where([&](int lane) { return votes[lane] != 0; });
  }
};

template <bool kIfAll, bool kIfSome, bool kIfNone>
struct Vote {
  uint32_t operator()(const uint32_t* votes, LaneMask members, int lane) const {
    const LaneMask true_votes = Ballot()(votes, members, lane);
    if (true_votes == members) return kIfAll;
    return true_votes == 0 ? kIfNone : kIfSome;
  }
};

void decode_vote(Decoder& d) {
  const std::array<Compute, 4> modes{over_members<uint32_t, Ballot>, over_members<uint32_t, Vote<true, false, false>>,
                                     over_members<uint32_t, Vote<true, true, false>>,
                                     over_members<uint32_t, Vote<true, false, true>>};
  const Compute compute = modes[d.require_one_of({"ballot", "all", "any", "uni"})];
  const Type type = d.take_type();
  const Register result = d.temporary();
  emit_collective(d, compute, {result}, {d.source(1, kPred)});
  d.assign(type, result);
}

template <class T, bool kAllOrNothing>
struct Match {
  uint32_t operator()(const T* values, LaneMask members, int lane) const {
    const LaneMask equal = members & lanes_where([&](int other) { return values[other] == values[lane]; });
    return kAllOrNothing && equal != members ? 0 : equal;
  }
};

template <class T>
Compute match_operation(bool all) {
  return all ? over_members<T, Match<T, true>> : over_members<T, Match<T, false>, true>;
}

void decode_match(Decoder& d) {
  const bool all = d.require_one_of({"any", "all"}) == 1;
  const Type type = d.take_type();
  const Register result = d.temporary();
  emit_collective(d, type.is_wide() ? match_operation<uint64_t>(all) : match_operation<uint32_t>(all), {result},
                  {d.source(1, type)});
  if (d.elements(0).size() > 1)
    d.assign(d.elements(0)[1], kPred, d.apply([](uint32_t lanes) { return lanes != 0; }, result));
  d.assign(d.elements(0)[0], kB32, result);
}

template <class T, class Combine>
struct Fold {
  uint32_t operator()(const T* values, LaneMask members, int lane) const {
    T total = values[lane];
    for_each_lane(members & ~lane_bit(lane), [&](int other) { total = Combine()(total, values[other]); });
    return total;
  }
};

template <class T, class Combine>
Compute fold(Combine /*combine*/) {
  return over_members<T, Fold<T, Combine>>;
}

Compute take_reduction(Decoder& d, Type type) {
  if (d.take("add")) return fold<uint32_t>(std::plus());
  if (d.take("and")) return fold<uint32_t>(std::bit_and());
  if (d.take("or")) return fold<uint32_t>(std::bit_or());
  if (d.take("xor")) return fold<uint32_t>(std::bit_xor());
  const auto smaller = [](auto a, auto b) { return std::min(a, b); };
  const auto larger = [](auto a, auto b) { return std::max(a, b); };
  if (d.require_one_of({"min", "max"}) == 0) return type.is_signed() ? fold<int32_t>(smaller) : fold<uint32_t>(smaller);
  return type.is_signed() ? fold<int32_t>(larger) : fold<uint32_t>(larger);
}

void decode_redux(Decoder& d) {
  const Type type = d.take_type();
  if (!type.is_integer() || type.bits != 32) d.refuse();
  const Register result = d.temporary();
  emit_collective(d, take_reduction(d, type), {result}, {d.source(1, type)});
  d.assign(type, result);
}

struct Leader {
  uint32_t operator()(const uint32_t* /*values*/, LaneMask members, int /*lane*/) const { return first_lane(members); }
};

void decode_elect(Decoder& d) {
  const Register leader = d.temporary();
  d.require_one_of({"sync"});
  d.expect_operands(2);
  if (d.elements(0).size() != 2) d.malformed("it needs two results");
  d.emit_compute(over_members<uint32_t, Leader>, {leader}, {d.source(1, kB32)}).step = Step::kCollective;
  const Register lane = d.source({.kind = ptx::Operand::kName, .name = "%laneid"}, kB32);
  d.assign(d.elements(0)[1], kPred, d.apply([](uint32_t a, uint32_t b) { return a == b; }, leader, lane));
  d.assign(d.elements(0)[0], kB32, leader);
}

void write_active_mask(const Instruction& instruction, RegisterFile registers, LaneMask lanes) {
  std::fill_n(registers.at<uint32_t>(instruction.result()), kLanes, lanes);
}

void decode_activemask(Decoder& d) {
  const Type type = d.take_type();
  d.expect_operands(1);
  const Register result = d.temporary();
  d.emit_compute(write_active_mask, {result}, {});
  d.assign(type, result);
}

}  // namespace

void add_collective_opcodes(OpcodeTable& table) {
  table.insert({{"shfl", decode_shfl},
                {"vote", decode_vote},
                {"match", decode_match},
                {"redux", decode_redux},
                {"elect", decode_elect},
                {"activemask", decode_activemask}});
}

}  // namespace quantcheck::sim
