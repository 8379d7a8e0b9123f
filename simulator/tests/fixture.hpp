// These tests link the stand-in libraries directly, and so run on the simulator whatever the machine has.
#pragma once

#include <cuda_runtime_api.h>
#include <gmock/gmock.h>
#include <quantcheck/sim.h>

#include <string>
#include <vector>

namespace quantcheck::sim {

template <class T>
class DeviceArray {
 public:
  // Uninitialised.
  explicit DeviceArray(std::size_t size) : size_(size) {
    cudaMalloc(reinterpret_cast<void**>(&data_), size * sizeof(T));
  }
  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) {
    cudaMemcpy(static_cast<void*>(data_), static_cast<const void*>(values.data()), size_ * sizeof(T),
               cudaMemcpyHostToDevice);
    cudaStreamSynchronize(nullptr);  // A copy from pageable memory may still be under way.
  }
  DeviceArray(std::size_t size, const T& value) : DeviceArray(std::vector<T>(size, value)) {}

  [[nodiscard]] T* data() const { return data_; }
  std::vector<T> read() const {
    std::vector<T> values(size_);
    cudaMemcpy(values.data(), data_, size_ * sizeof(T), cudaMemcpyDeviceToHost);
    return values;
  }

 private:
  T* data_ = nullptr;
  std::size_t size_;
};

// A test must take every finding that it causes.
class Simulator : public testing::Test {
 protected:
  void SetUp() override {
    const char* seed = std::getenv(QC_SIM_SEED_VARIABLE);
    qc_sim_set_seed(seed == nullptr ? 1 : std::stoull(seed));
    qc_sim_set_card("small", 0);
    qc_sim_set_instruction_budget(std::uint64_t{1} << 30);
  }
  void TearDown() override { EXPECT_EQ(take_findings(), ""); }

  // As lines of "kind: message". Also frees all memory and clears the device's error.
  static std::string take_findings() {
    std::string text;
    for (std::size_t i = 0; i < qc_sim_finding_count(); ++i)
      text += std::string(qc_sim_get_finding(i)->kind) + ": " + qc_sim_get_finding(i)->message + "\n";
    qc_sim_clear_findings();
    cudaDeviceReset();
    return text;
  }
};

using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

}  // namespace quantcheck::sim
