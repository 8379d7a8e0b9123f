#include "quant/convert/optimizer.hpp"

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include "io/files.hpp"
#include "quant/convert/candidates.hpp"
#include "reference/random.hpp"

namespace quantcheck::quant {
namespace {

// The least cost of each total of bits.
double exact_minimum(const Options& options, Index budget, double exponent) {
  std::vector<double> costs(budget + 1, 0);
  for (const std::vector<Option>& unit : options) {
    std::vector<double> next(budget + 1, HUGE_VAL);
    for (const auto& [bits, error] : unit) {
      const double cost = std::pow(error, exponent);
      for (Index total = bits; total <= budget; ++total)
        next[total] = std::min(next[total], costs[total - bits] + cost);
    }
    costs = next;
  }
  return costs.back();
}

TEST(Optimizer, FindsTheExactMinimumWithinTheBudget) {
  Random random(1);
  for (int trial = 0; trial < 400; ++trial) {
    Options options(1 + random.below(30));
    for (std::vector<Option>& unit : options) {
      for (int count = 1 + random.below(8); count > 0; --count) {
        const Index bits = 1 + random.below(40);
        // With ties and zeros in every third trial.
        unit.push_back(
            {bits, trial % 3 == 0 ? random.below(3) / 4.0 : (1 + random.uniform()) / static_cast<double>(2 * bits)});
      }
    }
    const Index budget = least_bits(options) + random.below(20 * std::ssize(options));
    const double exponent = 1.5 + 2 * random.uniform();
    const Picks picks = minimise(options, budget, exponent).picks;
    Index bits = 0;
    double cost = 0;
    for (std::size_t i = 0; i < options.size(); ++i) {
      bits += options[i][picks[i]].bits;
      cost += std::pow(options[i][picks[i]].error, exponent);
    }
    ASSERT_LE(bits, budget) << trial;
    ASSERT_LE(cost, exact_minimum(options, budget, exponent) * (1 + 1e-12)) << trial;
  }
}

// With costs that fall in proportion to the bits, this is the subset-sum problem.
TEST(Optimizer, SaysSoWhenItGivesUp) {
  Random random(1);
  Options options(100);
  for (std::vector<Option>& unit : options) {
    for (int i = 0; i < 16; ++i) {
      const Index bits = 2 * Index{random.below(1 << 29)};
      unit.push_back({bits, 1 - std::ldexp(static_cast<double>(bits), -30)});
    }
  }
  const Index budget = (Index{50} << 30) + 1;
  const Allocation allocation = minimise(options, budget, 1);
  EXPECT_FALSE(allocation.is_exact);
  Index bits = 0;
  for (std::size_t i = 0; i < options.size(); ++i) bits += options[i][allocation.picks[i]].bits;
  EXPECT_THAT(bits, testing::AllOf(testing::Le(budget), testing::Gt(budget - (Index{1} << 26))));
}

// 0.5 + 0.01 is the least sum up to an exponent of about 2.4, and 0.375 + 0.375 beyond.
TEST(Optimizer, TakesTheExponentWithTheLeastLargestError) {
  const Allocation allocation = allocate_bits({{{1, 0.5}, {2, 0.375}}, {{1, 0.375}, {2, 0.01}}}, 3);
  EXPECT_THAT(allocation.picks, testing::ElementsAre(1, 0));
  EXPECT_NEAR(allocation.exponent, 2.41, 0.03);
}

TEST(Candidates, AreUpstreams) {
  const nlohmann::ordered_json upstream = read_json(QUANTCHECK_SOURCE_DIR "/golden/upstream/exl2/layouts.json");
  const auto setting = [&](std::size_t index) {
    const auto& entry = upstream.at("settings").at(index);
    return exl2::Setting{entry.at("bits"), entry.at("bits_prop"), entry.at("group_size")};
  };
  const ModelLayout layout = lay_out_model({.blocks = {{}}}, Naming::kTransformers);
  for (const auto& [index, key] : std::map<int, std::string>{{0, "attention_options"}, {1, "mlp_options"}}) {
    std::vector<Candidate> wanted;
    for (const auto& row : upstream.at(key))
      std::ranges::transform(row, std::back_inserter(wanted.emplace_back()), setting);
    EXPECT_TRUE(candidates_for(layout.modules[index]) == wanted) << key;
  }
  for (const auto& [bits, index] : upstream.at("head_options").items())
    EXPECT_TRUE(head_setting(std::stoi(bits)) == setting(index)) << bits;
}

}  // namespace
}  // namespace quantcheck::quant
