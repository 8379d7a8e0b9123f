// The calls that expand_calls() leaves: printf and assert (PTX interoperability guide, "System Calls").
#include <cstdio>
#include <cstring>

#include "simulator/instructions/opcodes.hpp"
#include "simulator/machine/warp.hpp"
#include "simulator/program/address_map.hpp"
#include "simulator/program/calls.hpp"

namespace quantcheck::sim {
namespace {

// Memory as one thread sees it, with all checks. The instruction's sources are where its arguments and results lie.
class ThreadMemory {
 public:
  ThreadMemory(const Instruction& instruction, Warp& warp, int lane)
      : instruction_(&instruction), warp_(&warp), lane_(lane) {}

  template <class T>
  [[nodiscard]] T read(uint64_t address) const {
    Payload payload;
    warp_->memory().load(request(address, sizeof(T)), payload);
    T value;
    std::memcpy(&value, &payload.data[lane_ * sizeof(T)], sizeof(T));
    return value;
  }

  template <class T>
  [[nodiscard]] T argument(int index) const {
    return read<T>(slot(index));
  }

  void set_result(int index, int32_t value) const {
    Payload payload{};
    std::memcpy(&payload.data[lane_ * sizeof(value)], &value, sizeof(value));
    warp_->memory().store(request(slot(index), sizeof(value)), payload);
  }

  [[nodiscard]] std::string text_at(uint64_t address) const {
    if (address == 0) return "(null)";
    std::string text;
    while (const char c = read<char>(address + text.size())) text += c;
    return text;
  }

 private:
  [[nodiscard]] uint64_t slot(int index) const {
    return kLocalBase + *warp_->registers().at<uint64_t>(instruction_->source(index));
  }

  [[nodiscard]] Request request(uint64_t address, int size) const {
    Request result = warp_->request(*instruction_, lane_bit(lane_), size);
    result.addresses.fill(address);
    return result;
  }

  const Instruction* instruction_;
  Warp* warp_;
  int lane_;
};

class DevicePrinter {
 public:
  DevicePrinter(const ThreadMemory& memory, uint64_t values) : memory_(&memory), next_(values) {}

  std::string format(std::string_view pattern) {
    std::string text;
    while (!pattern.empty()) {
      const std::size_t start = std::min(pattern.find('%'), pattern.size());
      const std::size_t end = pattern.find_first_not_of("#+- .0123456789*hlz", start + 1);
      if (end == std::string_view::npos) return text.append(pattern);
      text.append(pattern.substr(0, start)).append(convert(pattern.substr(start, end - start), pattern[end]));
      pattern.remove_prefix(end + 1);
    }
    return text;
  }

  [[nodiscard]] int count() const { return count_; }

 private:
  // Each value is aligned to its size.
  template <class T>
  T take() {
    next_ = (next_ + sizeof(T) - 1) / sizeof(T) * sizeof(T) + sizeof(T);
    ++count_;
    return memory_->read<T>(next_ - sizeof(T));
  }

  template <class T>
  static std::string print(const std::string& pattern, T value) {
    constexpr int kLongestField = 1 << 16;
    std::string text(std::clamp(std::snprintf(nullptr, 0, pattern.c_str(), value), 0, kLongestField), '\0');
    std::snprintf(text.data(), text.size() + 1, pattern.c_str(), value);
    return text;
  }

  std::string convert(std::string_view flags, char type) {
    std::string pattern;
    for (const char c : flags) {
      if (c != 'l' && c != 'z') pattern += c == '*' ? std::to_string(take<int32_t>()) : std::string(1, c);
    }
    const auto is_one_of = [&](std::string_view types) { return types.find(type) != std::string_view::npos; };
    if (is_one_of("diouxX") && flags.find_first_of("lz") != std::string_view::npos)
      return print(pattern + "l" + type, take<int64_t>());
    if (is_one_of("diouxXc")) return print(pattern + type, take<int32_t>());
    if (is_one_of("eEfFgGaA")) return print(pattern + type, take<double>());
    if (type == 's') return print(pattern + type, memory_->text_at(take<uint64_t>()).c_str());
    if (type == 'p') return fmt::format("{:#x}", take<uint64_t>());
    return type == '%' ? "%" : std::string(flags) + type;
  }

  const ThreadMemory* memory_;
  uint64_t next_;
  int count_ = 0;
};

// vprintf(format, values), which returns how many values it took.
void print_lanes(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) {
    const ThreadMemory memory(instruction, warp, lane);
    DevicePrinter printer(memory, memory.argument<uint64_t>(1));
    warp.log().print(printer.format(memory.text_at(memory.argument<uint64_t>(0))));
    memory.set_result(2, printer.count());
  });
}

// __assertfail(condition, file, line, function, character size).
void fail_assertion(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  const ThreadMemory memory(instruction, warp, first_lane(lanes));
  throw Abort(warp.log().make("assertion", warp.place(instruction, lanes),
                              fmt::format("assert({}) failed, at {}:{}", memory.text_at(memory.argument<uint64_t>(0)),
                                          memory.text_at(memory.argument<uint64_t>(1)), memory.argument<uint32_t>(2))));
}

void raise_stray_call(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  throw Abort(warp.log().make("bad_call", warp.place(instruction, lanes),
                              "the pointer that it calls is no function of that type"));
}

void decode_call(Decoder& d) {
  if (d.take("too_deep")) unsupported("calls nested more than {} deep", kMostCallDepth);
  if (d.take("stray")) {
    d.emit_effect(raise_stray_call, {}, {});
    return;
  }
  d.require_one_of({"external"});
  Decoder::Registers slots;
  for (const int list : {2, 1}) {
    for (const ptx::Operand& variable : d.operand(list).items) slots.push_back(d.source(variable, kB64));
  }
  const std::string& name = d.operand(0).name;
  constexpr std::size_t kPrintSlots = 3;
  constexpr std::size_t kAssertSlots = 5;
  const bool prints = name == "vprintf" && slots.size() == kPrintSlots;
  if (!prints && (name != "__assertfail" || slots.size() != kAssertSlots))
    unsupported("the function '{}', which its module does not define", demangled(name));
  d.emit_effect(prints ? print_lanes : fail_assertion, {}, slots);
}

}  // namespace

void add_call_opcodes(OpcodeTable& table) { table.insert({"call", decode_call}); }

}  // namespace quantcheck::sim
