// Small PTX modules that parse and decode. Between them they reach every family of instructions.
#pragma once

#include <array>

namespace quantcheck {

constexpr const char* kPtxOpening = R"(.version 8.3
.target sm_90a
.address_size 64
.file 1 "seed.cu"
.const .align 4 .b8 table[4] = {1, 2, 3, 4};
.global .align 8 .u64 pointer = generic(table);
.extern .shared .align 16 .b8 rest[];
.extern .func (.param .b32 n) vprintf(.param .b64 format, .param .b64 values);
.func (.param .b32 y) twice(.param .b32 x) { .reg .b32 t; ld.param.b32 t, [x]; add.u32 t, t, t; st.param.b32 [y], t; ret; }
.visible .entry seed(.param .u64 out) .maxntid 64, 1, 1 {
.reg .pred p<2>; .reg .b16 h<2>; .reg .b32 r<8>; .reg .b64 d<2>;
.shared .align 16 .b8 tile[128];
)";

// Each continues that entry.
constexpr std::array kPtxBodies{
    R"(add.sat.s32 r0, r1, 1; sub.cc.u32 r0, 0, r1; subc.u32 r1, 5, 1; addc.cc.u64 d0, d1, 0; neg.s16 h0, h1;
       abs.s32 r0, r1;)",
    R"(mul.wide.u32 d0, r0, 4; mad.hi.s32 r0, r1, r2, 3; madc.lo.cc.u32 r0, r1, r2, r3; div.u64 d0, d1, 3;
       rem.s32 r0, r1, r2; min.s32 r0, r1, 0;)",
    R"(mul24.lo.s32 r0, r1, 5; mad24.hi.u32 r0, r1, r2, 1; sad.s32 r0, -3, 4, r1; dp4a.s32.u32 r0, r1, r2, 5;
       dp2a.hi.s32.u32 r0, r1, r2, 1;)",
    R"(and.pred p0, p1, p0; or.b64 d0, d1, 1; xor.b16 h0, h1, 1; not.b32 r0, r1; lop3.b32 r0, r1, r2, r3, 0x1b;
       shl.b64 d0, d1, r0; shr.s32 r0, r1, 3;)",
    R"(shf.r.wrap.b32 r0, r1, r2, 36; bfe.s32 r0, r1, 16, 4; bfi.b32 r0, r1, r2, 28, 8; prmt.b32 r0, r1, r2, 0xf741;
       popc.b64 r0, d0; clz.b32 r0, r1;)",
    R"(brev.b32 r0, 6; bmsk.clamp.b32 r0, 28, 8; szext.clamp.s32 r0, r1, 4; fns.b32 r0, r1, 3, 1;
       bfind.shiftamt.u32 r0, r1;)",
    R"(add.rp.ftz.f32 r0, r1, 0f3F800000; fma.rn.f64 d0, d1, d1, 0d3FF0000000000000; div.approx.f32 r0, r1, r2;
       max.NaN.f32 r0, r1, r2;)",
    R"(rcp.rn.f32 r0, r1; sqrt.rn.f64 d0, d1; ex2.approx.f32 r0, r1; tanh.approx.f32 r0, r1; copysign.f32 r0, r1, r2;
       testp.normal.f32 p0, r0;)",
    R"(fma.rn.relu.f16x2 r0, r1, r2, r3; mul.bf16 h0, h1, h1; min.bf16x2 r0, r1, r2; neg.f16 h0, h1;
       ex2.approx.f16x2 r0, r1;)",
    R"(setp.lt.and.s32 p0|p1, r0, 2, !p1; setp.gtu.f16x2 p0|p1, r0, r1; set.eq.u32.f32 r0, r1, r2;
       selp.b64 d0, d1, 2, p0;)",
    R"(cvt.rn.satfinite.e4m3x2.f32 h0, r0, r1; cvt.rn.f16x2.e5m2x2 r0, h0; cvt.pack.sat.s8.s32.b32 r0, r1, -2, r2;
       cvt.rna.tf32.f32 r0, r1;)",
    R"(cvt.rzi.s64.f32 d0, r0; cvt.sat.s8.s32 r0, r1; cvt.rn.relu.bf16x2.f32 r0, r1, r2; cvt.f64.f16 d0, h0;
       cvt.rn.f32.u16 r0, h0;)",
    R"(mov.b32 {h0, h1}, r0; mov.b64 d0, {r0, r1}; mov.u32 r0, %tid.x; mov.u64 d0, %clock64; cvta.shared.u64 d0, tile;
       isspacep.global p0, d0;)",
    R"(ld.param.u64 d0, [out]; ld.global.nc.v4.u32 {r0, r1, r2, _}, [d0+16]; ld.const.s8 r0, [table+1];
       st.volatile.global.v2.b16 [d0], {h0, h1};)",
    R"({ .local .align 4 .b8 own[8]; st.local.u32 [own+4], 0; } mov.u32 r0, tile; add.u32 r0, r0, 8;
       ld.shared.u32 r1, [r0+-4]; st.shared.u8 [rest], 1;)",
    R"(atom.acq_rel.gpu.global.cas.b64 d0, [d1], 0, 1; red.shared.add.noftz.f16x2 [tile], r0; membar.gl;
       fence.acq_rel.cta; prefetch.global.L2 [d0];)",
    R"(cp.async.cg.shared.global [tile], [d0], 16, r0; cp.async.commit_group; cp.async.wait_group 1;
       createpolicy.fractional.L2::evict_first.b64 d0, 1.0;)",
    R"(mbarrier.init.shared.b64 [tile], 1; mbarrier.arrive.shared.b64 d0, [tile];
       mbarrier.test_wait.shared.b64 p0, [tile], d0;)",
    R"(mbarrier.arrive.expect_tx.shared.b64 _, [tile], 16; mbarrier.try_wait.parity.shared.b64 p0, [tile], 0;
       cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [rest], [d0], 16, [tile]; fence.proxy.async;)",
    R"(cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [d0, {r0, r1}], [tile]; cp.async.bulk.commit_group;
       cp.async.bulk.wait_group.read 0; tensormap.replace.tile.box_dim.global.b1024.b32 [d0], 1, r0;)",
    R"(cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [d0], [tile], 16;
       fence.proxy.tensormap::generic.acquire.gpu [d0], 128;)",
    R"(barrier.cluster.arrive.relaxed; barrier.cluster.wait; mapa.shared::cluster.u32 r0, r1, 1;
       st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [r0], r1, [r2]; setmaxnreg.dec.sync.aligned.u32 40;)",
    R"(wgmma.fence.sync.aligned;
       wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {r0, r1, r2, r3}, {r4, r5, r6, r7}, d0, p0, 1, -1, 1;
       wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;)",
    R"(wgmma.mma_async.sync.aligned.m64n8k32.s32.s8.u8 {r0, r1, r2, r3}, d0, d1, p0;)",
    R"(shfl.sync.bfly.b32 r0|p0, r1, 1, 31, -1; vote.sync.ballot.b32 r0, !p0, -1; match.all.sync.b32 r0|p0, r1, -1;
       redux.sync.min.u32 r0, r1, -1;)",
    R"(elect.sync r0|p0, -1; activemask.b32 r0; bar.warp.sync -1; bar.red.popc.u32 r0, 0, p0; barrier.arrive 1, 64;
       bar.sync 0; nanosleep.u32 1;)",
    R"(again: add.u32 r0, r0, 1; @!p0 bra again; list: .branchtargets again, end; brx.idx r0, list; @p1 exit; trap;
       end: griddepcontrol.wait;)",
    R"(ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {r0, r1, r2, r3}, [tile];
       movmatrix.sync.aligned.m8n8.trans.b16 r0, r1;)",
    R"(mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {r0, r1, r2, r3}, {r4, r5, r6, r7}, {r4, r5}, {r0, r1, r2, r3};)",
    R"(mma.sync.aligned.m8n8k16.row.col.satfinite.s32.s8.u8.s32 {r0, r1}, {r2}, {r3}, {r0, r1};)",
    R"(wmma.load.c.sync.aligned.row.m16n16k16.f16 {r0, r1, r2, r3}, [d0], 16;
       wmma.store.d.sync.aligned.col.m16n16k16.f16 [d0], {r0, r1, r2, r3}, 16;)",
    R"({ .param .b32 a; .param .b32 b; st.param.b32 [a], r0; call.uni (b), twice, (a); ld.param.b32 r0, [b]; })",
    R"({ .param .b64 a; .param .b64 b; .param .b32 c; st.param.b64 [a], d0; st.param.b64 [b], 0;
       call (c), vprintf, (a, b); })",
    R"(.loc 1 2 3
       mov.u64 d0, pointer; ld.global.u64 d0, [pointer];)"};

// Sizes at their limits, and types that few statements above have.
constexpr const char* kPtxOddWords =
    "0 7 33 65536 2147483647 4294967295 4294967296 9223372036854775807 0x8000000000000000 0xffffffffffffffff "
    "pred b1 s4 b8 b128 f64 tf32 bf16x2 e4m3 v2 v4 v8 local param reg";

}  // namespace quantcheck
