// Clusters, distributed shared memory, mbarrier phases, elect.sync and dependent launches. Outputs are 32-bit words.
#include <cooperative_groups.h>

#include "common.h"

namespace cg = cooperative_groups;

// Runs launch(input, output) with a zeroed output as long as the model's.
template <class Launch>
Bytes device_or_model(bool on_device, const Words& input, const Words& model, Launch launch) {
  if (!on_device) return as_bytes(model);
  uint32_t* output = upload(Words(model.size()));
  launch(upload(input), output);
  return download(output, 4 * model.size());
}

// ---- Special registers: 15 words for each block ----

__device__ void write_registers(uint32_t* output) {
  output += 15 * (blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z));
#define READ(NAME) asm volatile("mov.u32 %0, %%" NAME ";" : "=r"(*output++))
#define READ3(NAME) \
  READ(NAME ".x");  \
  READ(NAME ".y");  \
  READ(NAME ".z")
  READ3("clusterid");
  READ3("nclusterid");
  READ3("cluster_ctaid");
  READ3("cluster_nctaid");
  READ("cluster_ctarank");
  READ("cluster_nctarank");
  asm volatile("{\n.reg .pred p;\nmov.pred p, %%is_explicit_cluster;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(*output));
}

__global__ void registers_any(uint32_t* output) { write_registers(output); }
__global__ void __cluster_dims__(2, 1, 2) registers_fixed(uint32_t* output) { write_registers(output); }

Bytes special_registers(Random&, bool on_device) {
  enum How : uint8_t { kPlain, kAttribute, kCompiled };
  const struct {
    dim3 grid, cluster;
    How how;
  } launches[] = {{{3, 2, 1}, {1, 1, 1}, kPlain},     {{3, 2, 1}, {1, 1, 1}, kAttribute},
                  {{6, 2, 1}, {2, 1, 1}, kAttribute}, {{2, 6, 1}, {1, 3, 1}, kAttribute},
                  {{4, 4, 4}, {2, 2, 2}, kAttribute}, {{4, 2, 4}, {2, 1, 2}, kCompiled},
                  {{8, 4, 1}, {4, 4, 1}, kAttribute}};
  Bytes all;
  for (const auto& launch : launches) {
    const dim3 g = launch.grid, c = launch.cluster;
    Words model;
    for (uint32_t z = 0; z < g.z; ++z)
      for (uint32_t y = 0; y < g.y; ++y)
        for (uint32_t x = 0; x < g.x; ++x)
          model.insert(model.end(),
                       {x / c.x, y / c.y, z / c.z, g.x / c.x, g.y / c.y, g.z / c.z, x % c.x, y % c.y, z % c.z, c.x, c.y,
                        c.z, x % c.x + c.x * (y % c.y + c.y * (z % c.z)), c.x * c.y * c.z, launch.how != kPlain});
    append(all, device_or_model(on_device, {0}, model, [&](uint32_t*, uint32_t* output) {
             if (c.x * c.y * c.z > 8)
               CHECK(cudaFuncSetAttribute(registers_any, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
             if (launch.how == kPlain) registers_any<<<g, 1>>>(output);
             if (launch.how == kCompiled) registers_fixed<<<g, 1>>>(output);
             if (launch.how == kAttribute) CHECK(launch_clusters(registers_any, g, c, 1, 0, output));
           }));
  }
  return all;
}

// ---- mapa: 6 words for each block and target rank ----

__global__ void map_addresses(uint32_t* output) {
  __shared__ uint32_t cell;
  const uint32_t target = threadIdx.x, own = shared_address(&cell), mapped = in_block(own, target);
  uint64_t generic;
  asm("mapa.u64 %0, %1, %2;" : "=l"(generic) : "l"(&cell), "r"(target));
  output += 6 * (4 * blockIdx.x + target);
  asm("getctarank.shared::cluster.u32 %0, %1;" : "=r"(output[0]) : "r"(mapped));
  asm("getctarank.u64 %0, %1;" : "=r"(output[1]) : "l"(generic));
  asm("{\n.reg .pred p;\nisspacep.shared::cluster p, %1;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(output[2]) : "l"(generic));
  asm("{\n.reg .pred p;\nisspacep.shared::cta p, %1;\nselp.u32 %0, 1, 0, p;\n}" : "=r"(output[3]) : "l"(generic));
  asm("getctarank.shared::cluster.u32 %0, %1;" : "=r"(output[4]) : "r"(own));
  output[5] = in_block(mapped, cluster_rank()) == own;
}

// The numbers themselves, which PTX leaves open: 4 words for each block and target rank.
__global__ void raw_addresses(uint32_t* output) {
  extern __shared__ uint32_t first[];
  uint64_t generic;
  asm("mapa.u64 %0, %1, %2;" : "=l"(generic) : "l"(first), "r"(threadIdx.x));
  output += 4 * (4 * blockIdx.x + threadIdx.x);
  output[0] = shared_address(first);
  output[1] = in_block(shared_address(first), threadIdx.x);
  output[2] = generic - reinterpret_cast<uint64_t>(first);
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(output[3]));
}

Bytes mapa(Random&, bool on_device) {
  Words model;
  for (uint32_t block = 0; block < 8; ++block)
    for (uint32_t target = 0; target < 4; ++target)
      model.insert(model.end(), {target, target, 1, target == block % 4, block % 4, 1});
  return device_or_model(on_device, {0}, model, [](uint32_t*, uint32_t* output) {
    CHECK(launch_clusters(map_addresses, 8, 4, 4, 0, output));
  });
}

Bytes mapa_raw(Random&, bool on_device) {
  Words model;
  for (uint32_t block = 0; block < 8; ++block)
    for (uint32_t target = 0; target < 4; ++target)
      model.insert(model.end(), {block % 4 << 24 | 1024, target << 24 | 1024, (target - block % 4) << 24, 48});
  return device_or_model(on_device, {0}, model, [](uint32_t*, uint32_t* output) {
    CHECK(launch_clusters(raw_addresses, 8, 4, 4, 48, output));
  });
}

// ---- Distributed loads and stores: 4 words for each of 64 threads in two clusters of 4 ----

__global__ void exchange(const uint32_t* input, uint32_t* output) {
  __shared__ uint4 outbox[64], inbox[64];
  const int t = threadIdx.x, index = blockIdx.x * 64 + t, rank = cluster_rank();
  outbox[t] = reinterpret_cast<const uint4*>(input)[index];
  cluster_sync();
  uint4 v;  // each lane reads from a different block, and writes to the next block in pieces of every width
  asm volatile("ld.shared::cluster.v4.u32 {%0,%1,%2,%3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "r"(in_block(shared_address(&outbox[63 - t]), (rank + t) % 4))
               : "memory");
  asm volatile(
      "st.shared::cluster.v2.u32 [%0], {%1,%2};\nst.shared::cluster.u32 [%0 + 8], %3;\n"
      "st.shared::cluster.u16 [%0 + 12], %4;\nst.shared::cluster.u8 [%0 + 14], %4;" ::"r"(
          in_block(shared_address(&inbox[t]), (rank + 1) % 4)),
      "r"(v.x), "r"(v.y), "r"(v.z), "h"(static_cast<uint16_t>(v.w))
      : "memory");
  cg::this_cluster().map_shared_rank(reinterpret_cast<uint8_t*>(&inbox[t]), (rank + 1) % 4)[15] = rank;
  cluster_sync();
  reinterpret_cast<uint4*>(output)[index] = inbox[t];
}

Bytes loads_and_stores(Random& random, bool on_device) {
  const Words input = random.many<uint32_t>(8 * 64 * 4);
  Words model;
  for (uint32_t block = 0; block < 8; ++block) {
    for (uint32_t t = 0; t < 64; ++t) {
      const uint32_t writer = (block + 3) % 4, *v = &input[((block / 4 * 4 + (writer + t) % 4) * 64 + 63 - t) * 4];
      model.insert(model.end(), {v[0], v[1], v[2], (v[3] & 0xffff) | (v[3] & 255) << 16 | writer << 24});
    }
  }
  return device_or_model(on_device, input, model,
                         [](uint32_t* in, uint32_t* out) { CHECK(launch_clusters(exchange, 8, 4, 64, 0, in, out)); });
}

// ---- Distributed atomics: 10 words for each block of two clusters of 4; no result depends on the order ----

__global__ void atomics(const uint32_t* input, uint32_t* output) {
  __shared__ __align__(8) uint32_t cells[10];
  cg::cluster_group cluster = cg::this_cluster();
  if (threadIdx.x < 10) cells[threadIdx.x] = 0;
  cluster.sync();
  const uint32_t value = input[blockIdx.x * 64 + threadIdx.x], target = value >> 8 & 3;
  uint32_t* remote = cluster.map_shared_rank(cells, target);
  uint32_t ticket;
  asm volatile("atom.relaxed.cluster.shared::cluster.add.u32 %0, [%1], 1;"
               : "=r"(ticket)
               : "r"(in_block(shared_address(cells), target))
               : "memory");
  asm volatile(
      "red.relaxed.cluster.shared::cluster.xor.b32 [%0 + 4], %1;" ::"r"(in_block(shared_address(cells), target)),
      "r"(value)
      : "memory");
  atomicAdd(&remote[2], ticket * ticket);
  atomicMax(&remote[3], value);
  atomicMin(reinterpret_cast<int*>(&remote[4]), static_cast<int>(value));
  atomicAdd(reinterpret_cast<float*>(&remote[5]), static_cast<float>(value & 255));
  atomicAdd(reinterpret_cast<unsigned long long*>(&remote[6]), static_cast<unsigned long long>(value));
  if (atomicCAS(&remote[8], 0, 7) == 0) atomicAdd(&remote[9], 1);
  cluster.sync();
  if (threadIdx.x < 10) output[blockIdx.x * 10 + threadIdx.x] = cells[threadIdx.x];
}

Bytes distributed_atomics(Random& random, bool on_device) {
  const Words input = random.many<uint32_t>(8 * 64);
  Words model(8 * 10);
  for (int i = 0; i < 8 * 64; ++i) {
    const uint32_t value = input[i];
    uint32_t* cells = &model[(i / 256 * 4 + (value >> 8 & 3)) * 10];
    const uint32_t ticket = cells[0]++;
    cells[1] ^= value;
    cells[2] += ticket * ticket;
    cells[3] = std::max(cells[3], value);
    cells[4] = std::min<int32_t>(cells[4], value);
    float sum;
    std::memcpy(&sum, &cells[5], 4);
    sum += value & 255;
    std::memcpy(&cells[5], &sum, 4);
    put(cells, 24, 8, get(cells, 24, 8) + value);
    cells[8] = 7, cells[9] = 1;
  }
  return device_or_model(on_device, input, model,
                         [](uint32_t* in, uint32_t* out) { CHECK(launch_clusters(atomics, 8, 4, 64, 0, in, out)); });
}

// ---- barrier.cluster: values go round a cluster of 8 six times. Each block's third warp has left before ----

__global__ void ring(const uint32_t* input, uint32_t* output) {
  __shared__ uint32_t slots[2][64];
  const int t = threadIdx.x;
  if (t >= 64) return;
  uint32_t value = input[blockIdx.x * 64 + t];
  for (int round = 0; round < 6; ++round) {
    slots[round % 2][t] = value;
    if (round % 2)
      asm volatile("barrier.cluster.arrive.aligned;" ::: "memory");
    else
      asm volatile("fence.acq_rel.cluster;\nbarrier.cluster.arrive.relaxed;" ::: "memory");
    value *= 3;
    if (round % 2)
      asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
    else
      asm volatile("barrier.cluster.wait;" ::: "memory");
    value += *cg::this_cluster().map_shared_rank(&slots[round % 2][t ^ 33], (cluster_rank() + round + 1) % 8);
  }
  output[blockIdx.x * 64 + t] = value;
  cluster_sync();
}

Bytes cluster_barrier(Random& random, bool on_device) {
  const Words input = random.many<uint32_t>(8 * 64);
  Words model = input;
  for (int round = 0; round < 6; ++round) {
    const Words before = model;
    for (int i = 0; i < 8 * 64; ++i) model[i] = 3 * before[i] + before[(i / 64 + round + 1) % 8 * 64 + (i % 64 ^ 33)];
  }
  return device_or_model(on_device, input, model,
                         [](uint32_t* in, uint32_t* out) { CHECK(launch_clusters(ring, 8, 8, 96, 0, in, out)); });
}

// ---- st.async, red.async and remote arrivals between two blocks: 4 words for each of 32 threads ----

__global__ void mail(const uint32_t* input, uint32_t* output) {
  __shared__ uint64_t barriers[2];
  __shared__ uint2 inbox[32];
  __shared__ uint32_t total;
  const uint32_t t = threadIdx.x, peer = cluster_rank() ^ 1, full = shared_address(barriers), read = full + 8;
  if (t == 0) total = 0, barrier_init(full, 1), barrier_init(read, 32);
  cluster_sync();
  const uint32_t value = input[blockIdx.x * 32 + t];
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%3, %4}, [%2];\n"
      "red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%1], %3, [%2];" ::"r"(
          in_block(shared_address(&inbox[31 - t]), peer)),
      "r"(in_block(shared_address(&total), peer)), "r"(in_block(full, peer)), "r"(value), "r"(~value)
      : "memory");
  if (t == 0)  // the sender announces its own bytes, on the receiver's barrier
    asm volatile(
        "mbarrier.arrive.expect_tx.release.cluster.shared::cluster.b64 _, [%0], 384;" ::"r"(in_block(full, peer))
        : "memory");
  output += 4 * (blockIdx.x * 32 + t);
  const bool arrived = barrier_wait(full, 0);
  output[0] = inbox[t].x, output[1] = inbox[t].y, output[2] = total;
  arrive_in_block(read, peer);
  output[3] = arrived + 2 * barrier_wait(read, 0);
  cluster_sync();
}

Bytes remote_barriers(Random& random, bool on_device) {
  const Words input = random.many<uint32_t>(64);
  Words model;
  for (const int peer : {1, 0}) {
    uint32_t total = 0;
    for (int t = 0; t < 32; ++t) total += input[peer * 32 + t];
    for (int t = 31; t >= 0; --t) model.insert(model.end(), {input[peer * 32 + t], ~input[peer * 32 + t], total, 3});
  }
  return device_or_model(on_device, input, model,
                         [](uint32_t* in, uint32_t* out) { CHECK(launch_clusters(mail, 2, 2, 32, 0, in, out)); });
}

// ---- mbarrier counts: one thread plays a script. After each step, bit p says whether a test for parity p passes ----

enum Step : uint8_t { kArrive, kArriveTwice, kExpect, kArriveExpecting, kComplete };
constexpr int kSteps = 400, kArrivals = 3;

__global__ void play(const uint32_t* script, uint32_t* output) {
  __shared__ uint64_t storage;
  const uint32_t barrier = shared_address(&storage);
  barrier_init(barrier, kArrivals);
  for (int i = 0; i < kSteps; ++i) {
    const uint32_t step = script[2 * i], bytes = script[2 * i + 1];
#define STEP(WHICH, PTX) \
  if (step == (WHICH)) asm volatile(PTX ::"r"(barrier), "r"(bytes) : "memory")
    STEP(kArrive, "mbarrier.arrive.shared::cta.b64 _, [%0];");
    STEP(kArriveTwice, "mbarrier.arrive.shared::cta.b64 _, [%0], 2;");
    STEP(kExpect, "mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;");
    STEP(kArriveExpecting, "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;");
    STEP(kComplete, "mbarrier.complete_tx.relaxed.cta.shared::cta.b64 [%0], %1;");
    asm volatile(
        "{\n.reg .pred p, q;\nmbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0;\n"
        "mbarrier.test_wait.parity.shared::cta.b64 q, [%1], 1;\nselp.u32 %0, 1, 0, p;\n@q add.u32 %0, %0, 2;\n}"
        : "=r"(output[i])
        : "r"(barrier)
        : "memory");
  }
}

Bytes mbarrier_script(Random& random, bool on_device) {
  Words script, model;
  int pending = kArrivals, owed = 0, phase = 0;  // owed goes below zero when bytes complete before they are expected
  while (model.size() < kSteps) {
    const auto step = static_cast<Step>(random.between(kArrive, kComplete));
    const int arrivals = step == kArriveTwice ? 2 : step == kArrive || step == kArriveExpecting;
    int bytes = 16 * random.between(1, 64);
    const bool settles = step == kComplete ? owed > 0 : owed < 0;
    if (settles && !random.one_in(4)) bytes = std::abs(owed);
    const int then = owed + (step == kComplete ? -bytes : step == kExpect || step == kArriveExpecting ? bytes : 0);
    if (arrivals > pending || (arrivals == pending && then < 0)) continue;
    pending -= arrivals, owed = then;
    if (pending == 0 && owed == 0) pending = kArrivals, ++phase;
    script.insert(script.end(), {step, static_cast<uint32_t>(bytes)});
    model.push_back(phase % 2 ? 1 : 2);
  }
  return device_or_model(on_device, script, model, [](uint32_t* in, uint32_t* out) { play<<<1, 1>>>(in, out); });
}

// ---- mbarrier phases: 9 rounds of two bulk copies through two buffers. 2 words for each of 64 threads ----

__global__ void stream(const uint32_t* input, uint32_t* output) {
  __shared__ __align__(16) uint32_t buffers[2][64];
  __shared__ uint64_t barriers[2];
  const int t = threadIdx.x;
  const auto request = [&](int round) {  // threads 0 and 32 each fetch half a buffer
    if (t % 32 != 0 || round >= 9) return;
    const uint32_t barrier = shared_address(&barriers[round % 2]);
    arrive_expecting(barrier, 128);
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 128, [%2];" ::"r"(
                     shared_address(&buffers[round % 2][t])),
                 "l"(input + 64 * round + t), "r"(barrier)
                 : "memory");
  };
  if (t < 2) barrier_init(shared_address(&barriers[t]), 2);
  __syncthreads();
  request(0), request(1);
  uint32_t value = 0, completed = 0;
  for (int round = 0; round < 9; ++round) {
    completed += barrier_wait(shared_address(&barriers[round % 2]), round / 2 % 2);
    value = 5 * value + buffers[round % 2][(t + 7 * round) % 64];
    fence_async();
    __syncthreads();
    request(round + 2);
  }
  output[2 * t] = value, output[2 * t + 1] = completed;
}

Bytes mbarrier_phases(Random& random, bool on_device) {
  const Words input = random.many<uint32_t>(9 * 64);
  Words model;
  for (int t = 0; t < 64; ++t) {
    uint32_t value = 0;
    for (int round = 0; round < 9; ++round) value = 5 * value + input[64 * round + (t + 7 * round) % 64];
    model.insert(model.end(), {value, 9});
  }
  return device_or_model(on_device, input, model, [](uint32_t* in, uint32_t* out) { stream<<<1, 64>>>(in, out); });
}

// ---- elect.sync: one warp for each mask. A member writes 0x200 + 0x100 if elected + the leader's lane ----

__global__ void vote(const uint32_t* masks, uint32_t* output) {
  const uint32_t mask = masks[threadIdx.x / 32];
  if (!(mask >> threadIdx.x % 32 & 1)) return;
  uint32_t leader, elected;
  asm volatile("{\n.reg .pred p;\nelect.sync %0|p, %2;\nselp.u32 %1, 1, 0, p;\n}"
               : "=r"(leader), "=r"(elected)
               : "r"(mask));
  output[threadIdx.x] = 0x200 + 0x100 * elected + leader;
}

Bytes elect(Random& random, bool on_device) {
  Words masks{0xffffffff, 0xfffffffe, 0xffff0000, 0x80000000, 0x00000ff0, 0xaaaaaaaa}, model;
  while (masks.size() < 16) masks.push_back((random.next() | 1) << masks.size());
  for (const uint32_t mask : masks) {
    const int lowest = __builtin_ctz(mask);
    for (int lane = 0; lane < 32; ++lane)
      model.push_back(mask >> lane & 1 ? 0x200 + 0x100 * (lane == lowest) + lowest : 0);
  }
  return device_or_model(on_device, masks, model, [](uint32_t* in, uint32_t* out) { vote<<<1, 512>>>(in, out); });
}

// ---- griddepcontrol: a chain of four kernels, each of which lets the next one start long before it writes ----

__global__ void stage(const uint32_t* from, uint32_t* to, bool release_early) {
  if (release_early) asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  for (int i = 0; i < 100; ++i) __nanosleep(2000);
  const int index = blockIdx.x * 64 + threadIdx.x;
  to[index] = 7 * from[255 - index] + index;
}

template <class... Parameters, class... Arguments>
void launch_dependent(void (*kernel)(Parameters...), int blocks, cudaStream_t queue, bool may_start_early,
                      Arguments... arguments) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attribute.val.programmaticStreamSerializationAllowed = may_start_early;
  const cudaLaunchConfig_t config{dim3(blocks), dim3(64), 0, queue, &attribute, 1};
  CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

cudaStream_t new_stream() {
  cudaStream_t queue;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaStreamCreate(&queue));
  return queue;
}

Bytes dependent_launch(Random& random, bool on_device) {
  const Words input = random.many<uint32_t>(256);
  Words model;
  for (int i = 0; i < 4 * 256; ++i)
    model.push_back(7 * (i < 256 ? input[255 - i] : model[i / 256 * 256 - 1 - i % 256]) + i % 256);
  return device_or_model(on_device, input, model, [](uint32_t* in, uint32_t* out) {
    cudaStream_t queue = new_stream();
    for (int i = 0; i < 4; ++i)  // the first is an ordinary launch, and the third never signals
      launch_dependent(stage, 4, queue, i > 0, i ? out + 256 * (i - 1) : in, out + 256 * i, i != 2);
  });
}

// Whether the second kernel really starts while the first runs: with the attribute and the signal, without the
// attribute, and without the signal. CUDA promises no overlap, so a simulator may answer 0 three times.
__global__ void meet(uint32_t* started, uint32_t* seen, bool first, bool signal) {
  if (signal) asm volatile("griddepcontrol.launch_dependents;");
  if (threadIdx.x == 0 && !first) atomicExch(started, 1);
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (threadIdx.x != 0 || !first) return;
  for (int i = 0; i < 10000 && atomicAdd(started, 0) == 0; ++i) __nanosleep(5000);
  *seen = atomicAdd(started, 0);
}

Bytes dependent_overlap(Random&, bool on_device) {
  return device_or_model(on_device, {0, 0, 0}, {1, 0, 0}, [](uint32_t* started, uint32_t* seen) {
    cudaStream_t queue = new_stream();
    for (int i = 0; i < 3; ++i) {
      launch_dependent(meet, 1, queue, false, started + i, seen + i, true, i != 2);
      launch_dependent(meet, 1, queue, i != 1, started + i, seen + i, false, false);
    }
  });
}

int main(int argc, char** argv) {
  return run_cases(argc, argv,
                   {
                       {"special_registers", special_registers},
                       {"mapa", mapa},
                       {"mapa_raw", mapa_raw},
                       {"loads_and_stores", loads_and_stores},
                       {"atomics", distributed_atomics},
                       {"barrier", cluster_barrier},
                       {"remote_barriers", remote_barriers},
                       {"mbarrier_script", mbarrier_script},
                       {"mbarrier_phases", mbarrier_phases},
                       {"elect", elect},
                       {"dependent_launch", dependent_launch},
                       {"dependent_overlap", dependent_overlap},
                   });
}
