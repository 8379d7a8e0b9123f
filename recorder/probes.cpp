#include "recorder/probes.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <iterator>
#include <numbers>
#include <random>
#include <sstream>

namespace quantcheck::recorder {
namespace {

using Words = std::vector<std::string>;

Words split(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

// Every opcode with every type, which replaces T in the signature. "count" is a b32 near the width of a type.
// A source such as "f32/4" is mostly on or beside numbers with 4 fraction bits, which are FP8's values and ties.
struct Family {
  const char* opcodes;
  const char* types;
  const char* signature;
  const char* tail = "";
  int architecture = kFirstArchitecture;
};

constexpr const char* kIntegers = "s16 u16 s32 u32 s64 u64";
constexpr const char* kHalves = "f16 f16x2";
constexpr const char* kAllHalves = "f16 f16x2 bf16 bf16x2";
constexpr const char* kToFp8 =
    "cvt.rn.satfinite.e4m3x2 cvt.rn.satfinite.e5m2x2 cvt.rn.satfinite.relu.e4m3x2 cvt.rn.satfinite.relu.e5m2x2";

constexpr auto kFamilies = std::to_array<Family>({
    {"add sub mul.lo mul.hi div rem min max", kIntegers, "T T T"},
    {"mad.lo mad.hi", kIntegers, "T T T T"},
    {"abs neg", "s16 s32 s64", "T T"},
    {"mul.wide", "s16 u16", "b32 T T"},
    {"mul.wide", "s32 u32", "b64 T T"},
    {"dp4a.s32 dp4a.u32", "s32 u32", "b32 b32 b32 b32"},
    {"dp2a.lo.s32 dp2a.hi.u32", "s32 u32", "b32 b32 b32 b32"},
    {"sad", kIntegers, "T T T T"},
    {"mul24.lo mul24.hi", "s32 u32", "T T T"},
    {"add.sat sub.sat", "s32", "T T T"},
    {"bmsk.clamp bmsk.wrap", "b32", "T count count"},
    {"szext.clamp szext.wrap", "s32 u32", "T T count"},
    {"testp.finite testp.infinite testp.number testp.notanumber testp.normal testp.subnormal", "f32 f64", "pred T"},
    {"and or xor", "pred b16 b32 b64", "T T T"},
    {"not", "pred b16 b32 b64", "T T"},
    {"lop3", "b32", "T T T T", ", 0x6a"},
    {"shl", "b16 b32 b64", "T T count"},
    {"shr", kIntegers, "T T count"},
    {"shf.l.wrap shf.l.clamp shf.r.wrap shf.r.clamp", "b32", "T T T count"},
    {"bfe", "s32 u32 s64 u64", "T T count count"},
    {"bfi", "b32 b64", "T T T count count"},
    {"prmt", "b32", "T T T T"},
    {"popc clz", "b32 b64", "b32 T"},
    {"brev", "b32 b64", "T T"},
    {"bfind bfind.shiftamt", "s32 u32 s64 u64", "b32 T"},
    {"selp", "b16 b32 b64", "T T T pred"},
    {"setp.eq setp.lt setp.ge", "s16 u16 s32 u32 s64 u64 f16 f32 f64", "pred T T"},
    {"setp.ne setp.neu setp.leu setp.gtu setp.num setp.nan", "f16 f32 f64", "pred T T"},
    {"setp.eq.ftz setp.lt.ftz", "f16 f32", "pred T T"},
    {"set.lt.u32 set.equ.f32", "f32", "b32 T T"},
    {"set.gt.f16x2 set.neu.u32", "f16x2", "b32 T T"},
    {"add.rn add.rz add.rm sub.rp mul.rn mul.rz div.rn div.rm min max copysign", "f32 f64", "T T T"},
    {"add.rn.ftz add.rn.sat mul.rn.ftz div.rn.ftz min.ftz min.NaN max.NaN div.approx div.full", "f32", "T T T"},
    {"fma.rn fma.rz fma.rm fma.rp", "f32 f64", "T T T T"},
    {"fma.rn.ftz fma.rn.sat", "f32 f16 f16x2", "T T T T"},
    {"abs neg rcp.rn sqrt.rn sqrt.rz", "f32 f64", "T T"},
    {"abs.ftz rcp.approx rcp.approx.ftz sqrt.approx rsqrt.approx ex2.approx ex2.approx.ftz lg2.approx lg2.approx.ftz "
     "sin.approx cos.approx tanh.approx",
     "f32", "T T"},
    {"add.rn sub.rn mul.rn add.rn.ftz mul.rn.sat", kHalves, "T T T"},
    {"min max min.NaN", kAllHalves, "T T T"},
    {"fma.rn fma.rn.relu", kAllHalves, "T T T T"},
    {"abs neg", kAllHalves, "T T"},
    {"ex2.approx tanh.approx", "f16", "T T"},
    {"cvt.s32 cvt.u32", "s16 u16 s64 u64", "b32 T"},
    {"cvt.s64 cvt.u64", "s16 u16 s32 u32", "b64 T"},
    {"cvt.sat.s8 cvt.sat.u8 cvt.sat.s16 cvt.s8 cvt.u8", "s32 u32 s64", "b16 T"},
    {"cvt.rn.f32 cvt.rz.f32 cvt.rm.f32", "s16 s32 u32 s64 u64 f64", "f32 T"},
    {"cvt.rn.f64 cvt.rp.f64", "s32 s64 u64", "f64 T"},
    {"cvt.rn.f16 cvt.rz.f16 cvt.rm.f16 cvt.rp.f16", "s16 s32 u32 f32 f64", "f16 T"},
    {"cvt.rn.bf16 cvt.rz.bf16", "f32", "bf16 T"},
    {"cvt.rn.f16x2 cvt.rn.bf16x2", "f32", "b32 T T"},
    {"cvt.f32", "f16 bf16", "f32 T"},
    {"cvt.f64", "f16 f32", "f64 T"},
    {"cvt.rni.f32 cvt.rzi.f32 cvt.rmi.f32 cvt.rpi.f32 cvt.sat.f32", "f32", "T T"},
    {"cvt.rni.s32 cvt.rzi.s32 cvt.rmi.u32 cvt.rpi.u32", "f16 f32 f64", "b32 T"},
    {"cvt.rni.s64 cvt.rzi.u64", "f16 f32 f64", "b64 T"},
    {"cvt.rni.s16 cvt.rzi.u16", "f16 f32", "b16 T"},
    {"shfl.sync.up", "b32", "T T count", ", 0x1800, -1"},
    {"shfl.sync.down shfl.sync.bfly shfl.sync.idx", "b32", "T T count", ", 0x101f, -1"},
    {"vote.sync.ballot", "b32", "T pred", ", -1"},
    {"vote.sync.all vote.sync.any vote.sync.uni", "pred", "T T", ", -1"},
    {"match.any.sync match.all.sync", "b32 b64", "b32 T", ", -1"},
    {"redux.sync.add redux.sync.min redux.sync.max", "s32 u32", "T T", ", -1"},
    {"redux.sync.and redux.sync.or redux.sync.xor", "b32", "T T", ", -1"},
    {"cvt.rni.sat.s8 cvt.rni.sat.u8 cvt.rzi.s8", "f32", "b32 f32/8"},
    {"cvt.pack.sat.s8.s32 cvt.pack.sat.u8.s32 cvt.pack.sat.s4.s32 cvt.pack.sat.u2.s32", "b32", "T s32 s32 T"},
    {"cvt.pack.sat.s16 cvt.pack.sat.u16", "s32", "b32 T T"},
    {"cvt.rn.relu.f16x2 cvt.rn.satfinite.f16x2 cvt.rz.relu.satfinite.f16x2", "f32", "f16x2 T T"},
    {"cvt.rn.relu.bf16x2 cvt.rn.satfinite.bf16x2", "f32", "bf16x2 T T"},
    {"cvt.rp.bf16", "f32", "bf16 T", "", 90},
    {"cvt.rn.bf16", "f16", "bf16 T", "", 90},
    {"cvt.rna.tf32 cvt.rna.satfinite.tf32", "f32", "b32 f32/11"},
    {"cvt.rn.tf32 cvt.rz.tf32 cvt.rn.relu.tf32", "f32", "f32 f32/11", "", 90},
    {kToFp8, "f32", "b16 f32/4 f32/4", "", 89},
    {kToFp8, "f16x2", "b16 f16x2/4", "", 89},
    {"cvt.rn.f16x2 cvt.rn.relu.f16x2", "e4m3x2 e5m2x2", "f16x2 b16", "", 89},
});

constexpr std::array kRegisterNames{"d", "a", "b", "c", "e"};

int bits_of(const std::string& type) {
  if (type.ends_with("64")) return 64;
  return type.ends_with("16") ? 16 : 32;
}

std::vector<std::uint64_t> edge_values(const std::string& type) {
  if (type == "pred") return {0, 1};
  if (type == "count") return {0, 1, 3, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255};
  const int bits = type.ends_with("x2") ? 16 : bits_of(type);
  const std::uint64_t sign = std::uint64_t{1} << (bits - 1);
  if (type.find('f') == std::string::npos)
    return {0,
            1,
            2,
            3,
            127,
            128,
            255,
            256,
            2049,
            sign / 128 + 1,
            sign / 2,
            sign - 1,
            sign,
            sign + 1,
            2 * sign - 129,
            2 * sign - 2,
            2 * sign - 1};
  const int fraction_bits = std::map<int, int>{{16, type.starts_with('b') ? 7 : 10}, {32, 23}, {64, 52}}.at(bits);
  const std::uint64_t unit = std::uint64_t{1} << fraction_bits;
  const std::uint64_t infinity = sign - unit;
  const std::uint64_t one = sign / 2 - unit;
  // Zero, subnormals, the ties 0.5, 1.5 and 2.5, the neighbours of 1, the largest numbers, infinity and a NaN.
  std::vector<std::uint64_t> values{0,
                                    1,
                                    unit - 1,
                                    unit,
                                    one - unit,
                                    one - 1,
                                    one,
                                    one + 1,
                                    one + unit / 2,
                                    one + unit + unit / 4,
                                    one + 15 * unit + unit - 1,
                                    infinity - 1,
                                    infinity,
                                    infinity + unit / 2 + 1};
  for (std::size_t i = 0, count = values.size(); i < count; ++i) values.push_back(values[i] | sign);
  return values;
}

// A number with so many fraction bits, or one of its neighbours. An fp32 lies in the range of FP8, or just outside it.
std::uint64_t draw_near_tie(const std::string& type, int kept_bits, std::mt19937_64& random) {
  const auto beside = [&](std::uint64_t bits, int fraction_bits) {
    const int dropped = fraction_bits - kept_bits;
    return (bits >> dropped << dropped) + random() % 3 - 1;
  };
  if (type == "f16x2") {
    const auto low = static_cast<std::uint16_t>(beside(random(), 10));
    return (beside(random(), 10) << 16) | low;
  }
  constexpr int kLeastExponent = -18;
  constexpr int kExponents = 36;
  constexpr std::uint32_t kSignAndFraction = 0x807fffff;
  const std::uint64_t exponent = 127 + kLeastExponent + random() % kExponents;
  return beside((random() & kSignAndFraction) | (exponent << 23), 23);
}

std::string probe_entry(const Probe& probe, std::size_t number) {
  std::string body;
  for (std::size_t i = 0; i < probe.types.size(); ++i) {
    const char* name = kRegisterNames.at(i);
    const bool is_predicate = probe.types[i] == "pred";
    body += is_predicate ? fmt::format("  .reg .pred {};\n", name)
                         : fmt::format("  .reg .b{} {};\n", bits_of(probe.types[i]), name);
    if (i == 0) continue;
    body += is_predicate
                ? fmt::format("  ld.global.b32 word, [from + {}];\n  setp.ne.b32 {}, word, 0;\n", 8 * (i - 1), name)
                : fmt::format("  ld.global.b{} {}, [from + {}];\n", bits_of(probe.types[i]), name, 8 * (i - 1));
  }
  const std::string store = probe.types[0] == "pred" ? "selp.b32 word, 1, 0, d;\n  st.global.b32 [to], word"
                                                     : fmt::format("st.global.b{} [to], d", bits_of(probe.types[0]));
  return fmt::format(R"(.visible .entry probe{}(.param .u64 operands, .param .u64 results) {{
  .reg .b32 word;
  .reg .b64 from, to;
  mov.u32 word, %tid.x;
  ld.param.u64 from, [operands];
  ld.param.u64 to, [results];
  cvta.to.global.u64 from, from;
  cvta.to.global.u64 to, to;
  mad.wide.u32 from, word, {}, from;
  mad.wide.u32 to, word, 8, to;
{}  {};
  {};
  ret;
}}
)",
                     number, 8 * kProbeSources, body, probe.statement, store);
}

double value_of(const std::string& type, std::uint64_t bits) {
  if (type == "f64") return std::bit_cast<double>(bits);
  if (type == "f32") return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return type == "bf16" ? bfloat16_value(bits) : half_value(bits);
}

}  // namespace

const std::vector<Probe>& all_probes() {
  static const std::vector<Probe> probes = [] {
    std::vector<Probe> all;
    for (const Family& family : kFamilies) {
      for (const std::string& opcode : split(family.opcodes)) {
        for (const std::string& type : split(family.types)) {
          Words types = split(family.signature);
          std::ranges::replace(types, std::string("T"), type);
          all.push_back({fmt::format("{}.{} {}{}", opcode, type,
                                     fmt::join(std::span(kRegisterNames).first(types.size()), ", "), family.tail),
                         types, family.architecture});
        }
      }
    }
    return all;
  }();
  return probes;
}

std::string Probe::signature() const { return fmt::format("{}", fmt::join(types.begin() + 1, types.end(), " ")); }

bool Probe::agrees(std::uint64_t result, std::uint64_t recorded, const Tensor& operands, Index thread) const {
  if (result == recorded) return true;
  const std::string& type = types[0];
  if (type.find('f') == std::string::npos) {
    const bool divides = statement.starts_with("div") || statement.starts_with("rem");
    return divides && operands.bits_at(thread * kProbeSources + 1) << (64 - bits_of(type)) == 0;
  }
  const auto both_nan = [&](const std::string& part, int shift) {
    return std::isnan(value_of(part, result >> shift)) && std::isnan(value_of(part, recorded >> shift));
  };
  if (type.ends_with("x2")) {
    const auto half_agrees = [&](int shift) {
      return ((result ^ recorded) >> shift & 0xffff) == 0 || both_nan(type.substr(0, type.size() - 2), shift);
    };
    return half_agrees(0) && half_agrees(16);
  }
  if (both_nan(type, 0)) return true;
  if (statement.find(".approx") == std::string::npos && statement.find(".full") == std::string::npos) return false;

  // The loosest of the bounds that PTX gives; sin and cos have none far from zero.
  const bool periodic = statement.starts_with("sin") || statement.starts_with("cos");
  if (periodic && std::abs(value_of(type, operands.bits_at(thread * kProbeSources))) > 100 * std::numbers::pi)
    return true;
  const double relative = type == "f16" || statement.starts_with("tanh") ? 0x1p-9 : 0x1p-21;
  const double smallest = type == "f16" ? 0x1p-24 : 0x1p-148;
  double absolute = statement.starts_with("lg2") ? 0x1p-22 : smallest;
  if (periodic) absolute = 0x1p-14;
  return std::abs(value_of(type, result) - value_of(type, recorded)) <=
         relative * std::abs(value_of(type, result)) + absolute;
}

std::string probe_module(std::span<const Probe> probes) {
  const int architecture = std::ranges::max(probes, {}, &Probe::architecture).architecture;
  std::string text = fmt::format(".version 8.1\n.target sm_{}\n.address_size 64\n", architecture);
  for (std::size_t i = 0; i < probes.size(); ++i) text += probe_entry(probes[i], i);
  return text;
}

// The first two sources run through all pairs of edge values. Threads that are left over get random bits.
Tensor edge_operands(const Probe& probe) {
  Tensor operands({DType::kU64, {kProbeThreads, kProbeSources}});
  std::mt19937_64 random(1);  // Recordings need the same operands each time.
  std::size_t stride = 1;
  for (std::size_t source = 0; source + 1 < probe.types.size(); ++source) {
    const std::string& described = probe.types[source + 1];
    const std::string type = described.substr(0, described.find('/'));
    const std::vector<std::uint64_t> edges = edge_values(type);
    const std::size_t pairs = edges.size() * edges.size();
    for (std::size_t thread = 0; thread < kProbeThreads; ++thread) {
      std::uint64_t value = edges[(source < 2 ? thread / stride : random()) % edges.size()];
      if (type.ends_with("x2")) value |= edges[random() % edges.size()] << 16;
      if (thread >= (probe.types.size() == 2 ? edges.size() : pairs) && type != "pred" && type != "count")
        value = random();
      if (described != type && thread >= edges.size())
        value = draw_near_tie(type, std::stoi(described.substr(type.size() + 1)), random);
      std::memcpy(&operands.bytes()[(thread * kProbeSources + source) * sizeof(value)], &value, sizeof(value));
    }
    stride *= edges.size();
  }
  return operands;
}

}  // namespace quantcheck::recorder
