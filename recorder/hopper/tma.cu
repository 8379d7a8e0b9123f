// cp.async.bulk, cp.async.bulk.tensor and their reductions.
// A load's output is, for each block, a window of raw shared memory that started as 0xee, then a word that is 1 if the
// mbarrier completed on the expected byte count. A store's output is the whole global buffer, padding included.
#include <algorithm>

#include "numbers.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // cudaGetDriverEntryPoint; errors.cu uses its successor

constexpr int kWindow = 4096, kDump = kWindow + 4;

// One copy: where the box starts in the tensor, innermost coordinate first, and where it lies in the window.
struct Copy {
  int at[5];
  int offset = 0;
};

enum Operation : uint8_t { kStore, kAdd, kMin, kMax, kInc, kDec, kAnd, kOr, kXor };

// ---- Kernels ----

__device__ uint32_t window() { return shared_address(aligned_shared()); }
__device__ uint32_t barrier() { return window() + kWindow; }

// Without `data` the window is filled with 0xee.
__device__ void open_window(const uint8_t* data = nullptr) {
  for (int i = threadIdx.x; i < kWindow; i += blockDim.x) aligned_shared()[i] = data ? data[i] : 0xee;
  if (threadIdx.x == 0) barrier_init(barrier(), 1);
  fence_async();
  __syncthreads();
}

__device__ void wait_and_dump(uint8_t* output) {
  const bool completed = barrier_wait(barrier(), 0);
  output += blockIdx.x * kDump;
  for (int i = threadIdx.x; i < kWindow; i += blockDim.x) output[i] = aligned_shared()[i];
  if (threadIdx.x == 0) *reinterpret_cast<uint32_t*>(output + kWindow) = completed;
}

__device__ void commit_and_wait() {
  asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group 0;" ::: "memory");
}

#define BOX_OPERANDS                                                                                          \
  ::"r"(window() + copy.offset), "l"(map), "r"(barrier()), "r"(copy.at[0]), "r"(copy.at[1]), "r"(copy.at[2]), \
      "r"(copy.at[3]), "r"(copy.at[4]) : "memory"

__device__ void load_box(const CUtensorMap* map, int rank, const Copy& copy) {
#define LOAD(RANK, AT)                                                      \
  if (rank == (RANK))                                                       \
  asm volatile("cp.async.bulk.tensor." #RANK                                \
               "d.shared::cluster.global.tile.mbarrier::complete_tx::bytes" \
               " [%0], [%1, {" AT "}], [%2];" BOX_OPERANDS)
  LOAD(1, "%3");
  LOAD(2, "%3,%4");
  LOAD(3, "%3,%4,%5");
  LOAD(4, "%3,%4,%5,%6");
  LOAD(5, "%3,%4,%5,%6,%7");
}

__device__ void store_box(const CUtensorMap* map, int rank, Operation operation, const Copy& copy) {
#define STORE(RANK, AT)                      \
  if (rank == (RANK) && operation == kStore) \
  asm volatile("cp.async.bulk.tensor." #RANK "d.global.shared::cta.bulk_group [%1, {" AT "}], [%0];" BOX_OPERANDS)
#define REDUCE(OPERATION, NAME)                                          \
  if (operation == (OPERATION))                                          \
  asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta." NAME \
               ".bulk_group [%1, {%3,%4}], [%0];" BOX_OPERANDS)
  STORE(2, "%3,%4");
  STORE(3, "%3,%4,%5");
  REDUCE(kAdd, "add");
  REDUCE(kMin, "min");
  REDUCE(kMax, "max");
  REDUCE(kInc, "inc");
  REDUCE(kDec, "dec");
  REDUCE(kAnd, "and");
  REDUCE(kOr, "or");
  REDUCE(kXor, "xor");
}

__device__ void load_and_dump(const CUtensorMap* map, int rank, int bytes, const Copy* copies, uint8_t* output) {
  open_window();
  if (threadIdx.x == 0) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
    arrive_expecting(barrier(), bytes);
    load_box(map, rank, copies[blockIdx.x]);
  }
  wait_and_dump(output);
}

__global__ void load_tensor(const __grid_constant__ CUtensorMap map, int rank, int bytes, const Copy* copies,
                            uint8_t* output) {
  load_and_dump(&map, rank, bytes, copies, output);
}

__global__ void load_tensor_through(const CUtensorMap* map, int rank, int bytes, const Copy* copies, uint8_t* output) {
  asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
  load_and_dump(map, rank, bytes, copies, output);
}

// One warp points a two-dimensional map at another tensor.
__global__ void retarget(CUtensorMap* map, const void* address, int columns, int rows, uint64_t pitch) {
  __shared__ __align__(128) uint32_t copy[32];
  copy[threadIdx.x] = reinterpret_cast<uint32_t*>(map)[threadIdx.x];
  __syncwarp();
  if (threadIdx.x == 0)
    asm volatile(
        "tensormap.replace.tile.global_address.shared::cta.b1024.b64 [%0], %1;\n"
        "tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 0, %2;\n"
        "tensormap.replace.tile.global_dim.shared::cta.b1024.b32 [%0], 1, %3;\n"
        "tensormap.replace.tile.global_stride.shared::cta.b1024.b64 [%0], 0, %4;" ::"r"(shared_address(copy)),
        "l"(address), "r"(columns), "r"(rows), "l"(pitch)
        : "memory");
  __syncwarp();
  asm volatile(
      "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;" ::"l"(
          map),
      "r"(shared_address(copy))
      : "memory");
}

__global__ void store_tensor(const __grid_constant__ CUtensorMap map, int rank, Operation operation, const Copy* copies,
                             const uint8_t* data) {
  open_window(data + blockIdx.x * kWindow);
  if (threadIdx.x != 0) return;
  store_box(&map, rank, operation, copies[blockIdx.x]);
  commit_and_wait();
}

// In a cluster of four, block r sends quarter r of the window to the blocks in its mask: a box, or from block 3 plain
// bytes.
__host__ __device__ uint16_t multicast_mask(int rank) { return 0x61af >> 4 * rank & 15; }

__global__ void multicast(const __grid_constant__ CUtensorMap map, const uint8_t* data, uint8_t* output) {
  const int rank = cluster_rank();
  open_window();
  if (threadIdx.x == 0) {
    int senders = 0;
    for (int r = 0; r < 4; ++r) senders += multicast_mask(r) >> rank & 1;
    arrive_expecting(barrier(), 1024 * senders);
  }
  cluster_sync();
  if (threadIdx.x == 0 && rank < 3)
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(window() + 1024 * rank),
        "l"(&map), "r"(barrier()), "r"(16 * rank), "r"(9 * rank), "h"(multicast_mask(rank))
        : "memory");
  if (threadIdx.x == 0 && rank == 3)
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 1024, [%2], "
        "%3;" ::"r"(window() + 3072),
        "l"(data), "r"(barrier()), "h"(multicast_mask(rank))
        : "memory");
  wait_and_dump(output);
  cluster_sync();
}

// Three copies on one barrier, which hears of their bytes only after they have been issued.
__global__ void load_bulk(const uint8_t* data, uint8_t* output) {
  open_window();
  if (threadIdx.x == 0) {
    asm volatile(
        "{\n.reg .b64 policy;\ncreatepolicy.fractional.L2::evict_first.b64 policy, 1.0;\n"
        "cp.async.bulk.prefetch.L2.global [%1], 1024;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0 + 16], [%1 + 48], 16, [%2];\n"
        "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0 + 112], [%1 + 1008], 400, [%2];\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0 + 1024], [%1 + 16], 3056, [%2], policy;\n}" ::"r"(window()),
        "l"(data), "r"(barrier())
        : "memory");
    arrive_expecting(barrier(), 16 + 400 + 3056);
  }
  wait_and_dump(output);
}

// Two groups. The first one's source is overwritten and sent again as soon as it has been read.
__global__ void store_bulk(const uint8_t* data, uint8_t* output) {
  open_window(data);
  if (threadIdx.x != 0) return;
  const auto send = [&](int to, int from, int bytes) {
    asm volatile(
        "cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;\ncp.async.bulk.commit_group;" ::"l"(output + to),
        "r"(window() + from), "r"(bytes)
        : "memory");
  };
  send(16, 32, 208);
  send(1024, 1040, 2064);
  asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
  for (int i = 0; i < 208; ++i) aligned_shared()[32 + i] = i;
  fence_async();
  send(512, 32, 208);
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

// Block i reduces window i into the output with entry i of this list. The manual says that add.f32 flushes subnormals.
// clang-format off
#define BULK_REDUCTIONS(X) \
  X("add.f32", kAdd, kF32Ftz) \
  X("add.noftz.f16", kAdd, kF16) \
  X("add.noftz.bf16", kAdd, kBf16) \
  X("min.f16", kMin, kF16) \
  X("max.bf16", kMax, kBf16) \
  X("add.u32", kAdd, kU32) \
  X("add.u64", kAdd, kU64) \
  X("min.s32", kMin, kS32) \
  X("max.u32", kMax, kU32) \
  X("inc.u32", kInc, kU32) \
  X("dec.u32", kDec, kU32) \
  X("xor.b32", kXor, kU32)
// clang-format on

__global__ void reduce_bulk(const uint8_t* data, uint8_t* output) {
  open_window(data + blockIdx.x * kWindow);
  if (threadIdx.x != 0) return;
  int index = 0;
#define X(NAME, OPERATION, FORMAT)                                          \
  if (blockIdx.x == index++)                                                \
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group." NAME \
                 " [%0], [%1], 4096;" ::"l"(output + blockIdx.x * kWindow), \
                 "r"(window())                                              \
                 : "memory");
  BULK_REDUCTIONS(X)
#undef X
  commit_and_wait();
}

// Each of three blocks copies its first quarter over the next block's second, and adds it to that block's third.
__global__ void between_blocks(const uint8_t* data, uint8_t* output) {
  open_window(data + blockIdx.x * kWindow);
  if (threadIdx.x == 0) arrive_expecting(barrier(), 2048);
  cluster_sync();
  const int next = (cluster_rank() + 1) % 3;
  if (threadIdx.x == 0)
    asm volatile(
        "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0 + 1024], [%1], 1024, [%2];\n"
        "cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.add.u32"
        " [%0 + 2048], [%1], 1024, [%2];" ::"r"(in_block(window(), next)),
        "r"(window()), "r"(in_block(barrier(), next))
        : "memory");
  wait_and_dump(output);
  cluster_sync();
}

// ---- Tensors and the host model ----

constexpr int kShared = kWindow + 1024 + 8;
const Format kU16{"u16", 2}, kU32{"u32", 4}, kU64{"u64", 8}, kF64{"f64", 8}, kF32Ftz{"f32_ftz", 4, 8, 23},
    kTf32Ftz{"tf32_ftz", 4, 8, 10, 13};

struct Tensor {
  Format format;
  std::vector<cuuint64_t> size;  // innermost first
  std::vector<cuuint32_t> box;
  int swizzle = 0;
  bool nan_fill = false;
  std::vector<cuuint32_t> step = {1, 1, 1, 1, 1};

  int rank() const { return size.size(); }
  // cuda.h says that the innermost step is ignored.
  int step_of(int dimension) const { return dimension == 0 ? 1 : step[dimension]; }
  int count(int dimension) const { return (box[dimension] + step_of(dimension) - 1) / step_of(dimension); }
  int box_elements() const {
    int elements = 1;
    for (int i = 0; i < rank(); ++i) elements *= count(i);
    return elements;
  }
  // Rows are padded by at least 16 bytes. pitch(rank()) is the size of the whole.
  cuuint64_t pitch(int dimension) const {
    if (dimension == 0) return format.bytes;
    return dimension == 1 ? (size[0] * format.bytes + 31) / 16 * 16 : pitch(dimension - 1) * size[dimension - 1];
  }
};

CUtensorMap encode(const Tensor& t, void* address) {
  // In the order of CUtensorMapDataType.
  const std::vector<std::string> types{"u8",  "u16", "u32",  "s32",     "u64",  "s64",     "f16",
                                       "f32", "f64", "bf16", "f32_ftz", "tf32", "tf32_ftz"};
  const auto type = CUtensorMapDataType(std::ranges::find(types, t.format.name) - types.begin());
  const auto swizzle = CUtensorMapSwizzle(t.swizzle == 128 ? 3 : t.swizzle / 32);
  cuuint64_t pitches[4] = {};
  for (int i = 1; i < t.rank(); ++i) pitches[i - 1] = t.pitch(i);
  void* function;
  CHECK(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault));
  CUtensorMap map;
  CHECK(reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function)(
      &map, type, t.rank(), address, t.size.data(), pitches, t.box.data(), t.step.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, CUtensorMapFloatOOBfill(t.nan_fill)));
  return map;
}

// Calls visit(offset in the window, offset in the tensor, whether that is in bounds) for each element of a box.
template <class Visit>
void for_each_element(const Tensor& t, const Copy& copy, Visit visit) {
  const int line = t.swizzle ? t.swizzle : t.count(0) * t.format.bytes;
  for (int element = 0; element < t.box_elements(); ++element) {
    int64_t global = 0;
    bool inside = true;
    for (int i = 0, rest = element; i < t.rank(); rest /= t.count(i++)) {
      const int64_t coordinate = copy.at[i] + rest % t.count(i) * t.step_of(i);
      inside &= coordinate >= 0 && coordinate < static_cast<int64_t>(t.size[i]);
      global += coordinate * t.pitch(i);
    }
    const int shared = copy.offset + element / t.count(0) * line + element % t.count(0) * t.format.bytes;
    visit(swizzled(shared, t.swizzle), global, inside);
  }
}

// Loads change only the TF32 types.
uint64_t loaded(const Format& f, uint64_t bits) {
  if (f.ignored_bits == 0) return bits;
  return bits_of(f, value_of(kF32, bits));
}

void model_load(const Tensor& t, const Bytes& data, const Copy& copy, uint8_t* window) {
  const int size = t.format.bytes;
  for_each_element(t, copy, [&](int shared, int64_t global, bool inside) {
    const uint64_t fill = t.nan_fill ? 0x7ff77ff77ff77ff7 : 0;
    put(window, shared, size, inside ? loaded(t.format, get(data.data(), global, size)) : fill);
  });
}

uint64_t reduced(Operation operation, const Format& f, uint64_t old, uint64_t value) {
  if (operation == kStore) return value;
  if (f.is_float()) {
    const auto flush = [&](uint32_t bits) {
      return f.name == "f32_ftz" && !(bits & f.infinity()) ? bits & f.sign() : bits;
    };
    const double x = value_of(f, flush(old)), y = value_of(f, flush(value));
    if (operation == kAdd) return flush(bits_of(f, x + y));
    if (x == y) return operation == kMin ? old | value : old & value;  // -0 is below +0
    return bits_of(f, operation == kMin ? std::fmin(x, y) : std::fmax(x, y));
  }
  const bool less = f.name == "s32" ? static_cast<int32_t>(old) < static_cast<int32_t>(value) : old < value;
  switch (operation) {
    case kAdd:
      return old + value;
    case kMin:
      return less ? old : value;
    case kMax:
      return less ? value : old;
    case kInc:
      return old >= value ? 0 : old + 1;
    case kDec:
      return old == 0 || old > value ? value : old - 1;
    case kAnd:
      return old & value;
    case kOr:
      return old | value;
    default:
      return old ^ value;
  }
}

// Floats are ordinary, subnormal, zero or special; those for TF32 are often ties. Half of the integers are below 4.
Bytes elements(Random& random, const Format& f, size_t bytes) {
  Bytes data = random.many<uint8_t>(bytes);
  for (size_t at = 0; at < bytes; at += f.bytes) {
    const int kind = random.between(0, 15);
    if (!f.is_float()) {
      if (f.bytes >= 4 && kind < 8) put(data.data(), at, f.bytes, kind % 4);
      continue;
    }
    uint32_t bits = kind == 0   ? random_special(random, f)
                    : kind < 3  ? random_zero(random, f)
                    : kind < 8  ? random_float(random, f, f.min_exponent() - 4, f.min_exponent() + 1)
                    : kind == 8 ? random_float(random, f, f.max_exponent(), f.max_exponent())
                                : random_float(random, f, -3, 3);
    if (f.ignored_bits && kind > 2 && random.one_in(3)) bits = (bits & ~0x1fffu) | 0x1000;
    if (f.ignored_bits && kind == 8 && random.one_in(2)) bits |= 0x7fe000;
    put(data.data(), at, f.bytes, bits);
  }
  return data;
}

Bytes untouched_dumps(int blocks) {
  Bytes dumps(blocks * kDump, 0xee);
  for (int i = 0; i < blocks; ++i) put(dumps.data(), i * kDump + kWindow, 4, 1);
  return dumps;
}

// ---- Cases ----

using Run = std::function<Bytes(Random&, bool)>;
enum MapPlace : uint8_t { kParameter, kGlobal, kRetargeted };

Run load(const Tensor& t, const std::vector<Copy>& copies, MapPlace place = kParameter) {
  return [=](Random& random, bool on_device) {
    const Bytes data = elements(random, t.format, t.pitch(t.rank()));
    const int blocks = copies.size(), bytes = t.box_elements() * t.format.bytes;
    Bytes dumps = untouched_dumps(blocks);
    if (!on_device) {
      for (int i = 0; i < blocks; ++i) model_load(t, data, copies[i], &dumps[i * kDump]);
      return dumps;
    }
    uint8_t *input = upload(data), *output = upload(Bytes(dumps.size()));
    if (place == kParameter) {
      load_tensor<<<blocks, 128, kShared>>>(encode(t, input), t.rank(), bytes, upload(copies), output);
      return download(output, dumps.size());
    }
    Tensor other = t;
    other.size = {256, 64};
    const CUtensorMap first = place == kGlobal ? encode(t, input) : encode(other, upload(Bytes(other.pitch(2))));
    auto* map = reinterpret_cast<CUtensorMap*>(
        upload(Bytes(reinterpret_cast<const uint8_t*>(&first), reinterpret_cast<const uint8_t*>(&first + 1))));
    if (place == kRetargeted) retarget<<<1, 32>>>(map, input, t.size[0], t.size[1], t.pitch(1));
    load_tensor_through<<<blocks, 128, kShared>>>(map, t.rank(), bytes, upload(copies), output);
    return download(output, dumps.size());
  };
}

// The boxes may overlap only where the order does not matter.
Run store(Tensor t, const std::vector<Copy>& copies, Operation operation = kStore) {
  return [=](Random& random, bool on_device) {
    Bytes data = elements(random, t.format, t.pitch(t.rank()));
    const Bytes windows = elements(random, t.format, copies.size() * kWindow);
    if (on_device) {
      uint8_t* output = upload(data);
      store_tensor<<<copies.size(), 128, kShared>>>(encode(t, output), t.rank(), operation, upload(copies),
                                                    upload(windows));
      return download(output, data.size());
    }
    const int size = t.format.bytes;
    Tensor written = t;  // stores are clipped in whole 16-byte chunks, so they can run past the end of a row
    written.size[0] = (t.size[0] * size + 15) / 16 * 16 / size;
    for (size_t i = 0; i < copies.size(); ++i)
      for_each_element(written, copies[i], [&](int shared, int64_t global, bool inside) {
        if (!inside) return;
        const uint64_t old = get(data.data(), global, size), value = get(&windows[i * kWindow], shared, size);
        put(data.data(), global, size, reduced(operation, t.format, old, value));
      });
    return data;
  };
}

Run one_after_another(const std::vector<Run>& parts) {
  return [=](Random& random, bool on_device) {
    Bytes output;
    for (const Run& part : parts) append(output, part(random, on_device));
    return output;
  };
}

Bytes bulk_load(Random& random, bool on_device) {
  const Bytes data = random.many<uint8_t>(kWindow);
  Bytes dump = untouched_dumps(1);
  if (on_device) {
    uint8_t* output = upload(Bytes(kDump));
    load_bulk<<<1, 128, kShared>>>(upload(data), output);
    return download(output, kDump);
  }
  std::memcpy(&dump[16], &data[48], 16);
  std::memcpy(&dump[112], &data[1008], 400);
  std::memcpy(&dump[1024], &data[16], 3056);
  return dump;
}

Bytes bulk_store(Random& random, bool on_device) {
  const Bytes data = random.many<uint8_t>(kWindow);
  Bytes result(kWindow, 0xee);
  if (on_device) {
    uint8_t* output = upload(result);
    store_bulk<<<1, 128, kShared>>>(upload(data), output);
    return download(output, kWindow);
  }
  std::memcpy(&result[16], &data[32], 208);
  std::memcpy(&result[1024], &data[1040], 2064);
  for (int i = 0; i < 208; ++i) result[512 + i] = i;
  return result;
}

Bytes bulk_reduce(Random& random, bool on_device) {
#define X(NAME, OPERATION, FORMAT) {OPERATION, FORMAT},
  const std::vector<std::pair<Operation, Format>> list{BULK_REDUCTIONS(X)};
#undef X
  Bytes result, windows;
  for (const auto& [operation, f] : list) {
    append(result, elements(random, f, kWindow));
    append(windows, elements(random, f, kWindow));
  }
  if (on_device) {
    uint8_t* output = upload(result);
    reduce_bulk<<<list.size(), 128, kShared>>>(upload(windows), output);
    return download(output, result.size());
  }
  for (size_t at = 0; at < result.size();) {
    const auto& [operation, f] = list[at / kWindow];
    const uint64_t old = get(result.data(), at, f.bytes), value = get(windows.data(), at, f.bytes);
    put(result.data(), at, f.bytes, reduced(operation, f, old, value));
    at += f.bytes;
  }
  return result;
}

Bytes bulk_between_blocks(Random& random, bool on_device) {
  const Bytes data = random.many<uint8_t>(3 * kWindow);
  Bytes dumps = untouched_dumps(3);
  if (on_device) {
    uint8_t* output = upload(Bytes(dumps.size()));
    CHECK(launch_clusters(between_blocks, 3, 3, 128, kShared, upload(data), output));
    return download(output, dumps.size());
  }
  for (int rank = 0; rank < 3; ++rank) {
    uint8_t* mine = &dumps[rank * kDump];
    const uint8_t* sent = &data[(rank + 2) % 3 * kWindow];
    std::memcpy(mine, &data[rank * kWindow], kWindow);
    std::memcpy(mine + 1024, sent, 1024);
    for (int i = 0; i < 1024; i += 4) put(mine, 2048 + i, 4, get(mine, 2048 + i, 4) + get(sent, i, 4));
  }
  return dumps;
}

Bytes multicast_load(Random& random, bool on_device) {
  const Tensor t{kU16, {80, 24}, {64, 8}, 128};
  const Bytes data = elements(random, t.format, t.pitch(2));
  Bytes dumps = untouched_dumps(4);
  if (on_device) {
    uint8_t *input = upload(data), *output = upload(Bytes(dumps.size()));
    CHECK(launch_clusters(multicast, 4, 4, 128, kShared, encode(t, input), input, output));
    return download(output, dumps.size());
  }
  for (int to = 0; to < 4; ++to) {
    for (int from = 0; from < 3; ++from)
      if (multicast_mask(from) >> to & 1) model_load(t, data, {{16 * from, 9 * from}, 1024 * from}, &dumps[to * kDump]);
    if (multicast_mask(3) >> to & 1) std::memcpy(&dumps[to * kDump + 3072], data.data(), 1024);
  }
  return dumps;
}

int main(int argc, char** argv) {
  std::vector<Case> cases{{"bulk_load", bulk_load},
                          {"bulk_store", bulk_store},
                          {"bulk_reduce", bulk_reduce},
                          {"bulk_between_blocks", bulk_between_blocks},
                          {"multicast", multicast_load}};
  std::vector<Run> stores, narrow, shifted, nan_fill, converting, extremes, integer_operations;
  for (const int swizzle : {0, 32, 64, 128}) {
    const cuuint32_t line = swizzle ? swizzle : 80;
    const std::string suffix = std::to_string(swizzle);
    cases.push_back({"load_2d_" + suffix, load({kU16, {120, 50}, {line / 2, 24}, swizzle}, {{{0, 0}}, {{24, 13}}})});
    cases.push_back({"load_3d_" + suffix, load({kU8, {200, 9, 7}, {line, 5, 4}, swizzle}, {{{48, 3, 2}}})});
    stores.push_back(store({kU16, {80, 30}, {line / 2, 12}, swizzle}, {{{8, 1}}, {{16, 15}, 1024}}));
    shifted.push_back(load({kU32, {64, 20}, {line / 4, 12}, swizzle}, {{{4, 2}, 128}, {{4, 2}, 640}}));
    if (swizzle) narrow.push_back(load({kU8, {160, 20}, {16, 12}, swizzle}, {{{16, 3}}}));
    if (swizzle > 32) narrow.push_back(load({kU8, {160, 20}, {line - 16, 12}, swizzle}, {{{16, 3}}}));
  }
  for (const Format& f : {kF16, kBf16, kF32, kF64, kTf32})
    nan_fill.push_back(load({f, {7, 5}, {16, 8}, 0, true}, {{{0, -1}}}));
  for (const Format& f : {kF32, kF32Ftz, kTf32, kTf32Ftz})
    converting.push_back(load({f, {32, 32}, {32, 32}}, {{{0, 0}}}));
  for (const Format& f : {kF32, kF32Ftz, kF16, kBf16})
    cases.push_back({"reduce_add_" + f.name, store({f, {40, 30}, {32, 32}, 32 * f.bytes}, {{{16, 2}}}, kAdd)});
  for (const Format& f : {kF16, kBf16, kS32, kU32})
    for (const Operation operation : {kMin, kMax})
      extremes.push_back(store({f, {32, 16}, {32, 16}}, {{{0, 0}}}, operation));
  for (const Operation operation : {kInc, kDec, kAnd, kOr, kXor})
    integer_operations.push_back(store({kU32, {16, 10}, {16, 8}}, {{{0, 1}}}, operation));

  cases.insert(
      cases.end(),
      {
          {"load_1d_4d_5d", one_after_another({load({kU32, {300}, {200}}, {{{20}}, {{200}}}),
                                               load({kU16, {24, 5, 4, 3}, {16, 3, 2, 2}, 32}, {{{8, 1, 2, 1}}}),
                                               load({kU64, {6, 4, 3, 3, 4}, {4, 2, 3, 2, 3}}, {{{2, 1, 1, -1, 2}}})})},
          {"load_shifted_window", one_after_another(shifted)},
          {"load_narrow_box", one_after_another(narrow)},
          {"load_element_steps",
           load({kU16, {40, 20, 9}, {32, 10, 5}, 64, false, {1, 3, 2}}, {{{8, 2, 1}}, {{16, -4, 6}}})},
          {"load_inner_step", load({kU16, {80, 20}, {32, 6}, 0, false, {2, 1}}, {{{8, 2}}})},
          {"load_past_the_end",
           load({kU16, {37, 21}, {64, 16}, 128}, {{{0, 0}}, {{32, 12}}, {{40, 0}}, {{0, 100000}}})},
          {"load_negative",
           load({kU8, {45, 6, 4}, {64, 8, 3}, 64}, {{{-16, 0, 0}}, {{0, -3, -1}}, {{-32, -7, 2}}, {{-64, 0, 0}}})},
          {"load_nan_fill", one_after_another(nan_fill)},
          {"load_converting", one_after_another(converting)},
          {"load_map_in_global", load({kU16, {100, 30}, {64, 16}, 128}, {{{8, 3}}}, kGlobal)},
          {"load_map_replaced", load({kU16, {100, 30}, {64, 16}, 128}, {{{8, 3}}, {{64, 20}}}, kRetargeted)},
          {"store_swizzles", one_after_another(stores)},
          {"store_clipped",
           one_after_another({store({kU16, {40, 21}, {32, 16}, 64}, {{{24, 12}}, {{0, 21}}, {{40, 0}}}),
                              store({kU32, {20, 6, 5}, {16, 4, 3}}, {{{8, 4, 3}}})})},
          {"store_clipped_mid_chunk", one_after_another({store({kU16, {37, 21}, {32, 16}, 64}, {{{24, 12}}}),
                                                         store({kU8, {19, 6}, {32, 4}}, {{{0, 1}}}),
                                                         store({kU32, {9, 6}, {16, 4}}, {{{0, 1}}}, kAdd)})},
          {"store_element_steps", store({kU16, {40, 20}, {32, 10}, 0, false, {1, 3}}, {{{8, 2}}})},
          {"store_converting", one_after_another({store({kTf32, {32, 16}, {32, 16}}, {{{0, 0}}}),
                                                  store({kF32Ftz, {32, 16}, {32, 16}}, {{{0, 0}}})})},
          {"reduce_add_overlapping",
           store({kS32, {40, 20}, {32, 12}, 128}, {{{0, 0}}, {{4, 3}}, {{16, 10}}, {{0, 0}}}, kAdd)},
          {"reduce_min_max", one_after_another(extremes)},
          {"reduce_integers", one_after_another(integer_operations)},
      });
  return run_cases(argc, argv, cases);
}
