// wmma. PTX leaves the layout of its fragments open, but kernels that dequantize into a fragment rely on
// sm_80's, which is that of several mma fragments in a row. Those with more registers than that needs repeat
// themselves.
#include <cstring>

#include "simulator/instructions/matrix.hpp"
#include "simulator/machine/warp.hpp"

namespace quantcheck::sim {
namespace {

enum WmmaSource : uint8_t { kMatrixAddress, kMatrixStride, kFirstStored };

// It is an instruction's immediate.
struct FragmentLayout {
  uint8_t lines;
  uint8_t length;
  uint8_t element_bytes;
  uint8_t run;               // The neighbours in a line that one lane holds.
  uint16_t lines_are_dense;  // Or else the stride is between the elements of a line.
  uint16_t is_b;             // Its tiles go along the lines first.

  [[nodiscard]] int per_register() const { return static_cast<int>(sizeof(uint32_t)) / element_bytes; }

  [[nodiscard]] uint64_t offset(int lane, int element, uint64_t stride) const {
    const int line_tiles = lines / kFragmentSide;
    const int length_tiles = length / (4 * run);
    const int tile = element / run % (line_tiles * length_tiles);
    const int line_tile = is_b != 0 ? tile / length_tiles : tile % line_tiles;
    const int length_tile = is_b != 0 ? tile % length_tiles : tile / line_tiles;
    const int line = line_tile * kFragmentSide + lane / 4;
    const int place = (length_tile * 4 + lane % 4) * run + element % run;
    return (lines_are_dense != 0 ? line * stride + place : place * stride + line) * element_bytes;
  }
};

// Calls visit(request, register, byte within it) for each element of a lane's `registers`. A program cannot know which
// lane touches which element, so the warp counts as synchronised on both sides.
template <class Visit>
void for_each_element(const Instruction& instruction, Warp& warp, LaneMask lanes, int registers, Visit visit) {
  constexpr uint64_t kLineAlignment = 16;
  require_whole_warp(instruction, warp, lanes);
  const auto layout = std::bit_cast<FragmentLayout>(instruction.immediate);
  const Request matrix = warp.request(instruction, lanes, layout.element_bytes, kMatrixAddress, instruction.space, 0);
  const uint32_t* strides = warp.registers().at<uint32_t>(instruction.source(kMatrixStride));
  if (((matrix.addresses[0] | (uint64_t{strides[0]} * layout.element_bytes)) % kLineAlignment) != 0) {
    throw Abort(warp.log().make("misaligned", warp.place(instruction, lanes),
                                "the matrix or its stride is not a multiple of 16 bytes", matrix.addresses[0]));
  }
  warp.checks().order().on_warp_sync(warp.index(), kAllLanes);
  for (int element = 0; element < registers * layout.per_register(); ++element) {
    Request request = matrix;
    for (int lane = 0; lane < kLanes; ++lane) request.addresses[lane] += layout.offset(lane, element, strides[lane]);
    visit(request, element / layout.per_register(), element % layout.per_register() * layout.element_bytes);
  }
  warp.checks().order().on_warp_sync(warp.index(), kAllLanes);
}

void load_fragment(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  std::array<std::array<Lanes<uint32_t>, Instruction::kMaxOperands>, 2> guesses;
  for_each_element(instruction, warp, lanes, instruction.result_count,
                   [&](const Request& request, int index, int byte) {
                     Payload payload;
                     warp.memory().load(request, payload);
                     if (payload.has_twin) warp.start_twin();
                     for (int guess = 0; guess < 2; ++guess) {
                       const Payload::Bytes& from = payload.guess(guess == 1);
                       for (int lane = 0; lane < kLanes; ++lane)
                         std::memcpy(reinterpret_cast<std::byte*>(&guesses[guess][index][lane]) + byte,
                                     &from[lane * request.size], request.size);
                     }
                   });
  warp.write_results(instruction, lanes, [&](RegisterFile registers, bool is_twin) {
    for (int i = 0; i < instruction.result_count; ++i)
      std::ranges::copy(guesses[is_twin ? 1 : 0][i], registers.at<uint32_t>(instruction.result(i)));
  });
}

void store_fragment(const Instruction& instruction, Warp& warp, LaneMask lanes) {
  for_each_element(instruction, warp, lanes, instruction.operand_count - kFirstStored - 1,
                   [&](const Request& request, int index, int byte) {
                     Payload payload{.has_twin = warp.has_twin()};
                     const auto collect = [&](RegisterFile registers, Payload::Bytes& to) {
                       const std::byte* from = registers.at<std::byte>(instruction.source(kFirstStored + index)) + byte;
                       for (int lane = 0; lane < kLanes; ++lane)
                         std::memcpy(&to[lane * request.size], from + lane * sizeof(uint32_t), request.size);
                     };
                     collect(warp.registers(), payload.data);
                     if (payload.has_twin) collect(warp.twin(), payload.twin);
                     warp.memory().store(request, payload);
                   });
}

void decode_wmma_move(Decoder& d, bool loads, int m, int n, int k) {
  enum Which : uint8_t { kA, kB };
  const int which = d.require_one_of({"a", "b", "c", "d"});
  const bool by_rows = d.require_one_of({"col", "row"}) == 1;
  const Space space = d.take_space();
  const int bits = bits_of(take_element(d));
  if (bits < 8) d.refuse();
  // B's lines are its columns.
  const FragmentLayout layout{static_cast<uint8_t>(which == kB ? n : m),
                              static_cast<uint8_t>(which <= kB ? k : n),
                              static_cast<uint8_t>(bits / 8),
                              static_cast<uint8_t>(which <= kB ? 32 / bits : 2),
                              static_cast<uint16_t>(by_rows == (which != kB)),
                              static_cast<uint16_t>(which == kB)};
  const Address address = d.address(loads ? 1 : 0, space);
  const Register start =
      d.apply([](uint64_t base, uint64_t offset) { return base + offset; },
              address.base.wide ? address.base : d.widen(address.base, false), d.constant(address.offset, true));
  Decoder::Registers sources{start, d.operand_count() > 2
                                        ? d.source(2, kB32)
                                        : d.constant(layout.lines_are_dense != 0 ? layout.length : layout.lines)};
  for (std::size_t i = 0; !loads && i < d.elements(1).size(); ++i) sources.push_back(d.source(d.elements(1)[i], kB32));
  const Decoder::Registers results =
      emit_warp_wide(d, loads ? load_fragment : store_fragment, loads ? d.elements(0).size() : 0, sources);
  d.last().space = space;
  d.last().immediate = std::bit_cast<uint64_t>(layout);
  if (loads) assign_fragment(d, results);
}

void decode_wmma(Decoder& d) {
  enum Action : uint8_t { kLoad, kStore, kMultiply };
  const int action = d.require_one_of({"load", "store", "mma"});
  for (const char* required : {"sync", "aligned"}) d.require_one_of({required});
  constexpr std::array<std::array<int, 3>, 4> kShapes{{{16, 16, 16}, {8, 32, 16}, {32, 8, 16}, {16, 16, 8}}};
  const auto [m, n, k] = kShapes[d.require_one_of({"m16n16k16", "m8n32k16", "m32n8k16", "m16n16k8"})];
  if (action != kMultiply) return decode_wmma_move(d, action == kLoad, m, n, k);

  // The loads have already undone the layouts.
  for (int factor = 0; factor < 2; ++factor) d.require_one_of({"row", "col"});
  MatrixProductForm form{m, n, k, Element::kHalf, Element::kHalf, take_element(d), d.take("satfinite")};
  // fp16 factors are not named.
  Element next = take_element(d);
  if (next != Element::kHalf && next != Element::kSingle) {
    form.a = next;
    form.b = take_element(d);
    next = take_element(d);
  }
  if (next != form.sums) d.refuse();
  emit_matrix_product(d, form);
}

}  // namespace

void add_wmma_opcodes(OpcodeTable& table) { table.insert({"wmma", decode_wmma}); }

}  // namespace quantcheck::sim
