// Shares a module's units between the local device and the workers. All take from one queue, the largest unit first.
#pragma once

#include <condition_variable>

#include "quant/convert/fallback.hpp"
#include "quant/remote/connection.hpp"
#include "quant/remote/unit.hpp"

namespace quantcheck::quant {

struct WorkerOptions {
  std::vector<std::string> addresses;
  double timeout_seconds = 1800;
  std::string ca_file;
  std::string token_file;
};

struct Encoded {
  Quantized result;
  std::string place;  // A device's name, or a worker's address.
};

struct PlaceRecord {
  Index tensors = 0;
  double seconds = 0;
  Index failures = 0;
  Index sent_bytes = 0;
  Index received_bytes = 0;
  double coordinator_seconds = 0;  // Of `seconds`: for writing units and checking replies.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PlaceRecord, tensors, seconds, failures, sent_bytes, received_bytes,
                                   coordinator_seconds)

struct EncodingRecord {
  double seconds = 0;  // From each module's first unit to its last.
  std::map<std::string, PlaceRecord> places;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EncodingRecord, seconds, places)

class Dispatcher {
 public:
  // Throws an InputError for a bad address or file. It reaches for no worker yet.
  Dispatcher(const WorkerOptions& options, const Installation& installation,
             std::function<void(const std::string&)> log);

  // All matrices, in the order of the units. Only a failure of the local device is an error.
  std::vector<Encoded> encode(const std::vector<Unit>& units, Fallback& local);

  EncodingRecord record;

 private:
  using Clock = std::chrono::steady_clock;

  struct Worker {
    Destination destination;
    int failures_in_a_row = 0;
    Clock::time_point aside_until;
    bool was_warned_of = false;
  };

  struct Ticket {
    Unit unit;
    bool is_taken = false;
    std::set<const Worker*> failed_on;
    std::vector<Encoded> results;
  };

  // Null is the local device. Both need the lock.
  Ticket* take(const Worker* worker);
  // Waits until there is a ticket for it, and gives null once there will be none.
  Ticket* await(std::unique_lock<std::mutex>& lock, const Worker* worker, const std::stop_token& stop);
  void run_worker(Worker& worker, Ticket* first, const std::stop_token& stop);
  Reply ask(const Worker& worker, const Unit& unit, PlaceRecord& cost, const std::stop_token& stop) const;
  void note_failure(Worker& worker, Ticket& ticket, const std::string& cause);

  const Transport* transport_ = nullptr;
  std::function<void(const std::string&)> log_;
  std::vector<Worker> workers_;
  std::string own_maker_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::vector<Ticket> tickets_;
};

}  // namespace quantcheck::quant
