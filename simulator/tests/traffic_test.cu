// The counts that benchmarks report, on accesses whose cost the programming guide states.
#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

constexpr int kWords = 4096;

template <class T>
__global__ void read_with_stride(const T* from, int stride, T* to) {
  to[threadIdx.x] = from[threadIdx.x * stride];
}

template <class T>
__global__ void store_with_stride(int stride, T value, T* to) {
  __shared__ T staged[1024];
  staged[threadIdx.x * stride] = value;
  __syncthreads();
  *to = staged[0];
}

class Traffic : public Simulator {
 protected:
  void SetUp() override { qc_sim_count_traffic(1); }

  template <class T>
  static std::pair<int, int> bytes_and_sectors(int stride, int first = 0) {
    const DeviceArray<T> from(kWords, T());
    read_with_stride<<<1, 32>>>(from.data() + first, stride, DeviceArray<T>(32).data());
    qc_sim_reads reads{.struct_size = sizeof(reads)};
    EXPECT_EQ(qc_sim_get_reads(from.data(), &reads), 0);
    return {reads.bytes, reads.sectors};
  }

  template <class T>
  static std::uint64_t conflicts(int stride) {
    qc_sim_counts before{.struct_size = sizeof(before)};
    qc_sim_counts after = before;
    qc_sim_get_counts(&before);
    store_with_stride<<<1, 32>>>(stride, T(), DeviceArray<T>(1).data());
    qc_sim_get_counts(&after);
    return after.bank_conflicts - before.bank_conflicts;
  }
};

TEST_F(Traffic, GlobalReadsCountTheirBytesAndSectors) {
  EXPECT_EQ(bytes_and_sectors<int>(1), std::pair(128, 4));
  EXPECT_EQ(bytes_and_sectors<int>(1, 1), std::pair(128, 5));
  EXPECT_EQ(bytes_and_sectors<int>(2), std::pair(128, 8));
  EXPECT_EQ(bytes_and_sectors<int>(0), std::pair(4, 1));
  EXPECT_EQ(bytes_and_sectors<char>(32), std::pair(32, 32));
  EXPECT_EQ(bytes_and_sectors<uint4>(1), std::pair(512, 16));
  qc_sim_count_traffic(0);
  EXPECT_EQ(bytes_and_sectors<int>(1), std::pair(0, 0));
}

TEST_F(Traffic, BankConflictsAreTheExtraPasses) {
  EXPECT_EQ(conflicts<int>(1), 0);
  EXPECT_EQ(conflicts<int>(0), 0);
  EXPECT_EQ(conflicts<int>(3), 0);
  EXPECT_EQ(conflicts<int>(2), 1);
  EXPECT_EQ(conflicts<int>(32), 31);
  EXPECT_EQ(conflicts<short>(1), 0);
  EXPECT_EQ(conflicts<double>(1), 0);
  EXPECT_EQ(conflicts<double>(2), 2);
  EXPECT_EQ(conflicts<uint4>(1), 0);
  EXPECT_EQ(conflicts<uint4>(8), 28);
}

TEST_F(Simulator, WorkOnASideStreamIsAwaitedOnlyThroughAnEvent) {
  const DeviceArray<int> words(kWords, 0);
  cudaStream_t own = nullptr;
  cudaStream_t side = nullptr;
  cudaEvent_t done = nullptr;
  cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking);
  cudaStreamCreate(&side);
  cudaEventCreate(&done);
  cudaDeviceSynchronize();
  read_with_stride<<<1, 32, 0, side>>>(words.data(), 1, words.data());
  cudaStreamSynchronize(own);
  EXPECT_NE(qc_sim_has_unawaited_work(), 0);
  cudaEventRecord(done, side);
  cudaStreamWaitEvent(own, done);
  cudaStreamSynchronize(own);
  EXPECT_EQ(qc_sim_has_unawaited_work(), 0);

  read_with_stride<<<1, 32, 0, side>>>(words.data(), 1, words.data());
  words.read();
  EXPECT_EQ(qc_sim_has_unawaited_work(), 0) << "the default stream waits for a blocking one";
}

}  // namespace
}  // namespace quantcheck::sim
