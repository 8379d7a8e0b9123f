// Every planted fault of the pipeline is named on every seed, and its correct variants raise nothing.
#include <cuda_fp16.h>

#include <random>
#include <regex>

#include "faults/hopper/pipeline.cuh"
#include "faults/tests/hopper_fixture.cuh"

namespace hopper {
namespace {

class Pipelines : public Hopper, public testing::WithParamInterface<std::size_t> {
 protected:
  // The ring is filled three times, and no side is a multiple of its tile.
  static constexpr int64_t kRows = 70;
  static constexpr int64_t kDepth = 520;
  static constexpr int64_t kColumns = 72;

  static std::vector<half> small_integers(int64_t count, unsigned seed) {
    std::mt19937 random(seed);
    std::vector<half> values(count);
    for (half& value : values) value = static_cast<int>(random() % 3) - 1;
    return values;
  }

  [[nodiscard]] std::vector<float> simulated_product() const {
    const DeviceArray<half> y(kRows * kColumns);
    launch_product<sizeof(half)>({DeviceArray(x).data(), DeviceArray(weight).data(), kRows, kDepth, kColumns}, y.data(),
                                 variant.variant);
    const std::vector<half> results = y.read();
    return {results.begin(), results.end()};
  }

  [[nodiscard]] std::vector<float> exact_product() const {
    const std::vector<float> left(x.begin(), x.end());
    const std::vector<float> right(weight.begin(), weight.end());
    std::vector<float> y(kRows * kColumns);
    for (int64_t i = 0; i < std::ssize(y); ++i)
      y[i] = std::inner_product(&left[i / kColumns * kDepth], &left[i / kColumns * kDepth] + kDepth,
                                &right[i % kColumns * kDepth], 0.0F);
    return y;
  }

  NamedVariant variant = kVariants[GetParam()];
  std::vector<half> x = small_integers(kRows * kDepth, 1);
  std::vector<half> weight = small_integers(kColumns * kDepth, 2);
};

TEST_P(Pipelines, GetTheSameVerdictOnEverySeed) {
  const bool is_correct = *variant.caught_as == '\0';
  const std::vector<float> expected = is_correct ? exact_product() : std::vector<float>();
  const std::regex fault(std::string("(^| )(") + variant.caught_as + ")( |$)");
  for (std::uint64_t seed = 0; seed < kSeeds; ++seed) {
    qc_sim_set_seed(seed);
    const std::vector<float> y = simulated_product();
    if (is_correct) {
      EXPECT_EQ(take_findings(), "") << seed;
      EXPECT_TRUE(y == expected) << seed;
    } else {
      const std::string kinds = take_kinds();
      EXPECT_TRUE(std::regex_search(kinds, fault)) << "seed " << seed << " gives: " << kinds;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Hopper, Pipelines, testing::Range<std::size_t>(0, kVariants.size()),
                         [](const auto& info) { return kVariants[info.param].name; });

}  // namespace
}  // namespace hopper
