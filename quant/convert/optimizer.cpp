// A multiple-choice knapsack. Give bits a price p, and call an option's cost + p bits, less the least such sum in its
// unit, its regret. Every solution then costs a constant + its regrets + p times the bits that it leaves unspent. So
// one good solution bounds the regrets of any better one, and a search over partial solutions has few left to try.
#include "quant/convert/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <tuple>

namespace quantcheck::quant {
namespace {

class Knapsack {
 public:
  Knapsack(Options options, Index budget, double exponent) : units_(std::move(options)), budget_(budget) {
    for (std::vector<Option>& unit : units_) {
      for (Option& option : unit) option.error = std::pow(option.error, exponent);
    }
  }

  // Most minima have far less regret than the first good solution, and a search within less is far shorter.
  [[nodiscard]] Allocation solve() {
    if (bits_of(best_at(0)) <= budget_) return {best_at(0)};
    price_ = lowest_affordable_price();
    cheapest_ = best_at(price_);
    const Picks known = improved(cheapest_);
    for (const double share : {1.0 / 64, 1.0 / 16, 1.0 / 4, 1.0 / 2, 1.0}) {
      if (std::optional<Picks> picks = search(share * total_regret(known))) return {*std::move(picks)};
    }
    return {.picks = known, .is_exact = steps_left_ > 0};
  }

 private:
  struct Partial {
    Index bits;
    double cost;
    double regret;
    std::size_t parent;
    std::size_t pick;
  };

  static double priced(const Option& option, double price) {
    return option.error + price * static_cast<double>(option.bits);
  }

  [[nodiscard]] Picks best_at(double price) const {
    Picks picks(units_.size());
    std::ranges::transform(units_, picks.begin(), [&](const std::vector<Option>& unit) {
      return std::ranges::min_element(
                 unit, {}, [&](const Option& option) { return std::pair(priced(option, price), option.bits); }) -
             unit.begin();
    });
    return picks;
  }

  [[nodiscard]] Index bits_of(const Picks& picks) const {
    Index bits = 0;
    for (std::size_t i = 0; i < picks.size(); ++i) bits += units_[i][picks[i]].bits;
    return bits;
  }

  [[nodiscard]] double lowest_affordable_price() const {
    constexpr int kHalvings = 100;
    double low = 0;
    double high = 1;
    while (bits_of(best_at(high)) > budget_) high *= 2;
    for (int i = 0; i < kHalvings; ++i) {
      const double middle = (low + high) / 2;
      if (bits_of(best_at(middle)) > budget_) {
        low = middle;
      } else {
        high = middle;
      }
    }
    return high;
  }

  // Takes the best single change that fits, until there is none.
  [[nodiscard]] Picks improved(Picks picks) const {
    for (;;) {
      const Index spare = budget_ - bits_of(picks);
      std::tuple<double, std::size_t, std::size_t> best{};
      for (std::size_t i = 0; i < picks.size(); ++i) {
        const Option& now = units_[i][picks[i]];
        for (std::size_t j = 0; j < units_[i].size(); ++j) {
          if (units_[i][j].bits - now.bits <= spare) best = std::max(best, {now.error - units_[i][j].error, i, j});
        }
      }
      if (std::get<0>(best) == 0) return picks;
      picks[std::get<1>(best)] = std::get<2>(best);
    }
  }

  // Of partial solutions with as many bits or more, only cheaper ones are worth keeping.
  static void drop_dominated(std::vector<Partial>& partials) {
    std::ranges::stable_sort(partials, {},
                             [](const Partial& partial) { return std::pair(partial.bits, partial.cost); });
    std::size_t kept = 0;
    for (const Partial& partial : partials) {
      if (kept == 0 || partial.cost < partials[kept - 1].cost) partials[kept++] = partial;
    }
    partials.resize(kept);
  }

  [[nodiscard]] double regret(std::size_t i, std::size_t j) const {
    return priced(units_[i][j], price_) - priced(units_[i][cheapest_[i]], price_);
  }

  [[nodiscard]] double total_regret(const Picks& picks) const {
    constexpr double kRoundingAllowance = 1e-12;
    double total = price_ * static_cast<double>(budget_ - bits_of(picks));
    for (std::size_t i = 0; i < picks.size(); ++i)
      total += regret(i, picks[i]) + kRoundingAllowance * priced(units_[i][picks[i]], price_);
    return total;
  }

  // The best solution with at most so much regret.
  std::optional<Picks> search(double limit) {
    // What the units from i on can take, with options that are still in the running.
    std::vector<Index> least(units_.size() + 1);
    std::vector<Index> most(units_.size() + 1);
    for (std::size_t i = units_.size(); i-- > 0;) {
      least[i] = most[i] = units_[i][cheapest_[i]].bits;
      for (std::size_t j = 0; j < units_[i].size(); ++j) {
        if (regret(i, j) <= limit)
          std::tie(least[i], most[i]) =
              std::pair(std::min(least[i], units_[i][j].bits), std::max(most[i], units_[i][j].bits));
      }
      least[i] += least[i + 1];
      most[i] += most[i + 1];
    }

    std::vector<std::vector<Partial>> levels{{Partial()}};
    for (std::size_t i = 0; i < units_.size(); ++i) {
      std::vector<Partial> next;
      for (std::size_t j = 0; j < units_[i].size(); ++j) {
        for (std::size_t parent = 0; parent < levels[i].size() && regret(i, j) <= limit; ++parent) {
          const Partial& from = levels[i][parent];
          const Partial to{from.bits + units_[i][j].bits, from.cost + units_[i][j].error, from.regret + regret(i, j),
                           parent, j};
          const auto unspent = static_cast<double>(std::max<Index>(0, budget_ - to.bits - most[i + 1]));
          if (to.bits + least[i + 1] <= budget_ && to.regret + price_ * unspent <= limit) next.push_back(to);
        }
      }
      steps_left_ -= std::ssize(next);
      if (next.empty() || steps_left_ <= 0) return std::nullopt;
      drop_dominated(next);
      levels.push_back(std::move(next));
    }
    Picks picks(units_.size());
    for (std::size_t i = picks.size(), at = levels.back().size() - 1; i > 0; at = levels[i--][at].parent)
      picks[i - 1] = levels[i][at].pick;
    return picks;
  }

  Options units_;  // With costs for errors.
  Index budget_;
  double price_ = 0;
  Picks cheapest_;                     // At that price.
  Index steps_left_ = Index{1} << 23;  // About a second.
};

}  // namespace

Index least_bits(const Options& options) {
  return std::accumulate(options.begin(), options.end(), Index{0}, [](Index sum, const std::vector<Option>& unit) {
    return sum + std::ranges::min(unit, {}, &Option::bits).bits;
  });
}

Allocation minimise(const Options& options, Index budget, double exponent) {
  Allocation allocation = Knapsack(options, budget, exponent).solve();
  allocation.exponent = exponent;
  return allocation;
}

Allocation allocate_bits(const Options& options, Index budget) {
  constexpr int kRuns = 80;
  constexpr double kLowest = 1.5;
  constexpr double kHighest = 3.5;
  constexpr double kWindow = 0.15;
  Allocation best{};
  double least_worst = HUGE_VAL;
  const auto scan = [&](double low, double high) {
    for (int run = 0; run < kRuns; ++run) {
      const double exponent = std::lerp(low, high, static_cast<double>(run) / (kRuns - 1));
      Allocation found = minimise(options, budget, exponent);
      double worst = 0;
      for (std::size_t i = 0; i < options.size(); ++i) worst = std::max(worst, options[i][found.picks[i]].error);
      if (worst >= least_worst) continue;
      least_worst = worst;
      best = std::move(found);
    }
  };
  scan(kLowest, kHighest);
  scan(best.exponent - kWindow / 2, best.exponent + kWindow / 2);
  return best;
}

}  // namespace quantcheck::quant
