// wgmma.mma_async. A case is a list of trials, one block each. A trial is an image of shared memory, A's registers and
// descriptors for up to four steps along K. The output is the raw accumulator registers: [trial][thread][register].
#include <array>
#include <utility>

#include "tensor_core.h"

constexpr int kImageBytes = 48 * 1024, kStartOfB = 16 * 1024, kMaxSteps = 4;

struct Trial {
  uint32_t image[kImageBytes / 4];
  uint32_t a[kMaxSteps][128][4];
  uint64_t a_descriptor[kMaxSteps], b_descriptor[kMaxSteps];  // their addresses count from the image's start
  uint32_t scale_d;                                           // of the first step; later steps always accumulate
};

// ---- Instructions ----

enum Source : uint8_t { kShared, kRegisters };

// IMMEDIATES follow scale-d: the signs of A and B, then whether A (if in shared memory) and B are MN-major.
#define FORM(NAME, REGISTERS, SOURCE, OPCODE, IMMEDIATES) \
  struct NAME {                                           \
    static constexpr int registers = REGISTERS;           \
    static constexpr Source source = SOURCE;              \
    static constexpr char opcode[] = OPCODE;              \
    static constexpr char immediates[] = IMMEDIATES;      \
  }

FORM(F16N8, 4, kShared, "m64n8k16.f32.f16.f16", ", 1, 1, 0, 0");
FORM(F16N24, 12, kShared, "m64n24k16.f32.f16.f16", ", 1, 1, 0, 0");
FORM(F16N32, 16, kShared, "m64n32k16.f32.f16.f16", ", 1, 1, 0, 0");
FORM(F16N256, 128, kShared, "m64n256k16.f32.f16.f16", ", 1, 1, 0, 0");
FORM(F16Registers, 32, kRegisters, "m64n64k16.f32.f16.f16", ", 1, 1, 0");
FORM(F16NegateA, 8, kShared, "m64n16k16.f32.f16.f16", ", -1, 1, 0, 0");
FORM(F16NegateRegisters, 8, kRegisters, "m64n16k16.f32.f16.f16", ", -1, 1, 0");
FORM(HalfN32, 8, kShared, "m64n32k16.f16.f16.f16", ", 1, 1, 0, 0");
FORM(HalfTransposed, 32, kShared, "m64n128k16.f16.f16.f16", ", 1, 1, 1, 1");
FORM(HalfRegisters, 4, kRegisters, "m64n16k16.f16.f16.f16", ", 1, 1, 0");
FORM(HalfRegistersTransposed, 8, kRegisters, "m64n32k16.f16.f16.f16", ", 1, 1, 1");
FORM(Bf16N32, 16, kShared, "m64n32k16.f32.bf16.bf16", ", 1, 1, 0, 0");
FORM(Bf16N128, 64, kShared, "m64n128k16.f32.bf16.bf16", ", 1, 1, 0, 0");
FORM(Bf16TransposedA, 8, kShared, "m64n16k16.f32.bf16.bf16", ", 1, 1, 1, 0");
FORM(Bf16TransposedB, 12, kRegisters, "m64n24k16.f32.bf16.bf16", ", 1, 1, 1");
FORM(Bf16NegateB, 8, kShared, "m64n16k16.f32.bf16.bf16", ", 1, -1, 0, 0");
FORM(Tf32N32, 16, kShared, "m64n32k8.f32.tf32.tf32", ", 1, 1");
FORM(Tf32Registers, 8, kRegisters, "m64n16k8.f32.tf32.tf32", ", 1, 1");
FORM(Tf32NegateBoth, 8, kShared, "m64n16k8.f32.tf32.tf32", ", -1, -1");
FORM(E4m3N32, 16, kShared, "m64n32k32.f32.e4m3.e4m3", ", 1, 1");
FORM(E4m3Registers, 64, kRegisters, "m64n128k32.f32.e4m3.e4m3", ", 1, 1");
FORM(E4m3NegateA, 8, kShared, "m64n16k32.f32.e4m3.e4m3", ", -1, 1");
FORM(E5m2N32, 16, kShared, "m64n32k32.f32.e5m2.e5m2", ", 1, 1");
FORM(E4m3E5m2, 16, kShared, "m64n32k32.f32.e4m3.e5m2", ", 1, 1");
FORM(HalfE4m3, 8, kShared, "m64n32k32.f16.e4m3.e4m3", ", 1, 1");
FORM(HalfE5m2, 8, kShared, "m64n32k32.f16.e5m2.e5m2", ", 1, 1");
FORM(S8N24, 12, kShared, "m64n24k32.s32.s8.s8", "");
FORM(S8Saturating, 8, kShared, "m64n16k32.s32.s8.s8.satfinite", "");
FORM(U8S8Registers, 8, kRegisters, "m64n16k32.s32.u8.s8", "");
FORM(B1N16, 8, kShared, "m64n16k256.s32.b1.b1.and.popc", "");

// clang-format off
#define D4 "%0,%1,%2,%3"
#define D8 D4 ",%4,%5,%6,%7"
#define D12 D8 ",%8,%9,%10,%11"
#define D16 D12 ",%12,%13,%14,%15"
#define D32 D16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define D64 D32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47" \
                ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define D128 D64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79" \
                 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95" \
                 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111" \
                 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define R4(i) "+r"(d[i]), "+r"(d[(i) + 1]), "+r"(d[(i) + 2]), "+r"(d[(i) + 3])
#define R8(i) R4(i), R4((i) + 4)
#define R12(i) R8(i), R4((i) + 8)
#define R16(i) R8(i), R8((i) + 8)
#define R32(i) R16(i), R16((i) + 16)
#define R64(i) R32(i), R32((i) + 32)
#define R128(i) R64(i), R64((i) + 64)
// The arguments are the numbers of the asm operands that follow the N accumulators.
#define DEFINE_WGMMA(N, SCALE, OPCODE, B, IMMEDIATES, A0, A1, A2, A3)                                                \
  template <class Form>                                                                                              \
  __device__ void wgmma(uint32_t (&d)[N], const uint32_t (&a)[4], uint64_t da, uint64_t db, uint32_t scale_d) {      \
    if constexpr (Form::source == kShared)                                                                           \
      asm volatile("{\n.reg .pred p;\nsetp.ne.u32 p, %" #SCALE ", 0;\nwgmma.mma_async.sync.aligned.%" #OPCODE        \
                   " {" D##N "}, %" #A0 ", %" #B ", p%" #IMMEDIATES ";\n}"                                           \
                   : R##N(0) : "r"(scale_d), "C"(Form::opcode), "l"(db), "C"(Form::immediates), "l"(da));            \
    else                                                                                                             \
      asm volatile("{\n.reg .pred p;\nsetp.ne.u32 p, %" #SCALE ", 0;\nwgmma.mma_async.sync.aligned.%" #OPCODE        \
                   " {" D##N "}, {%" #A0 ",%" #A1 ",%" #A2 ",%" #A3 "}, %" #B ", p%" #IMMEDIATES ";\n}"              \
                   : R##N(0) : "r"(scale_d), "C"(Form::opcode), "l"(db), "C"(Form::immediates),                      \
                     "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                                    \
  }
// clang-format on
DEFINE_WGMMA(4, 4, 5, 6, 7, 8, 9, 10, 11)
DEFINE_WGMMA(8, 8, 9, 10, 11, 12, 13, 14, 15)
DEFINE_WGMMA(12, 12, 13, 14, 15, 16, 17, 18, 19)
DEFINE_WGMMA(16, 16, 17, 18, 19, 20, 21, 22, 23)
DEFINE_WGMMA(32, 32, 33, 34, 35, 36, 37, 38, 39)
DEFINE_WGMMA(64, 64, 65, 66, 67, 68, 69, 70, 71)
DEFINE_WGMMA(128, 128, 129, 130, 131, 132, 133, 134, 135)

__device__ void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Keeps the compiler from moving uses of these registers across a fence or a wait.
template <int N>
__device__ void pin(uint32_t (&registers)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

template <int kPending, int N>
__device__ void wgmma_wait(uint32_t (&d)[N]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  pin(d);
}

template <int N>
__device__ void load(uint32_t (&registers)[N], const uint32_t* from) {
#pragma unroll
  for (int i = 0; i < N; ++i) registers[i] = from[i];
  pin(registers);
}

template <int N>
__device__ void store(uint32_t* to, const uint32_t (&registers)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) to[i] = registers[i];
}

// Returns what to add to the descriptors.
__device__ uint64_t load_image(const Trial& trial) {
  auto* image = reinterpret_cast<uint32_t*>(aligned_shared());
  for (int i = threadIdx.x; i < kImageBytes / 4; i += 128) image[i] = trial.image[i];
  fence_async();
  __syncthreads();
  return (shared_address(image) & 0x3ffff) >> 4;
}

template <class Form, int kSteps>
__global__ void multiply(const Trial* trials, uint32_t* accumulators) {
  const Trial& trial = trials[blockIdx.x];
  const uint64_t base = load_image(trial);
  uint32_t* mine = accumulators + (blockIdx.x * 128 + threadIdx.x) * Form::registers;
  uint32_t d[Form::registers], a[kSteps][4];
  load(d, mine);
#pragma unroll
  for (int s = 0; s < kSteps; ++s) load(a[s], trial.a[s][threadIdx.x]);
  wgmma_fence();
#pragma unroll
  for (int s = 0; s < kSteps; ++s)
    wgmma<Form>(d, a[s], trial.a_descriptor[s] + base, trial.b_descriptor[s] + base, s > 0 || trial.scale_d);
  wgmma_commit();
  wgmma_wait<0>(d);
  store(mine, d);
}

// Two accumulators in flight in separate groups, each read as soon as a wait covers it. Writes three results.
__global__ void overlap_groups(const Trial* trial, uint32_t* accumulators) {
  const uint64_t base = load_image(*trial);
  uint32_t* mine = accumulators + threadIdx.x * 16;
  uint32_t x[16], y[16];
  const uint32_t unused[4] = {};
  const auto step = [&](uint32_t(&d)[16], int s) {
    wgmma<F16N32>(d, unused, trial->a_descriptor[s] + base, trial->b_descriptor[s] + base, 1);
  };
  load(x, mine);
  load(y, mine + 128 * 16);
  wgmma_fence();
  step(x, 0), step(x, 1), wgmma_commit();
  step(y, 2), step(y, 3), wgmma_commit();
  wgmma_wait<1>(x);
  store(mine, x);
  wgmma_fence();
  step(x, 3), wgmma_commit();
  wgmma_wait<1>(y);
  store(mine + 128 * 16, y);
  wgmma_commit();  // an empty group
  wgmma_wait<0>(x);
  store(mine + 2 * 128 * 16, x);
}

// ---- The host model ----

struct Instruction {
  Types types;
  int n = 0;
  bool a_in_registers, saturate;
  int a_sign = 1, b_sign = 1, a_mn_major = 0, b_mn_major = 0;

  int depth() const { return 32 / types.a.bytes; }
  int accumulator_bytes() const { return 64 * n * types.d.bytes; }
  int offset_of_d(int row, int column) const {
    const Place place = place_of_d(row, column);
    return (place.thread * n / 2 + place.index) * types.d.bytes;
  }
  int offset_of_a(int row, int k) const {
    const Place place = place_of_a(row, k * types.a.bytes);
    return place.thread * 16 + place.index;
  }
};

template <class Form>
Instruction describe() {
  Instruction in{types_in(Form::opcode), 0, Form::source == kRegisters, !!std::strstr(Form::opcode, "satfinite")};
  in.n = std::stoi(std::string(Form::opcode).substr(std::strlen("m64n")));
  std::istringstream immediates(Form::immediates);
  char comma = 0;
  for (int* value : {&in.a_sign, &in.b_sign, &in.a_mn_major, &in.b_mn_major}) immediates >> comma >> *value;
  if (in.a_in_registers) std::swap(in.a_mn_major, in.b_mn_major);
  return in;
}

uint64_t descriptor(int swizzle, uint64_t start, uint64_t leading, uint64_t stride, uint64_t base_offset = 0) {
  const uint64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
  return start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base_offset << 49 | mode << 62;
}

// The shared address of element k of row `mn` of A, or of column `mn` of B.
uint32_t address(uint64_t descriptor, bool mn_major, int bytes, int mn, int k) {
  const auto field = [&](int at) { return static_cast<int>(descriptor >> at & 0x3fff) << 4; };
  const int start = field(0), leading = field(16), stride = field(32), base_offset = descriptor >> 49 & 7;
  const int span = descriptor >> 62 ? 256 >> (descriptor >> 62) : 0;
  const int along = (mn_major ? mn : k) * bytes, across = mn_major ? k : mn;
  int offset;
  if (span == 0 && mn_major) {
    offset = across / 8 * leading + across % 8 * 16 + along / 16 * stride + along % 16;
  } else if (span == 0) {
    offset = across / 8 * stride + across % 8 * 16 + along / 16 * leading + along % 16;
  } else {
    offset = across / 8 * stride + across % 8 * span + along / span * leading + along % span;
  }
  return swizzled(start + offset, span, base_offset);
}

void model_step(const Instruction& in, const Trial& trial, int step, bool scale_d, uint8_t* accumulators) {
  const Types& t = in.types;
  Words a(in.depth()), b(in.depth());
  for (int m = 0; m < 64; ++m) {
    for (int n = 0; n < in.n; ++n) {
      for (int k = 0; k < in.depth(); ++k) {
        const int size = t.a.bytes;
        a[k] = in.a_in_registers ? get(trial.a[step], in.offset_of_a(m, k), size)
                                 : get(trial.image, address(trial.a_descriptor[step], in.a_mn_major, size, m, k), size);
        b[k] = get(trial.image, address(trial.b_descriptor[step], in.b_mn_major, size, n, k), size);
        if (in.a_sign < 0) a[k] ^= t.a.sign();
        if (in.b_sign < 0) b[k] ^= t.b.sign();
      }
      const uint32_t c = scale_d ? get(accumulators, in.offset_of_d(m, n), t.d.bytes) : 0;
      put(accumulators, in.offset_of_d(m, n), t.d.bytes,
          t.d.is_float() ? fused_dot(t, a, b, c) : integer_dot(t, a, b, c, in.saturate));
    }
  }
}

// ---- Inputs ----

struct Setup {
  Pattern pattern;
  int a_swizzle = 128, b_swizzle = 128;
  bool spread = false;  // atoms follow each other along M or N and have gaps between them, instead of dense along K
  bool scale_d = true;
};

// One step's descriptor for a tile that is 128 bytes deep, cut into atoms of 8 lines of the swizzle's span.
uint64_t tile_descriptor(int start, int rows, bool mn_major, int swizzle, bool spread, int step) {
  const int span = swizzle ? swizzle : 16, atom = 8 * span * (spread ? 2 : 1);
  const int mn_atoms = mn_major ? (2 * rows + span - 1) / span : rows / 8, k_atoms = mn_major ? 8 : 128 / span;
  const int mn_pitch = spread ? atom : atom * k_atoms, k_pitch = spread ? atom * mn_atoms : atom;
  start += mn_major ? 2 * step * k_pitch : 32 * step / span * k_pitch + 32 * step % span;
  if (swizzle && mn_major) return descriptor(swizzle, start, mn_pitch, k_pitch);
  return descriptor(swizzle, start, swizzle ? 16 : k_pitch, mn_pitch);
}

struct Inputs {
  std::vector<Trial> trials;
  Bytes accumulators;
};

void add_trial(Inputs& inputs, Random& random, const Instruction& in, int steps, const Setup& setup) {
  Trial& trial = inputs.trials.emplace_back();
  for (uint32_t& word : trial.image) word = random.next();
  trial.scale_d = setup.scale_d;
  const Operands o = make_operands(random, setup.pattern, in.types, 64, in.n, steps * in.depth());
  const int size = in.types.a.bytes;
  for (int s = 0; s < steps; ++s) {
    trial.a_descriptor[s] = tile_descriptor(0, 64, in.a_mn_major, setup.a_swizzle, setup.spread, s);
    trial.b_descriptor[s] = tile_descriptor(kStartOfB, in.n, in.b_mn_major, setup.b_swizzle, setup.spread, s);
    for (int k = 0; k < in.depth(); ++k) {
      const int at = s * in.depth() + k;
      for (int m = 0; m < 64; ++m) {
        if (in.a_in_registers)
          put(trial.a[s], in.offset_of_a(m, k), size, o.a[m][at]);
        else
          put(trial.image, address(trial.a_descriptor[s], in.a_mn_major, size, m, k), size, o.a[m][at]);
      }
      for (int n = 0; n < in.n; ++n)
        put(trial.image, address(trial.b_descriptor[s], in.b_mn_major, size, n, k), size, o.b[n][at]);
    }
  }
  Bytes c(in.accumulator_bytes());
  for (int m = 0; m < 64; ++m)
    for (int n = 0; n < in.n; ++n) put(c.data(), in.offset_of_d(m, n), in.types.d.bytes, o.c[m][n]);
  append(inputs.accumulators, c);
}

Bytes run_on_device(void (*kernel)(const Trial*, uint32_t*), const Inputs& inputs) {
  CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kImageBytes + 1024));
  auto* accumulators = reinterpret_cast<uint32_t*>(upload(inputs.accumulators));
  kernel<<<inputs.trials.size(), 128, kImageBytes + 1024>>>(upload(inputs.trials), accumulators);
  return download(accumulators, inputs.accumulators.size());
}

Bytes run_model(const Instruction& in, int steps, Inputs inputs) {
  for (size_t i = 0; i < inputs.trials.size(); ++i)
    for (int s = 0; s < steps; ++s)
      model_step(in, inputs.trials[i], s, s > 0 || inputs.trials[i].scale_d,
                 &inputs.accumulators[i * in.accumulator_bytes()]);
  return inputs.accumulators;
}

// ---- Cases ----

template <class Form, int kSteps>
Case product(std::string name, const std::vector<Setup>& setups) {
  return {std::move(name), [=](Random& random, bool on_device) {
            Inputs inputs;
            for (const Setup& setup : setups) add_trial(inputs, random, describe<Form>(), kSteps, setup);
            return on_device ? run_on_device(multiply<Form, kSteps>, inputs)
                             : run_model(describe<Form>(), kSteps, inputs);
          }};
}

// A is the identity and B's elements hold 0x400 + address / 2, so the result spells out the addresses that were read.
template <class Form>
Case addresses(std::string name, const std::vector<uint64_t>& descriptors) {
  return {std::move(name), [=](Random& random, bool on_device) {
            const Instruction in = describe<Form>();
            Inputs inputs;
            for (const uint64_t each : descriptors) {
              Trial& trial = inputs.trials.emplace_back();
              for (int i = 0; i < kImageBytes / 2; ++i) put(trial.image, 2 * i, 2, 0x400 + i);
              for (int m = 0; m < 64; ++m) put(trial.a[0], in.offset_of_a(m, m % 16), 2, bits_of(kF16, 1));
              trial.b_descriptor[0] = each + 1024 / 16 * random.between(0, 24);
              append(inputs.accumulators, Bytes(in.accumulator_bytes()));
            }
            return on_device ? run_on_device(multiply<Form, 1>, inputs) : run_model(in, 1, inputs);
          }};
}

Bytes groups(Random& random, bool on_device) {
  const Instruction in = describe<F16N32>();
  const int size = in.accumulator_bytes();
  Inputs inputs;
  for (int i = 0; i < 3; ++i) add_trial(inputs, random, in, 4, {kUnit});
  inputs.trials.resize(1);
  if (on_device) return run_on_device(overlap_groups, inputs);
  uint8_t* x = inputs.accumulators.data();
  for (const int s : {0, 1}) model_step(in, inputs.trials[0], s, true, x);
  for (const int s : {2, 3}) model_step(in, inputs.trials[0], s, true, x + size);
  std::memcpy(x + 2 * size, x, size);
  model_step(in, inputs.trials[0], 3, true, x + 2 * size);
  return inputs.accumulators;
}

int main(int argc, char** argv) {
  std::vector<Case> cases;
  for (const int swizzle : {0, 32, 64, 128}) {
    const std::vector<Setup> both{{kIntegers, swizzle, swizzle, false}, {kIntegers, swizzle, swizzle, true}};
    cases.push_back(product<F16N32, 4>("k_major_" + std::to_string(swizzle), both));
    cases.push_back(product<HalfTransposed, 4>("mn_major_" + std::to_string(swizzle), both));
  }

  std::vector<uint64_t> shifted, odd;
  for (const int span : {32, 64, 128}) {
    for (const auto [start, base_offset] : {std::array{0, 0}, {128, 0}, {384, 0}, {384, 3}, {0, 1}, {640, 6}})
      shifted.push_back(descriptor(span, start, 2048, 1024, base_offset));
    for (const int start : {16, span - 16, span}) odd.push_back(descriptor(span, start, 2048, 1024));
    for (const int stride : {0, 1024 + 128, 1024 + 16}) odd.push_back(descriptor(span, 0, 2048 + 128, stride));
  }
  odd.push_back(descriptor(0, 16, 272, 560));
  odd.push_back(descriptor(0, 384, 0, 128, 3));

  const std::vector<Setup> one{{kIntegers}};
  const std::vector<Setup> mixed{{kIntegers, 0, 128}, {kIntegers, 32, 64}, {kIntegers, 64, 0}, {kIntegers, 128, 32}};
  const std::vector<Setup> signs{{kWide}, {kZeros}, {kSpecial}}, chain{{kUnit}, {kWide}, {kCancel}};
  const std::vector<Setup> fresh{{kSpecial, 128, 128, false, false}, {kZeros, 128, 128, false, false}};
  std::vector<Setup> hard;
  hard.reserve(std::size(kHardPatterns));
  for (const Pattern pattern : kHardPatterns) hard.push_back({pattern});

  cases.insert(cases.end(), {
                                addresses<HalfRegisters>("addresses_k_shifted", shifted),
                                addresses<HalfRegisters>("addresses_k_odd", odd),
                                addresses<HalfRegistersTransposed>("addresses_mn_shifted", shifted),
                                addresses<HalfRegistersTransposed>("addresses_mn_odd", odd),
                                product<F16N8, 4>("f16_n8", mixed),
                                product<F16N24, 4>("f16_n24", one),
                                product<Bf16N128, 4>("bf16_n128", one),
                                product<F16N256, 4>("f16_n256", one),
                                product<Bf16TransposedA, 4>("bf16_transposed_a", mixed),
                                product<Bf16TransposedB, 4>("bf16_registers_transposed_b", mixed),
                                product<F16Registers, 4>("f16_registers", one),
                                product<Tf32Registers, 4>("tf32_registers", one),
                                product<E4m3Registers, 4>("e4m3_registers", one),
                                product<U8S8Registers, 4>("u8_s8_registers", one),
                                product<Tf32N32, 4>("tf32_swizzles", mixed),
                                product<E4m3N32, 4>("e4m3_swizzles", mixed),
                                product<S8N24, 4>("s8_swizzles", mixed),
                                product<S8N24, 4>("s8_wrapping", {{kHuge}}),
                                product<S8Saturating, 4>("s8_satfinite", {{kHuge}, {kHuge}}),
                                product<B1N16, 4>("b1_and_popc", one),
                                product<F16N32, 1>("scale_d_zero_f16", fresh),
                                product<E4m3N32, 4>("scale_d_zero_e4m3_chain", fresh),
                                product<F16NegateA, 1>("negate_a_f16", signs),
                                product<F16NegateRegisters, 1>("negate_a_f16_registers", signs),
                                product<Bf16NegateB, 1>("negate_b_bf16", signs),
                                product<Tf32NegateBoth, 1>("negate_both_tf32", signs),
                                product<E4m3NegateA, 1>("negate_a_e4m3", signs),
                                product<F16N32, 1>("sums_f32_f16", hard),
                                product<HalfN32, 1>("sums_f16_f16", hard),
                                product<Bf16N32, 1>("sums_f32_bf16", hard),
                                product<Tf32N32, 1>("sums_f32_tf32", hard),
                                product<E4m3N32, 1>("sums_f32_e4m3", hard),
                                product<E5m2N32, 1>("sums_f32_e5m2", hard),
                                product<E4m3E5m2, 1>("sums_f32_e4m3_e5m2", hard),
                                product<HalfE4m3, 1>("sums_f16_e4m3", hard),
                                product<HalfE5m2, 1>("sums_f16_e5m2", hard),
                                product<Bf16N32, 4>("chain_f32_bf16", chain),
                                product<HalfN32, 4>("chain_f16_f16", chain),
                                product<Tf32N32, 4>("chain_f32_tf32", chain),
                                product<E4m3N32, 4>("chain_f32_e4m3", chain),
                                {"groups", groups},
                            });
  return run_cases(argc, argv, cases);
}
