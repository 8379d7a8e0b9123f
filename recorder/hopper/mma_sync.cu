// mma.sync on sm_90. For each of kHardPatterns a 64 x 16 product is cut into 8 tiles, one warp each. The output is the
// raw accumulator registers: [pattern][tile][lane][register].
#include "tensor_core.h"

struct Lane {
  uint32_t a[4], b[2], c[4];
};

// The operands are always d in %0-%3, a in %4-%7 and b in %8-%9. A form names those that it needs.
#define FORM(NAME, OPCODE, D, A, B)                                                      \
  struct NAME {                                                                          \
    static constexpr char opcode[] = OPCODE;                                             \
    static __device__ void run(uint32_t (&d)[4], const uint32_t* a, const uint32_t* b) { \
      asm volatile("mma.sync.aligned." OPCODE " {" D "}, {" A "}, {" B "}, {" D "};"     \
                   : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                      \
                   : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));  \
    }                                                                                    \
  }

FORM(E4m3, "m16n8k32.row.col.f32.e4m3.e4m3.f32", "%0,%1,%2,%3", "%4,%5,%6,%7", "%8,%9");
FORM(E5m2, "m16n8k32.row.col.f32.e5m2.e5m2.f32", "%0,%1,%2,%3", "%4,%5,%6,%7", "%8,%9");
FORM(E5m2E4m3, "m16n8k32.row.col.f32.e5m2.e4m3.f32", "%0,%1,%2,%3", "%4,%5,%6,%7", "%8,%9");
FORM(HalfE4m3, "m16n8k32.row.col.f16.e4m3.e4m3.f16", "%0,%1", "%4,%5,%6,%7", "%8,%9");
FORM(Tf32K8, "m16n8k8.row.col.f32.tf32.tf32.f32", "%0,%1,%2,%3", "%4,%5,%6,%7", "%8,%9");
FORM(Tf32K4, "m16n8k4.row.col.f32.tf32.tf32.f32", "%0,%1,%2,%3", "%4,%5", "%8");
FORM(F16K16, "m16n8k16.row.col.f32.f16.f16.f32", "%0,%1,%2,%3", "%4,%5,%6,%7", "%8,%9");
FORM(HalfK16, "m16n8k16.row.col.f16.f16.f16.f16", "%0,%1", "%4,%5,%6,%7", "%8,%9");
FORM(Bf16K16, "m16n8k16.row.col.f32.bf16.bf16.f32", "%0,%1,%2,%3", "%4,%5,%6,%7", "%8,%9");
FORM(Bf16K8, "m16n8k8.row.col.f32.bf16.bf16.f32", "%0,%1,%2,%3", "%4,%5", "%8");

template <class Form>
__global__ void multiply(const Lane* lanes, uint32_t* output, int registers) {
  const int index = blockIdx.x * 32 + threadIdx.x;
  Lane lane = lanes[index];
  Form::run(lane.c, lane.a, lane.b);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (i < registers) output[index * registers + i] = lane.c[i];
}

// sm_90 has no fp8 mma.sync in hardware. The operands are widened to fp16 and go through two k16 instructions that
// start from zero: first the k with k % 4 < 2, then the others. An ordinary addition brings in c at the end.
uint32_t widened_dot(const Types& t, const Words& a, const Words& b, uint32_t c) {
  uint32_t sum = 0;
  for (const size_t pass : {0, 1}) {
    Words wide_a, wide_b;
    for (size_t k = 0; k < a.size(); ++k) {
      if (k % 4 / 2 != pass) continue;
      wide_a.push_back(bits_of(kF16, value_of(t.a, a[k])));
      wide_b.push_back(bits_of(kF16, value_of(t.b, b[k])));
    }
    sum = fused_dot({t.d, kF16, kF16}, wide_a, wide_b, sum);
  }
  return bits_of(t.d, value_of(t.d, sum) + value_of(t.d, c));
}

template <class Form>
Bytes sums(Random& random, bool on_device) {
  const Types t = types_in(Form::opcode);
  const int depth = std::stoi(std::strchr(Form::opcode, 'k') + 1), size = t.a.bytes, lane_bytes = 4 * t.d.bytes;
  std::vector<Lane> lanes;
  Bytes model;
  for (const Pattern pattern : kHardPatterns) {
    const Operands o = make_operands(random, pattern, t, 64, 16, depth);
    for (int tile = 0; tile < 8; ++tile) {
      Lane warp[32] = {};
      Bytes result(32 * lane_bytes);
      for (int m = 0; m < 16; ++m) {
        for (int n = 0; n < 8; ++n) {
          const Words &a = o.a[tile / 2 * 16 + m], &b = o.b[tile % 2 * 8 + n];
          const uint32_t c = o.c[tile / 2 * 16 + m][tile % 2 * 8 + n];
          for (int k = 0; k < depth; ++k) {
            const Place in_a = place_of_a(m, k * size), in_b = place_of_b(n, k * size);
            put(warp[in_a.thread].a, in_a.index, size, a[k]);
            put(warp[in_b.thread].b, in_b.index, size, b[k]);
          }
          const Place in_d = place_of_d(m, n);
          put(warp[in_d.thread].c, in_d.index * t.d.bytes, t.d.bytes, c);
          put(result.data(), in_d.thread * lane_bytes + in_d.index * t.d.bytes, t.d.bytes,
              size == 1 ? widened_dot(t, a, b, c) : fused_dot(t, a, b, c));
        }
      }
      lanes.insert(lanes.end(), warp, warp + 32);
      append(model, result);
    }
  }
  if (!on_device) return model;
  uint32_t* output = upload(Words(model.size() / 4));
  multiply<Form><<<lanes.size() / 32, 32>>>(upload(lanes), output, lane_bytes / 4);
  return download(output, model.size());
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {
                       {"f32_e4m3", sums<E4m3>},
                       {"f32_e5m2", sums<E5m2>},
                       {"f32_e5m2_e4m3", sums<E5m2E4m3>},
                       {"f16_e4m3", sums<HalfE4m3>},
                       {"f32_tf32_k8", sums<Tf32K8>},
                       {"f32_tf32_k4", sums<Tf32K4>},
                       {"f32_f16_k16", sums<F16K16>},
                       {"f16_f16_k16", sums<HalfK16>},
                       {"f32_bf16_k16", sums<Bf16K16>},
                       {"f32_bf16_k8", sums<Bf16K8>},
                   });
}
