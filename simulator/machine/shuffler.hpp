// The seeded order of blocks and of warps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace quantcheck::sim {

// SplitMix64: the same sequence with every standard library.
class Shuffler {
 public:
  // Seeds that differ in the last bit give opposite orders, so two runs see any two items both ways round.
  explicit Shuffler(std::uint64_t seed, std::uint64_t stream = 0) : state_(seed / 2), mirrored_(seed % 2 == 1) {
    state_ = next() + stream;
  }

  std::uint64_t next() {
    state_ += 0x9e3779b97f4a7c15;
    std::uint64_t mixed = (state_ ^ (state_ >> 30)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31);
  }

  template <class T>
  void shuffle(std::vector<T>& items) {
    for (std::size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[next() % left]);
    if (mirrored_) std::ranges::reverse(items);
  }

 private:
  std::uint64_t state_;
  bool mirrored_;
};

}  // namespace quantcheck::sim
