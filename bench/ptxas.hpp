// What NVIDIA's assembler makes of the functions that a kernel launched.
#pragma once

#include <map>

#include "device/measurements.hpp"

namespace quantcheck::bench {

struct Resources {
  int registers = 0;    // The most of any function.
  int spill_bytes = 0;  // Of stores, in all.
};

class Ptxas {
 public:
  explicit Ptxas(std::string program) : program_(std::move(program)) {}

  // These throw an InputError if it cannot be run.
  [[nodiscard]] std::string version() const;
  Resources resources(const std::vector<LaunchedFunction>& functions);

 private:
  [[nodiscard]] std::string run(std::vector<std::string> arguments) const;
  [[nodiscard]] Resources assemble(const LaunchedFunction& function) const;

  std::string program_;
  std::map<std::size_t, Resources> known_;
};

}  // namespace quantcheck::bench
