// From codes to the tensors of a checkpoint.
#include "kernels/cpu/exl2_groups.hpp"
#include "kernels/cpu/rows.hpp"

namespace kernels::cpu {
namespace {

// Rows [begin, end) of the codes fill whole rows of `words`. Columns past the codes' own get `padding`.
void pack_down(Rows<const uint8_t> codes, int64_t begin, int64_t end, int bits, uint32_t padding,
               Rows<uint32_t> words) {
  std::fill(words[0], words[(end - begin) * bits / kWordBits], 0);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t bit = (row - begin) * bits;
    uint32_t* low = words[bit / kWordBits];
    uint32_t* high = words[(bit + bits - 1) / kWordBits];
    const auto place = [&](int64_t n, uint32_t code) {
      const uint64_t shifted = uint64_t{code} << (bit % kWordBits);
      low[n] |= static_cast<uint32_t>(shifted);
      if (high != low) high[n] |= static_cast<uint32_t>(shifted >> kWordBits);
    };
    for (int64_t n = 0; n < codes.stride; ++n) place(n, codes[row][n]);
    for (int64_t n = codes.stride; n < words.stride; ++n) place(n, padding);
  }
}

// Fills one row of `count` words with field(0), field(1) and so on.
template <class Field>
void pack_along(uint32_t* words, int64_t count, int bits, const Field& field) {
  uint64_t waiting = 0;
  int held = 0;
  for (int64_t i = 0, word = 0; word < count; ++i) {
    waiting |= uint64_t{field(i)} << held;
    held += bits;
    if (held < kWordBits) continue;
    words[word++] = static_cast<uint32_t>(waiting);
    waiting >>= kWordBits;
    held -= kWordBits;
  }
}

void pack_exl2(const qc::Call& call) {
  constexpr uint32_t kLargestScaleField = 15;
  const std::vector<Exl2Group> groups = exl2_groups(call);
  const auto codes = rows_of<const uint8_t>(call, "codes");
  const auto scale_codes = rows_of<const uint8_t>(call, "scale_codes");
  const auto q_weight = rows_of<uint32_t>(call, "q_weight");
  const auto q_scale = rows_of<uint32_t>(call, "q_scale");
  auto* table = call.data<int16_t>("q_groups");
  for (const Exl2Group& group : groups) {
    table[2 * group.index] = static_cast<int16_t>(group.bits);
    table[2 * group.index + 1] = static_cast<int16_t>(group.first_word);
    call.data<Half>("q_scale_max")[group.index] = static_cast<Half>(call.data<const float>("scale_max")[group.index]);
  }
  for_each_task(std::ssize(groups), [&](int64_t g) {
    const Exl2Group& group = groups[g];
    pack_down(codes, group.begin, group.end, group.bits, 1U << (group.bits - 1),
              {q_weight[group.first_word], q_weight.stride});
    pack_along(q_scale[g], q_scale.stride, kExl2ScaleBits,
               [&](int64_t n) { return n < codes.stride ? scale_codes[g][n] - 1U : kLargestScaleField; });
  });
  const int* perm = call.data<const int>("perm");
  int* inverse = call.data<int>("q_invperm");
  for (int row = 0; row < groups.back().end; ++row) inverse[perm[row]] = row;
}

// docs/formats/gptq-awq.md, section 2.1.
void pack_zero_points(const uint8_t* zeros, int bits, std::string_view writer, uint32_t* words, int64_t count) {
  constexpr uint32_t kLegacyOffsets[] = {0x24924924, 0x92492492, 0x49249249};
  const uint32_t top = (1U << bits) - 1;
  const uint32_t lowered = writer == "field" || writer == "smear" ? 1 : 0;
  pack_along(words, count, bits, [&](int64_t n) { return (zeros[n] - lowered) & top; });
  for (int64_t i = 0; writer == "borrow" && i < count; ++i) words[i] -= ~0U / top;
  for (int64_t i = 0; writer == "legacy_3bit" && i < count; ++i) words[i] -= kLegacyOffsets[i % 3];
  for (int64_t bit = 0; writer == "smear" && bit < count * kWordBits; bit += bits) {
    if (zeros[bit / bits] == 0) words[bit / kWordBits] |= ~0U << (bit % kWordBits);
  }
}

void pack_gptq(const qc::Call& call) {
  const auto bits = static_cast<int>(call.integer("bits"));
  const auto codes = rows_of<const uint8_t>(call, "codes");
  const auto zeros = rows_of<const uint8_t>(call, "zeros");
  const auto qweight = rows_of<uint32_t>(call, "qweight");
  const auto qzeros = rows_of<uint32_t>(call, "qzeros");
  const std::string_view writer = call.text("zero_writer");
  for_each_piece(call.integer("k"), kWordBits, [&](int64_t begin, int64_t end) {
    pack_down(codes, begin, end, bits, 0, {qweight[begin * bits / kWordBits], qweight.stride});
  });
  for_each_task(call.integer("groups"),
                [&](int64_t g) { pack_zero_points(zeros[g], bits, writer, qzeros[g], qzeros.stride); });
}

// A word holds its four even columns, and then its four odd ones.
void pack_interleaved(Rows<const uint8_t> values, int64_t rows, Rows<uint32_t> words) {
  for_each_task(rows, [&](int64_t row) {
    pack_along(words[row], words.stride, 4, [&](int64_t i) { return values[row][i / 8 * 8 + i % 4 * 2 + i % 8 / 4]; });
  });
}

void pack_awq(const qc::Call& call) {
  pack_interleaved(rows_of<const uint8_t>(call, "codes"), call.integer("k"), rows_of<uint32_t>(call, "qweight"));
  pack_interleaved(rows_of<const uint8_t>(call, "zeros"), call.integer("groups"), rows_of<uint32_t>(call, "qzeros"));
}

const qc::Registration kExl2Pack(host_kernel("exl2.pack.cpu", "exl2.pack", pack_exl2));
const qc::Registration kGptqPack(host_kernel("gptq.pack.cpu", "gptq.pack", pack_gptq));
const qc::Registration kAwqPack(host_kernel("awq.pack_gemm.cpu", "awq.pack_gemm", pack_awq));

}  // namespace
}  // namespace kernels::cpu
