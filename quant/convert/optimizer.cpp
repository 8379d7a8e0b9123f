// A multiple-choice knapsack. Give bits a price p, and call an option's cost + p bits, less the least such sum in its
// unit, its regret. Every solution then costs a constant + its regrets + p times the bits that it leaves unspent. So
// one good solution bounds the regrets of any better one, and a search over partial solutions has few left to try.
#include "quant/convert/optimizer.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace quantcheck::quant {
namespace {

class Knapsack {
 public:
  Knapsack(const Options& options, Index budget, double exponent) : units_(options), budget_(budget) {
    for (std::vector<Option>& unit : units_) {
      for (Option& option : unit) option.error = std::pow(option.error, exponent);
    }
  }

  [[nodiscard]] Picks solve() const {
    if (bits_of(best_at(0)) <= budget_) return best_at(0);
    const double price = lowest_affordable_price();
    return search(price, improved(best_at(price)));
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
      (bits_of(best_at(middle)) > budget_ ? low : high) = middle;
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

  [[nodiscard]] Picks search(double price, const Picks& known) const {
    constexpr double kRoundingAllowance = 1e-12;
    const Picks cheapest = best_at(price);
    const auto regret = [&](std::size_t i, std::size_t j) {
      return priced(units_[i][j], price) - priced(units_[i][cheapest[i]], price);
    };
    double limit = price * static_cast<double>(budget_ - bits_of(known));
    for (std::size_t i = 0; i < known.size(); ++i)
      limit += regret(i, known[i]) + kRoundingAllowance * priced(units_[i][known[i]], price);

    // What the units from i on can take, with options that are still in the running.
    std::vector<Index> least(units_.size() + 1);
    std::vector<Index> most(units_.size() + 1);
    for (std::size_t i = units_.size(); i-- > 0;) {
      least[i] = most[i] = units_[i][cheapest[i]].bits;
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
          if (to.bits + least[i + 1] <= budget_ && to.regret + price * unspent <= limit) next.push_back(to);
        }
      }
      drop_dominated(next);
      if (next.empty()) return known;  // Rounding has broken a tie against it.
      levels.push_back(std::move(next));
    }
    Picks picks(units_.size());
    for (std::size_t i = picks.size(), at = levels.back().size() - 1; i > 0; at = levels[i--][at].parent)
      picks[i - 1] = levels[i][at].pick;
    return picks;
  }

  Options units_;  // With costs for errors.
  Index budget_;
};

}  // namespace

Index least_bits(const Options& options) {
  return std::accumulate(options.begin(), options.end(), Index{0}, [](Index sum, const std::vector<Option>& unit) {
    return sum + std::ranges::min(unit, {}, &Option::bits).bits;
  });
}

Picks minimise(const Options& options, Index budget, double exponent) {
  return Knapsack(options, budget, exponent).solve();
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
      Picks picks = minimise(options, budget, exponent);
      double worst = 0;
      for (std::size_t i = 0; i < picks.size(); ++i) worst = std::max(worst, options[i][picks[i]].error);
      if (worst >= least_worst) continue;
      least_worst = worst;
      best = {std::move(picks), exponent};
    }
  };
  scan(kLowest, kHighest);
  scan(best.exponent - kWindow / 2, best.exponent + kWindow / 2);
  return best;
}

}  // namespace quantcheck::quant
