#include "simulator/machine/warp_registers.hpp"

#include <cstring>

#include "simulator/host_isa.hpp"

namespace quantcheck::sim {
namespace {

struct TrueLanes {
  static LaneMask run(const std::uint32_t* predicate) {
    return lanes_where([&](int lane) { return predicate[lane] != 0; });
  }
};

struct SaveResults {
  static void run(const Instruction& instruction, RegisterFile file, Lanes<std::uint64_t>* saved) {
    for (int i = 0; i < instruction.result_count; ++i) {
      const std::byte* result = file.at<std::byte>(instruction.result(i));
      if (instruction.is_wide(i)) {
        std::memcpy(saved[i].data(), result, sizeof(Lanes<std::uint64_t>));
      } else {
        std::memcpy(saved[i].data(), result, sizeof(Lanes<std::uint32_t>));
      }
    }
  }
};

struct RestoreResults {
  template <class Lane>
  static void blend(Lane* __restrict result, const Lanes<std::uint64_t>& saved, Lane lanes) {
    Lanes<Lane> old;
    std::memcpy(old.data(), saved.data(), sizeof(old));
    for (Lane lane = 0; lane < kLanes; ++lane) result[lane] ^= (result[lane] ^ old[lane]) & -((lanes >> lane) & 1);
  }

  static void run(const Instruction& instruction, RegisterFile file, const Lanes<std::uint64_t>* saved,
                  LaneMask lanes) {
    for (int i = 0; i < instruction.result_count; ++i) {
      const std::uint32_t result = instruction.result(i);
      if (instruction.is_wide(i)) {
        blend<std::uint64_t>(file.at<std::uint64_t>(result), saved[i], lanes);
      } else {
        blend(file.at<std::uint32_t>(result), saved[i], lanes);
      }
    }
  }
};

// The lanes in which those bits of a source, or any of a wide one, differ between the two guesses.
struct FindUndefinedSources {
  static LaneMask run(const Instruction& instruction, RegisterFile values, RegisterFile twin, std::uint32_t bits) {
    Lanes<std::uint32_t> differences{};
    for (int i = instruction.result_count; i < instruction.operand_count; ++i) {
      const std::uint32_t source = instruction.operands[i];
      if (instruction.is_wide(i)) {
        for (int lane = 0; lane < kLanes; ++lane)
          differences[lane] |= values.at<std::uint64_t>(source)[lane] != twin.at<std::uint64_t>(source)[lane] ? 1 : 0;
      } else {
        for (int lane = 0; lane < kLanes; ++lane)
          differences[lane] |= (values.at<std::uint32_t>(source)[lane] ^ twin.at<std::uint32_t>(source)[lane]) & bits;
      }
    }
    return TrueLanes::run(differences.data());
  }
};

struct FlipResults {
  // The twin of a true predicate must be false. That of any other 1 must differ in all bits, as a shift or a rounding
  // could otherwise make the two equal.
  template <class Lane>
  static void flip(const Lane* __restrict values, Lane* __restrict twin, Lane lanes, bool is_predicate) {
    const Lane twin_of_one = is_predicate ? 0 : ~Lane{1};
    for (Lane lane = 0; lane < kLanes; ++lane) {
      const Lane flipped = values[lane] == 1 ? twin_of_one : ~values[lane];
      twin[lane] ^= (twin[lane] ^ flipped) & -((lanes >> lane) & 1);
    }
  }

  static void run(const Instruction& instruction, RegisterFile values, RegisterFile twin, LaneMask lanes) {
    for (int i = 0; i < instruction.result_count; ++i) {
      const std::uint32_t result = instruction.result(i);
      if (instruction.is_wide(i)) {
        flip<std::uint64_t>(values.at<std::uint64_t>(result), twin.at<std::uint64_t>(result), lanes, false);
      } else {
        flip(values.at<std::uint32_t>(result), twin.at<std::uint32_t>(result), lanes, instruction.gives_predicate);
      }
    }
  }
};

const auto kFindUndefinedSources = compiled<FindUndefinedSources>();
const auto kFlipResults = compiled<FlipResults>();
const auto kTrueLanes = compiled<TrueLanes>();
const auto kSaveResults = compiled<SaveResults>();
const auto kRestoreResults = compiled<RestoreResults>();

}  // namespace

void WarpRegisters::reset_registers(const Program& program, LaneMask live, bool is_strict) {
  is_strict_ = is_strict;
  values_ = program.initial_registers;
  has_twin_ = false;
  live_ = live;
}

void WarpRegisters::move_shared_addresses(const Program& program, std::uint32_t distance) {
  for (const SharedAddressSlot& slot : program.shared_addresses) {
    for (int lane = 0; lane < kLanes; ++lane) {
      if (slot.wide) {
        registers().at<std::uint64_t>(slot.offset)[lane] += distance;
      } else {
        registers().at<std::uint32_t>(slot.offset)[lane] += distance;
      }
    }
  }
}

void WarpRegisters::start_twin() {
  if (!has_twin_) twin_ = values_;
  has_twin_ = true;
}

LaneMask WarpRegisters::true_lanes(std::uint32_t predicate) {
  return kTrueLanes(registers().at<std::uint32_t>(predicate));
}

LaneMask WarpRegisters::undefined_lanes(std::uint32_t offset, bool wide, std::uint32_t bits) {
  if (!has_twin_) return 0;
  if (wide)
    return lanes_where([&](int lane) {
      return registers().at<std::uint64_t>(offset)[lane] != twin().at<std::uint64_t>(offset)[lane];
    });
  Lanes<std::uint32_t> differences;
  for (int lane = 0; lane < kLanes; ++lane)
    differences[lane] = (registers().at<std::uint32_t>(offset)[lane] ^ twin().at<std::uint32_t>(offset)[lane]) & bits;
  return kTrueLanes(differences.data());
}

void WarpRegisters::save(const Instruction& instruction, RegisterFile file, SavedResults& saved) {
  kSaveResults(instruction, file, saved.data());
}

void WarpRegisters::restore(const Instruction& instruction, RegisterFile file, const SavedResults& saved,
                            LaneMask lanes) {
  kRestoreResults(instruction, file, saved.data(), lanes);
}

LaneMask WarpRegisters::undefined_sources(const Instruction& instruction, std::uint32_t bits) {
  return kFindUndefinedSources(instruction, registers(), twin(), bits);
}

void WarpRegisters::make_undefined(const Instruction& instruction, LaneMask lanes, std::uint32_t bits) {
  const std::uint32_t result = instruction.result();
  for_each_lane(lanes & ~undefined_lanes(result, instruction.is_wide(0), bits), [&](int lane) {
    if (instruction.is_wide(0)) {
      twin().at<std::uint64_t>(result)[lane] ^= ~std::uint64_t{0};
    } else {
      twin().at<std::uint32_t>(result)[lane] ^= bits;
    }
  });
}

LaneMask WarpRegisters::mixed_lanes(const Instruction& instruction, LaneMask lanes) {
  if (instruction.mixes == Mixes::kNothing || instruction.hides != Hides::kNothing) return 0;
  const LaneMask undefined = lanes & undefined_sources(instruction, ~std::uint32_t{0});
  return undefined != 0 && instruction.mixes == Mixes::kAcrossLanes ? lanes : undefined;
}

void WarpRegisters::flip_results(const Instruction& instruction, LaneMask lanes) {
  kFlipResults(instruction, registers(), twin(), lanes);
}

void WarpRegisters::compute(const Instruction& instruction, LaneMask lanes) {
  const auto apply = [&] {
    write_results(instruction, lanes, [&](RegisterFile file, bool) { instruction.compute(instruction, file, lanes); });
  };
  if (!has_twin_ || instruction.hides == Hides::kNothing) return apply();

  constexpr std::uint32_t kLowHalf = 0xffff;
  const LaneMask low = lanes & undefined_sources(instruction, kLowHalf);
  const LaneMask high = lanes & undefined_sources(instruction, ~kLowHalf);
  apply();
  if (instruction.hides == Hides::kInHalves) {
    make_undefined(instruction, low, kLowHalf);
    make_undefined(instruction, high, ~kLowHalf);
  } else {
    make_undefined(instruction, low | high, instruction.hides == Hides::kInPredicate ? 1 : ~std::uint32_t{0});
  }
}

}  // namespace quantcheck::sim
