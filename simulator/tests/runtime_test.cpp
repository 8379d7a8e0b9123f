// What the runtime refuses, in and outside a stream capture.
#include <thread>

#include "simulator/tests/fixture.hpp"

namespace quantcheck::sim {
namespace {

class Runtime : public Simulator {
 protected:
  Runtime() {
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    cudaEventCreate(&event);
  }

  // What the call returns, and then the end of the capture.
  template <class Call>
  std::pair<cudaError_t, cudaError_t> in_capture(cudaStreamCaptureMode mode, Call call) const {
    cudaGraph_t graph = nullptr;
    cudaStreamBeginCapture(stream, mode);
    const cudaError_t result = call();
    return {result, cudaStreamEndCapture(stream, &graph)};
  }

  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
};

TEST_F(Runtime, EventsDoNotCrossTheEdgeOfACapture) {
  constexpr cudaStreamCaptureMode kGlobal = cudaStreamCaptureModeGlobal;
  const auto wait = [&] { return cudaStreamWaitEvent(stream, event); };
  cudaEventRecord(event, stream);
  EXPECT_EQ(in_capture(kGlobal, wait), std::pair(cudaErrorStreamCaptureIsolation, cudaErrorStreamCaptureInvalidated));
  const auto after_recording = [&](auto call) {
    return in_capture(kGlobal, [&] {
      cudaEventRecord(event, stream);
      return call();
    });
  };
  EXPECT_EQ(after_recording(wait), std::pair(cudaSuccess, cudaSuccess));
  EXPECT_EQ(after_recording([&] { return cudaEventQuery(event); }).first, cudaErrorCapturedEvent);
}

TEST_F(Runtime, AThreadLocalCaptureLeavesOtherThreadsAlone) {
  const auto allocate_on_another_thread = [] {
    cudaError_t result = cudaSuccess;
    void* memory = nullptr;
    std::thread([&] { result = cudaMalloc(&memory, 4); }).join();
    return result;
  };
  EXPECT_EQ(in_capture(cudaStreamCaptureModeThreadLocal, allocate_on_another_thread).first, cudaSuccess);
  EXPECT_EQ(in_capture(cudaStreamCaptureModeGlobal, allocate_on_another_thread).first,
            cudaErrorStreamCaptureUnsupported);
}

TEST_F(Runtime, InvalidArgumentsAreRefused) {
  const DeviceArray<int> one(16, 0);
  const DeviceArray<int> other(16, 0);
  float milliseconds = 0;
  EXPECT_EQ(cudaEventElapsedTime(&milliseconds, event, event), cudaErrorInvalidResourceHandle);
  EXPECT_EQ(cudaMemcpy(one.data(), other.data(), 4, cudaMemcpyHostToDevice), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemset2D(one.data(), 4, 0, 16, 2), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFreeHost(one.data()), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpy(one.data(), other.data(), 4, cudaMemcpyDeviceToDevice), cudaSuccess);
}

}  // namespace
}  // namespace quantcheck::sim
