#pragma once

#include <fmt/format.h>
#include <quantcheck/sim.h>

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace quantcheck::sim {

using Coordinates = std::array<std::int32_t, 3>;
constexpr Coordinates kNowhere{-1, -1, -1};

struct Finding {
  qc_sim_severity severity = QC_SIM_FAULT;
  std::string kind;
  std::string detail;  // What happened, without the place.
  std::string kernel;  // Or the runtime or library function.
  std::string source;
  Coordinates block = kNowhere;
  Coordinates thread = kNowhere;
  std::uint64_t address = 0;
  int error = 0;             // The cudaError_t that the call returns, where the kind does not tell.
  std::string other_source;  // Of the earlier access in a race.
  std::string racing_write;  // The source of a race's write, or of its later one; empty if a replay cannot clear it.
  bool ended_launch = false;

  [[nodiscard]] std::string message() const;
};

std::string describe(const Coordinates& coordinates);

// Ends a launch or a runtime call with a finding.
class Abort : public std::runtime_error {
 public:
  explicit Abort(Finding finding) : std::runtime_error(finding.message()), finding_(std::move(finding)) {}
  [[nodiscard]] const Finding& finding() const { return finding_; }

 private:
  Finding finding_;
};

template <class... Args>
[[noreturn]] void abort_with(qc_sim_severity severity, const char* kind, fmt::format_string<Args...> detail,
                             Args&&... args) {
  throw Abort({.severity = severity, .kind = kind, .detail = fmt::format(detail, std::forward<Args>(args)...)});
}

template <class... Args>
[[noreturn]] void malformed_ptx(int line, fmt::format_string<Args...> detail, Args&&... args) {
  abort_with(QC_SIM_BAD_INPUT, "malformed_ptx", "PTX line {}: {}", line,
             fmt::format(detail, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<Args...> what, Args&&... args) {
  abort_with(QC_SIM_UNSUPPORTED, "unsupported", "the simulator lacks {}",
             fmt::format(what, std::forward<Args>(args)...));
}

}  // namespace quantcheck::sim
