// From checkpoints' tensors to strips. A format has static sizes(call); for each stored row group(row), channel(row)
// and code(row, column); and for each group bits(group) and scale_and_zero(group, column).
#include "kernels/cpu/exl2_groups.hpp"
#include "kernels/cpu/strips.hpp"

namespace kernels::cpu {
namespace {

constexpr uint32_t low_bits(int count) { return (1U << count) - 1; }

// Field `index` of the words at first[0], first[stride] and so on, each of which has `addend` added to it.
uint32_t packed_field(const uint32_t* first, int64_t stride, int64_t index, int bits, uint32_t addend = 0) {
  const int64_t bit = index * bits;
  const uint64_t low = first[bit / kWordBits * stride] + addend;
  const uint64_t high = first[(bit + bits - 1) / kWordBits * stride] + addend;
  return (((high << kWordBits) | low) >> (bit % kWordBits)) & low_bits(bits);
}

StripSizes uniform_sizes(const qc::Call& call, int bits, bool ragged) {
  const int64_t groups = call.integer("groups");
  const int64_t padded_groups = ragged || call.integer("group_size") % kGroupMultiple != 0 ? groups : 1;
  const int64_t rows = round_up(call.integer("k") + padded_groups * (kGroupMultiple - 1), kGroupMultiple);
  return {groups, rows, rows * field_bits(bits) / kWordBits};
}

class GptqFormat {
 public:
  explicit GptqFormat(const qc::Call& call)
      : bits_(static_cast<int>(call.integer("bits"))),
        reader_(call.text("zero_reader")),
        qweight_(rows_of<const uint32_t>(call, "qweight")),
        qzeros_(rows_of<const uint32_t>(call, "qzeros")),
        scales_(rows_of<const Half>(call, "scales")),
        g_idx_(call.data<const int>("g_idx")) {}

  static StripSizes sizes(const qc::Call& call) {
    constexpr int64_t kRagged = 2;
    return uniform_sizes(call, static_cast<int>(call.integer("bits")), call.integer("act_order") == kRagged);
  }
  [[nodiscard]] int bits(int /*group*/) const { return bits_; }
  [[nodiscard]] int group(int row) const { return g_idx_[row]; }
  static int channel(int row) { return row; }
  [[nodiscard]] uint32_t code(int row, int64_t column) const {
    return packed_field(qweight_.data + column, qweight_.stride, row, bits_);
  }
  [[nodiscard]] ScaleAndZero scale_and_zero(int group, int64_t column) const {
    return {scales_[group][column], zero(group, column)};
  }

 private:
  // docs/formats/gptq-awq.md, section 2.2.
  [[nodiscard]] uint32_t zero(int group, int64_t column) const {
    if (reader_ == "carry") return packed_field(qzeros_[group], 1, column, bits_, ~0U / low_bits(bits_));
    const uint32_t field = packed_field(qzeros_[group], 1, column, bits_);
    if (reader_ == "v2") return field;
    return reader_ == "plain" ? field + 1 : (field + 1) & low_bits(reader_ == "wrap_16" ? 4 : bits_);
  }

  int bits_;
  std::string_view reader_;
  Rows<const uint32_t> qweight_;
  Rows<const uint32_t> qzeros_;
  Rows<const Half> scales_;
  const int* g_idx_;
};

class AwqFormat {
 public:
  explicit AwqFormat(const qc::Call& call)
      : group_size_(static_cast<int>(call.integer("group_size"))),
        qweight_(rows_of<const uint32_t>(call, "qweight")),
        qzeros_(rows_of<const uint32_t>(call, "qzeros")),
        scales_(rows_of<const Half>(call, "scales")) {}

  static StripSizes sizes(const qc::Call& call) { return uniform_sizes(call, kBits, false); }
  static int bits(int /*group*/) { return kBits; }
  [[nodiscard]] int group(int row) const { return row / group_size_; }
  static int channel(int row) { return row; }
  [[nodiscard]] uint32_t code(int row, int64_t column) const { return interleaved(qweight_[row], column); }
  [[nodiscard]] ScaleAndZero scale_and_zero(int group, int64_t column) const {
    return {scales_[group][column], interleaved(qzeros_[group], column)};
  }

 private:
  static constexpr int kBits = 4;

  // A word holds its four even columns, and then its four odd ones.
  static uint32_t interleaved(const uint32_t* words, int64_t column) {
    return (words[column / 8] >> ((column % 8 / 2 + column % 2 * 4) * kBits)) & low_bits(kBits);
  }

  int group_size_;
  Rows<const uint32_t> qweight_;
  Rows<const uint32_t> qzeros_;
  Rows<const Half> scales_;
};

class Exl2Format {
 public:
  explicit Exl2Format(const qc::Call& call)
      : groups_(exl2_groups(call)),
        row_groups_(call.integer("k")),
        perm_(call.integer("k")),
        q_weight_(rows_of<const uint32_t>(call, "q_weight")),
        q_scale_(rows_of<const uint32_t>(call, "q_scale")) {
    constexpr double kLargestSquare = 256;
    const auto ratio = static_cast<float>(call.real("prescale") / kLargestSquare);
    for (const Exl2Group& group : groups_) {
      std::fill(row_groups_.begin() + group.begin, row_groups_.begin() + group.end, group.index);
      steps_.push_back(
          static_cast<Half>(static_cast<float>(call.data<const Half>("q_scale_max")[group.index]) * ratio));
    }
    const int* inverse = call.data<const int>("q_invperm");
    for (size_t channel = 0; channel < perm_.size(); ++channel) perm_[inverse[channel]] = static_cast<int>(channel);
  }

  static StripSizes sizes(const qc::Call& call) {
    StripSizes total{call.integer("groups"), 0, 0};
    for (const Exl2Group& group : exl2_groups(call)) {
      if ((group.end - group.begin) * group.bits % kWordBits != 0) throw qc::Refusal("a group must fill whole words");
      const int64_t rows = round_up(group.end - group.begin, kGroupMultiple);
      total.rows += rows;
      total.words += rows * field_bits(group.bits) / kWordBits;
    }
    return total;
  }
  [[nodiscard]] int bits(int group) const { return groups_[group].bits; }
  [[nodiscard]] int group(int row) const { return row_groups_[row]; }
  [[nodiscard]] int channel(int row) const { return perm_[row]; }
  [[nodiscard]] uint32_t code(int row, int64_t column) const {
    const Exl2Group& own = groups_[group(row)];
    return packed_field(q_weight_[own.first_word] + column, q_weight_.stride, row - own.begin, own.bits);
  }
  [[nodiscard]] ScaleAndZero scale_and_zero(int group, int64_t column) const {
    const auto code = static_cast<float>(packed_field(q_scale_[group], 1, column, kExl2ScaleBits) + 1);
    return {static_cast<Half>(code * code * steps_[group]), 1U << (bits(group) - 1)};
  }

 private:
  std::vector<Exl2Group> groups_;
  std::vector<int> row_groups_;
  std::vector<int> perm_;
  std::vector<float> steps_;
  Rows<const uint32_t> q_weight_;
  Rows<const uint32_t> q_scale_;
};

template <class Format>
void pack_strip(const Format& format, const Strips& strips, const std::vector<std::vector<int>>& members, int64_t first,
                int64_t end) {
  const int64_t strip = first / kStripColumns;
  std::fill(strips.words[strip], strips.words[strip + 1], 0);
  std::fill(strips.scales[strip], strips.scales[strip + 1], ScaleAndZero());
  for (int g = 0; g < strips.sizes.groups; ++g) {
    const StripGroup& group = strips.groups[g];
    for (int64_t column = first; column < end; ++column)
      strips.scales[strip][int64_t{g} * kStripColumns + column - first] = format.scale_and_zero(g, column);
    int64_t bit = int64_t{group.first_word} * kWordBits;
    for (const int row : members[g]) {
      uint32_t* words = strips.words[strip] + bit / kWordBits * kStripColumns;
      for (int64_t column = first; column < end; ++column)
        words[column - first] |= format.code(row, column) << (bit % kWordBits);
      bit += group.field_bits;
    }
  }
}

template <class Format>
void pack_strips(const qc::Call& call) {
  const Format format(call);
  const Strips strips(call, Format::sizes(call));
  std::vector<std::vector<int>> members(strips.sizes.groups);
  for (int row = 0; row < call.integer("k"); ++row) members.at(format.group(row)).push_back(row);
  std::fill_n(strips.channels, strips.sizes.rows, kPaddingRow);
  int begin = 0;
  int word = 0;
  for (int g = 0; g < strips.sizes.groups; ++g) {
    const auto rows = static_cast<int>(round_up(std::ssize(members[g]), kGroupMultiple));
    if (begin + rows > strips.sizes.rows)
      throw std::invalid_argument("g_idx has ragged groups, but act_order is not 2");
    strips.groups[g] = {field_bits(format.bits(g)), begin, begin + rows, word};
    std::ranges::transform(members[g], strips.channels + begin, [&](int row) { return format.channel(row); });
    begin += rows;
    word += rows * strips.groups[g].field_bits / kWordBits;
  }
  for_each_piece(call.integer("n"), kStripColumns,
                 [&](int64_t first, int64_t end) { pack_strip(format, strips, members, first, end); });
}

template <class Format>
qc::Kernel product_kernel(const char* name, const char* contract) {
  return {.name = name,
          .contract = contract,
          .arithmetic = "accumulator=f32 reduction=f32 zero_point=factored weights=exact",
          .target = QC_HOST,
          .plan =
              [](const qc::Call& call) {
                constexpr int64_t kMostChannels = int64_t{1} << 24;
                if (call.integer("k") > kMostChannels) throw qc::Refusal("more than 2^24 input channels");
                const Strips strips(call, Format::sizes(call));
                return qc::Plan{strips.bytes, product_workspace_bytes(call, strips)};
              },
          .prepare = pack_strips<Format>,
          .run =
              [](const qc::Call& call) {
                if (call.integer("m") != 0) multiply(call, Strips(call, Format::sizes(call)));
              }};
}

const qc::Registration kGptqProduct(product_kernel<GptqFormat>("gptq.matmul.cpu", "gptq.matmul"));
const qc::Registration kAwqProduct(product_kernel<AwqFormat>("awq.matmul.cpu", "awq.matmul"));
const qc::Registration kExl2Product(product_kernel<Exl2Format>("exl2.matmul.cpu", "exl2.matmul"));

}  // namespace
}  // namespace kernels::cpu
