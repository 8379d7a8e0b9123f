// Hand-written PTX: answers worked out from the PTX manual, and text that is broken or beyond the simulator.
#include <fmt/format.h>

#include <random>
#include <tuple>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

class Ptx : public Simulator {
 protected:
  void SetUp() override {
    Simulator::SetUp();
    qc_sim_set_card("h100", 0);
  }
};

std::string module_around(const std::string& body, const char* target = "sm_90a") {
  return fmt::format(R"(.version 8.1
.target {}
.address_size 64
.global .align 4 .b8 table[4] = {{1, 2, 3, 4}};
.visible .entry test(.param .u64 out) {{
  .reg .b16 h<2>;
  .reg .b32 r, t;
  .reg .b64 address;
  .reg .pred p, q;
  .shared .align 4 .b8 tile[8];
  {}
  ld.param.u64 address, [out];
  st.global.b32 [address], r;
  ret;
}})",
                     target, body);
}

std::uint32_t run_ptx(const std::string& text, std::uint32_t threads = 1) {
  const std::array<std::uint32_t, 3> block{threads, 1, 1};
  const std::array<std::uint32_t, 3> one{1, 1, 1};
  const DeviceArray<std::uint32_t> out(1, 0xdead);
  void* pointer = out.data();
  void* argument = static_cast<void*>(&pointer);
  qc_sim_launch_ptx(text.c_str(), "test", one.data(), block.data(), 0, &argument);
  return out.read()[0];
}

TEST_F(Ptx, KnownAnswers) {
  const std::vector<std::pair<std::string, std::uint32_t>> answers{
      {"lop3.b32 r, 0xf0, 0xcc, 0xaa, 0x1b;", 0xffffff1b},
      {"prmt.b32 r, 0x33221100, 0xf7665544, 0xf741;", 0xfff74411},
      {"bfe.u32 r, 0xabcd1234, 28, 8;", 0xa},
      {"bfe.s32 r, 0xabcd1234, 16, 4;", 0xfffffffd},
      {"bfe.s32 r, 0xffffffff, 4, 0;", 0},
      {"bfi.b32 r, 0xff, 0x12345678, 28, 8;", 0xf2345678},
      {"shf.r.wrap.b32 r, 0x11111111, 0x22222222, 36;", 0x21111111},
      {"shf.l.clamp.b32 r, 0x11111111, 0x22222222, 36;", 0x11111111},
      {"shl.b32 r, 1, 32;", 0},
      {"shr.s32 r, -8, 99;", 0xffffffff},
      {"mul.hi.s32 r, -2, 0x40000000;", 0xffffffff},
      {"dp4a.s32.u32 r, 0xff000102, 0xff000304, 5;", static_cast<std::uint32_t>(-255 + 3 + 8 + 5)},
      {"dp2a.hi.s32.u32 r, 0xffff0002, 0x03ff0000, 1;", 2 * 255 - 3 + 1},
      {"sad.s32 r, -3, 4, 10;", 17},
      {"mul24.lo.s32 r, 0x01ffffff, 5;", 0xfffffffb},
      {"mul24.hi.u32 r, 0x800000, 0x800000;", 0x40000000},
      {"add.sat.s32 r, 0x7fffffff, 1;", 0x7fffffff},
      {"add.cc.u32 t, -1, 1; addc.cc.u32 t, -1, 0; addc.u32 r, 5, 0;", 6},
      {"sub.cc.u32 t, 0, 1; subc.u32 r, 5, 1;", 3},
      {"bmsk.clamp.b32 r, 28, 8;", 0xf0000000},
      {"bmsk.wrap.b32 r, 33, 2;", 6},
      {"szext.clamp.s32 r, 0x1c, 4;", 0xfffffffc},
      {"fns.b32 r, 0xaaaaaaaa, 3, 1;", 3},
      {"fns.b32 r, 0xaaaaaaaa, 2, -1;", 1},
      {"testp.normal.f32 p, 0f00000001; selp.b32 r, 1, 2, p;", 2},
      {"cvt.rna.tf32.f32 r, 0f3F801000;", 0x3f802000},
      {"cvt.pack.sat.s8.s32.b32 r, 300, -2, 0x1234;", 0x12347ffe},
      // 448 is the largest E4M3, and 2^-9 its smallest.
      {"cvt.rn.satfinite.e4m3x2.f32 h0, 0f44000000, 0fBB000000; cvt.u32.u16 r, h0;", 0x7e81},
      {"mov.b16 h0, 0x7e81; cvt.rn.f16x2.e4m3x2 r, h0;", 0x5f009800},
      {"mov.b16 h0, 0x7c3d; cvt.rn.f16x2.e5m2x2 r, h0;", 0x7c003d00},
      {"cvt.rn.satfinite.relu.e5m2x2.f32 h0, 0f7F800000, 0fBF800000; cvt.u32.u16 r, h0;", 0x7b00},
      {"mov.b32 t, 0xfe00bc00; cvt.rn.satfinite.relu.e4m3x2.f16x2 h0, t; cvt.u32.u16 r, h0;", 0x7f00},
      {"mov.b16 h0, 0x38b8; cvt.rn.relu.f16x2.e4m3x2 r, h0;", 0x3c000000},
      {"cvt.rna.satfinite.tf32.f32 r, 0fFF7FFFFF;", 0xff7fe000},
      {"cvt.rn.tf32.f32 r, 0f3F801000;", 0x3f800000},
      {"cvt.rn.tf32.f32 r, 0f3F803000;", 0x3f804000},
      {"cvt.rz.tf32.f32 r, 0fBF803FFF;", 0xbf802000},
      {"cvt.rn.relu.tf32.f32 r, 0fBF800000;", 0},
      {"cvt.rni.sat.s8.f32 r, 0fC3480000;", 0xffffff80},
      {"cvta.shared.u64 address, tile; isspacep.global p, address; selp.b32 r, 1, 2, p;", 2},
      {"elect.sync t|p, -1; selp.b32 r, 1, 2, p;", 1},
      {"mov.b32 r, 1; list: .branchtargets a, b; brx.idx r, list; a: add.u32 r, r, 2; b: add.u32 r, r, 4;", 5},
      {"mov.u32 t, %clock; mov.u32 r, %clock; setp.gt.u32 p, r, t; selp.b32 r, 1, 2, p;", 1},
      {"cvt.rn.relu.f16x2.f32 r, 0fBF800000, 0f40000000;", 0x00004000},
      {"cvt.rn.satfinite.f16x2.f32 r, 0f7F000000, 0fFF000000;", 0x7bfffbff},
      {"brev.b32 r, 6;", 0x60000000},
      {"bfind.s32 r, -5;", 2},
      {"bfind.shiftamt.u32 r, 0;", 0xffffffff},
      {"cvt.sat.s8.s32 r, 300;", 127},
      {"cvt.rzi.u32.f32 r, 0fBF800000;", 0},
      {"cvt.rni.s32.f32 r, 0f7FC00000;", 0},
      {"cvt.rpi.s32.f32 r, 0f7F000000;", 0x7fffffff},
      {"cvt.rn.f16x2.f32 r, 0f3F800000, 0f40000000;", 0x3c004000},
      {"add.rp.f32 r, 0f3F800000, 0f00000001;", 0x3f800001},
      {"add.rz.f32 r, 0f3F800000, 0f80000001;", 0x3f7fffff},
      {"add.ftz.f32 r, 0f00400000, 0f00400000;", 0},
      {"mul.sat.f32 r, 0f7F800000, 0f00000000;", 0},
      {"min.f32 r, 0f00000000, 0f80000000;", 0x80000000},
      {"max.f32 r, 0f7FC00000, 0fBF800000;", 0xbf800000},
      {"max.NaN.f32 r, 0f7FC00000, 0fBF800000;", 0x7fffffff},
      // 683 * 3 is a tie in fp16, which a tiny addend breaks; fp32 would lose that addend.
      {"mov.b32 t, 0x61566156; mov.b32 r, 0x42004200; { .reg .b32 u; mov.b32 u, 0x00018001; fma.rn.f16x2 r, t, r, u; }",
       0x68016800},
      {"mov.b32 t, 0x12345678; mov.b32 {h0, h1}, t; mov.b32 r, {h1, h0};", 0x56781234},
      {"setp.lt.s32 p|q, 1, 2; mov.b32 r, 1; @q mov.b32 r, 2; @!q add.u32 r, r, 4;", 5},
      {"{ .reg .b32 a; .reg .b16 a<2>; mov.b32 a, 0x10002; mov.b32 {a0, a1}, a; mov.b32 r, {a1, a0}; }", 0x20001},
      {"mov.b32 r, 1; { .reg .b32 r; mov.b32 r, 2; }", 1},
      {"mov.u32 t, tile; st.shared.u32 [t+4], 0x80; add.u32 t, t, 8; ld.shared.s8 r, [t+-4];", 0xffffff80},
      {"ld.global.u32 r, [table];", 0x04030201},
      {"st.shared.u32 [tile], 3; atom.shared.inc.u32 t, [tile], 3; atom.shared.dec.u32 t, [tile], 9; ld.shared.u32 r, "
       "[tile];",
       9},
  };
  for (const auto& [body, answer] : answers) {
    EXPECT_EQ(run_ptx(module_around(body)), answer) << body;
    EXPECT_EQ(take_findings(), "") << body;
  }
}

TEST_F(Ptx, WhatItLacksIsNamedAndNeverGuessed) {
  for (const auto& [body, name] : {std::pair{"pmevent 1;", "'pmevent'"},
                                   {"prmt.b32.f4e r, 1, 2, 3;", "'prmt.b32.f4e'"},
                                   {"mov.u32 r, %pm0;", "%pm0"}}) {
    run_ptx(module_around(body));
    ASSERT_EQ(qc_sim_finding_count(), 1) << body;
    EXPECT_EQ(qc_sim_get_finding(0)->severity, QC_SIM_UNSUPPORTED);
    EXPECT_THAT(take_findings(), HasSubstr(name));
  }
  EXPECT_EQ(run_ptx(module_around("mov.b32 r, 1; bra over; pmevent 1; over:")), 1);
}

TEST_F(Ptx, BlackwellIsUnsupportedByName) {
  for (const auto& [target, body, name] :
       {std::tuple{"sm_120a", "{ .reg .b8 pair; cvt.rn.satfinite.e2m1x2.f32 pair, r, t; }",
                   "'cvt.rn.satfinite.e2m1x2.f32'"},
        {"sm_100a", "tcgen05.wait::ld.sync.aligned; syntax that is ] new;", "'tcgen05.wait::ld.sync.aligned'"},
        {"sm_100", "mov.b32 r, 1;", "Blackwell"}}) {
    run_ptx(module_around(body, target));
    EXPECT_THAT(take_findings(), AllOf(StartsWith("unsupported"), HasSubstr(target), HasSubstr(name)));
  }
}

TEST_F(Ptx, CallsThatExpandWithoutEndAreRefused) {
  constexpr int kLevels = 40;
  std::string functions = ".func f0() { {} {} {} {} }\n";
  for (int i = 1; i <= kLevels; ++i) functions += fmt::format(".func f{0}() {{ call f{1}; call f{1}; }}\n", i, i - 1);
  std::string text = module_around(fmt::format("call f{};", kLevels));
  run_ptx(text.insert(text.find(".visible"), functions));
  EXPECT_THAT(take_findings(), AllOf(StartsWith("unsupported"), HasSubstr("calls that expand")));
}

TEST_F(Ptx, WhatPtxasRefusesForItsTargetDoesNotCompile) {
  run_ptx(module_around("elect.sync t|p, -1; selp.b32 r, 1, 2, p;", "sm_80"));
  EXPECT_THAT(take_findings(), AllOf(StartsWith("does_not_compile"), HasSubstr("elect")));
}

TEST_F(Ptx, WhatPtxasAcceptsIsNeverCalledMalformed) {
  run_ptx(module_around("{ .reg .v2 .b32 pair; mov.b32 pair.x, 1; mov.b32 r, pair.x; }"));
  EXPECT_THAT(take_findings(), StartsWith("unsupported"));
}

TEST_F(Ptx, AnAccessMustSuitItsAddress) {
  const std::string global = "ld.param.u64 address, [out]; mov.b32 r, 0; ";
  for (const auto& [body, kind] :
       {std::pair<std::string, const char*>{"{ .local .align 4 .b8 own[4]; st.local.u32 [own], 0; cvta.local.u64 "
                                            "address, own; atom.add.u32 r, [address], 1; }",
                                            "bad_address_space"},
        {global + "ldmatrix.sync.aligned.m8n8.x1.b16 {r}, [address];", "bad_address_space"},
        {global + "add.u64 address, address, 2; cp.async.ca.shared.global [tile], [address], 4, 2;", "misaligned"},
        {"setp.eq.u32 p, t, 0; @p exit; mov.b32 r, 1;", "uninitialised"}}) {
    run_ptx(module_around(body), body.find("ldmatrix") == std::string::npos ? 1 : 32);
    EXPECT_THAT(take_findings(), StartsWith(kind)) << body;
  }
}

TEST_F(Ptx, MalformedTextGivesItsLineAndCause) {
  for (const auto& [body, cause] : {std::pair{"add.u32 r, 1;", "2 operands instead of 3"},
                                    {"mov.b32 x, 1;", "'x' is not a declared register"},
                                    {"bra nowhere;", "'nowhere' is not defined"},
                                    {"add.u32 r, 1 2;", "expected"}}) {
    run_ptx(module_around(body));
    ASSERT_EQ(qc_sim_finding_count(), 1) << body;
    EXPECT_EQ(qc_sim_get_finding(0)->severity, QC_SIM_BAD_INPUT);
    EXPECT_THAT(take_findings(), AllOf(HasSubstr("PTX line 11"), HasSubstr(cause)));
  }
}

constexpr const char* kBusyBody =
    R"(mov.b32 r, 0; /* three times */ again: add.u32 r, r, 1; setp.lt.u32 p, r, 3; @p bra again;
  { .reg .b32 u<2>; st.shared.v2.b16 [tile+4], {h0, h1}; shfl.sync.idx.b32 u1|q, r, 0, 31, -1; } bar.sync 0;)";

TEST_F(Ptx, EveryTruncationIsBadInput) {
  const std::string whole = module_around(kBusyBody);
  ASSERT_EQ(run_ptx(whole), 3);
  for (std::size_t length = 0; length < whole.size(); ++length) {
    run_ptx(whole.substr(0, length));
    ASSERT_EQ(qc_sim_finding_count(), 1) << length;
    EXPECT_EQ(qc_sim_get_finding(0)->severity, QC_SIM_BAD_INPUT) << length;
    take_findings();
  }
}

// Mostly for the sanitizers, whose build tries more. Each text costs a run of ptxas.
TEST_F(Ptx, DamagedTextEndsInAFindingOrRunsToItsEnd) {
  const std::string whole = module_around(kBusyBody);
  std::mt19937 random(1);
  qc_sim_set_instruction_budget(1000);
  int refused = 0;
#ifdef __SANITIZE_ADDRESS__
  constexpr int kTrials = 5000;
#else
  constexpr int kTrials = 400;
#endif
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string text = whole;
    const std::string piece = whole.substr(random() % whole.size(), random() % 6);
    const std::size_t at = random() % text.size();
    // The parameter's size is what the caller's arguments are trusted to match.
    if (at > whole.find("(.param") - 6 && at < whole.find("out)") + 4) continue;
    run_ptx(text.replace(at, random() % 4, piece));
    const bool failed = cudaGetLastError() != cudaSuccess;
    EXPECT_TRUE(!failed || qc_sim_finding_count() != 0) << text;
    refused += take_findings().empty() ? 0 : 1;
  }
  EXPECT_GT(refused, kTrials / 2);
}

}  // namespace
}  // namespace quantcheck::sim
