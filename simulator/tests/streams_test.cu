// Races between streams and within graphs, and memory that is freed in stream order.
#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

__global__ void add_every_other(int* data, int first, bool atomically) {
  int* own = data + first + 2 * threadIdx.x;
  if (atomically) {
    atomicAdd(own, 1);
  } else {
    ++*own;
  }
}

class Streams : public Simulator {
 protected:
  Streams() {
    for (cudaStream_t* stream : {&main, &side}) cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
    cudaEventCreate(&event);
  }

  static void add(cudaStream_t stream, int* data, int first = 0, bool atomically = false) {
    add_every_other<<<1, 4, 0, stream>>>(data, first, atomically);
  }

  void hand_over(cudaStream_t from, cudaStream_t to) const {
    cudaEventRecord(event, from);
    cudaStreamWaitEvent(to, event);
  }

  template <class Enqueue>
  static std::string findings_of(Enqueue enqueue) {
    enqueue(DeviceArray<int>(8, 0).data());
    cudaDeviceSynchronize();
    return take_findings();
  }

  template <class Enqueue>
  cudaGraphExec_t capture(Enqueue enqueue) const {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    cudaStreamBeginCapture(main, cudaStreamCaptureModeGlobal);
    enqueue();
    if (cudaStreamEndCapture(main, &graph) == cudaSuccess) cudaGraphInstantiate(&executable, graph);
    return executable;
  }

  cudaStream_t main = nullptr;
  cudaStream_t side = nullptr;
  cudaEvent_t event = nullptr;
};

TEST_F(Streams, WorkOnTheSameBytesNeedsAnOrder) {
  const auto with = [&](auto between) {
    return findings_of([&](int* data) {
      add(main, data);
      between();
      add(side, data);
    });
  };
  EXPECT_THAT(with([] {}), AllOf(StartsWith("stream_race: add_every_other"), HasSubstr("streams_test.cu")));
  EXPECT_THAT(with([&] { hand_over(side, main); }), StartsWith("stream_race"));
  EXPECT_THAT(with([&] { cudaStreamSynchronize(side); }), StartsWith("stream_race"));
  EXPECT_EQ(with([&] { hand_over(main, side); }), "");
  EXPECT_EQ(with([&] { cudaStreamSynchronize(main); }), "");
}

TEST_F(Streams, InterleavedAndAtomicWorkNeedsNone) {
  for (const bool atomically : {false, true}) {
    const auto enqueue = [&](int* data) {
      add(main, data, 0, atomically);
      add(side, data, atomically ? 0 : 1, atomically);
    };
    EXPECT_EQ(findings_of(enqueue), "");
  }
}

TEST_F(Streams, APerThreadStreamWaitsForNoOther) {
  cudaStream_t blocking = nullptr;
  cudaStreamCreate(&blocking);
  const auto after_blocking = [&](cudaStream_t stream) {
    return findings_of([&](int* data) {
      add(blocking, data);
      add(stream, data);
    });
  };
  EXPECT_EQ(after_blocking(cudaStreamLegacy), "");
  EXPECT_THAT(after_blocking(cudaStreamPerThread), StartsWith("stream_race"));
}

TEST_F(Streams, ACopyFromPageableMemoryMayStillBeUnderWay) {
  const auto then_on = [&](cudaStream_t stream) {
    return findings_of([&](int* data) {
      const int value = 1;
      cudaMemcpy(data, &value, sizeof(value), cudaMemcpyHostToDevice);
      add(stream, data);
    });
  };
  EXPECT_EQ(then_on(nullptr), "");
  EXPECT_THAT(then_on(side), StartsWith("stream_race"));
}

TEST_F(Streams, TheDefaultStreamWaitsOnlyForBlockingOnes) {
  cudaStream_t blocking = nullptr;
  cudaStreamCreate(&blocking);
  const auto after_fill = [&](cudaStream_t stream) {
    return findings_of([&](int* data) {
      cudaMemset(data, 0, sizeof(int));
      add(stream, data);
    });
  };
  EXPECT_EQ(after_fill(blocking), "");
  EXPECT_THAT(after_fill(main), HasSubstr("races with a write by cudaMemset"));
}

TEST_F(Streams, TheBranchesOfAGraphRaceAndMustJoin) {
  const auto with = [&](int first, bool joins) {
    return findings_of([&](int* data) {
      cudaGraphExec_t graph = capture([&] {
        hand_over(main, side);
        add(main, data);
        add(side, data, first);
        if (joins) hand_over(side, main);
        add(main, data, 1);
      });
      EXPECT_EQ(cudaGetLastError(), joins ? cudaSuccess : cudaErrorStreamCaptureUnjoined);
      for (int i = 0; i < 2 && joins; ++i) cudaGraphLaunch(graph, main);
    });
  };
  EXPECT_EQ(with(1, true), "");
  EXPECT_THAT(with(0, true), StartsWith("stream_race"));
  EXPECT_EQ(with(1, false), "");
}

TEST_F(Streams, AGraphBuiltByHandKeepsItsDependencies) {
  const auto with = [&](std::size_t dependencies) {
    return findings_of([&](int* data) {
      cudaGraph_t graph = nullptr;
      cudaGraphExec_t executable = nullptr;
      cudaGraphNode_t fill = nullptr;
      cudaGraphNode_t sum = nullptr;
      int first = 0;
      bool atomically = false;
      void* arguments[] = {static_cast<void*>(&data), &first, &atomically};
      const cudaMemsetParams zeros{data, 0, 0, sizeof(int), 8, 1};
      const cudaKernelNodeParams kernel{reinterpret_cast<void*>(add_every_other), 1,      4, 0,
                                        static_cast<void**>(arguments),           nullptr};
      cudaGraphCreate(&graph, 0);
      cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &zeros);
      cudaGraphAddKernelNode(&sum, graph, &fill, dependencies, &kernel);
      cudaGraphInstantiate(&executable, graph);
      EXPECT_EQ(cudaGraphLaunch(executable, main), cudaSuccess);
    });
  };
  EXPECT_EQ(with(1), "");
  EXPECT_THAT(with(0), StartsWith("stream_race"));
}

TEST_F(Streams, AGraphMayNotReplayFreedMemoryButMayOwnSome) {
  const auto replays_freed = [&](int* data) {
    cudaGraphExec_t graph = capture([&] { add(main, data); });
    cudaFree(data);
    cudaGraphLaunch(graph, main);
  };
  EXPECT_THAT(findings_of(replays_freed), StartsWith("use_after_free: add_every_other"));

  const DeviceArray<int> out(8);
  cudaGraphExec_t graph = capture([&] {
    int* scratch = nullptr;
    cudaMallocAsync(&scratch, 32, main);
    cudaMemsetAsync(scratch, 0, 32, main);
    add(main, scratch);
    cudaMemcpyAsync(out.data(), scratch, 32, cudaMemcpyDeviceToDevice, main);
    cudaFreeAsync(scratch, main);
  });
  for (int i = 0; i < 2; ++i) cudaGraphLaunch(graph, main);
  cudaStreamSynchronize(main);
  EXPECT_THAT(out.read(), ElementsAre(1, 0, 1, 0, 1, 0, 1, 0));
}

TEST_F(Streams, AnAsynchronousFreeMustFollowEveryUse) {
  const auto with = [&](bool joins) {
    return findings_of([&](int* data) {
      add(side, data);
      if (joins) hand_over(side, main);
      cudaFreeAsync(data, main);
    });
  };
  EXPECT_EQ(with(true), "");
  EXPECT_THAT(with(false), StartsWith("stream_race: cudaFreeAsync"));
}

TEST_F(Streams, ACopyToPinnedMemoryIsNotWaitedFor) {
  const DeviceArray<int> data(1, 5);
  int* pinned = nullptr;
  int pageable = 0;
  cudaMallocHost(&pinned, sizeof(int));
  cudaMemcpyAsync(&pageable, data.data(), sizeof(int), cudaMemcpyDeviceToHost, main);
  EXPECT_EQ(qc_sim_get_unawaited_work(), nullptr);
  cudaMemcpyAsync(pinned, data.data(), sizeof(int), cudaMemcpyDeviceToHost, main);
  EXPECT_STREQ(qc_sim_get_unawaited_work(), "cudaMemcpyAsync");
  EXPECT_EQ(*pinned, 5);
}

}  // namespace
}  // namespace quantcheck::sim
