// A kernel with its buffers in place, to be called many times. Its weights exist in several copies, which take turns,
// so that no cache holds them when they are needed: in a model, all other layers are read between two uses of one.
#pragma once

#include <functional>
#include <stdexcept>

#include "device/measurements.hpp"
#include "device/subject.hpp"

namespace quantcheck {

enum class Mode : std::uint8_t {
  kCold,   // Each call takes the next copy, and follows the one before it as closely as its launch allows.
  kWarm,   // All take the same.
  kGraph,  // As kCold, but replayed from a captured graph.
  kLone,   // As kCold, but each call is timed by itself on an idle device, so that it overlaps no other.
};

enum class Queuing : std::uint8_t {
  kFree,  // The device starts on the first call while the host launches the others.
  kHeld,  // A stream waits until all are queued. Timing::was_held says whether it did.
};

struct Rotation {
  std::vector<std::string> tensors;  // Each copy also has prepared data of its own.
  Index copies = 1;
};

// Whether a hazard is one that the user has accepted.
using IsAccepted = std::function<bool(const Finding&)>;

// After this the timed kernel is gone. If there are findings, so are all others of the same plug-in.
class TimingFailure : public std::runtime_error {
 public:
  explicit TimingFailure(Outcome cause) : std::runtime_error("a timed kernel failed"), outcome(std::move(cause)) {}

  Outcome outcome;  // A refusal, or findings.
};

// Any function may throw a TimingFailure.
class TimedKernel {
 public:
  TimedKernel() = default;
  virtual ~TimedKernel() = default;
  TimedKernel(const TimedKernel&) = delete;
  TimedKernel& operator=(const TimedKernel&) = delete;

  // Gives an input another value at the same address.
  virtual void replace(const std::string& input, const Tensor& value) = 0;
  // Poisons the outputs, restores what calls change in place, and times so many calls together.
  virtual Timing time(Mode mode, Index calls, Queuing queuing) = 0;
  // Likewise, but counts one call, with the reads of the rotated tensors and the prepared data.
  virtual Counts count() = 0;
  // Of the latest call.
  virtual TensorMap outputs() = 0;
  // Of one call's tensors, prepared data and workspace.
  virtual Index bytes() = 0;
};

}  // namespace quantcheck
