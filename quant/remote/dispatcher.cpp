#include "quant/remote/dispatcher.hpp"

#include <thread>

#include "io/printable.hpp"
#include "io/scratch_folder.hpp"
#include "quant/timing.hpp"

namespace quantcheck::quant {

Dispatcher::Dispatcher(const WorkerOptions& options, const Installation& installation,
                       std::function<void(const std::string&)> log)
    : log_(std::move(log)) {
  const std::string token = read_token(options.token_file);
  const std::string authorities = options.ca_file.empty() ? "" : read_file(options.ca_file);
  const auto timeout =
      std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(options.timeout_seconds));
  for (std::string address : options.addresses) {
    std::erase_if(address, [](unsigned char c) { return std::isspace(c) != 0; });
    if (address.empty() ||
        std::ranges::count(workers_, address, [](const Worker& worker) { return worker.destination.address; }) != 0)
      continue;
    // Weights and the token never leave the machine in the clear.
    workers_.push_back({{address, !is_loopback(address) || !options.ca_file.empty(), authorities, token, timeout}});
  }
  if (!workers_.empty()) transport_ = &load_transport(installation);
}

Dispatcher::Ticket* Dispatcher::take(const Worker* worker) {
  Ticket* largest = nullptr;
  for (Ticket& ticket : tickets_) {
    if (!ticket.is_taken && !ticket.failed_on.contains(worker) &&
        (largest == nullptr || ticket.unit.weights() > largest->unit.weights()))
      largest = &ticket;
  }
  if (largest != nullptr) largest->is_taken = true;
  return largest;
}

Dispatcher::Ticket* Dispatcher::await(std::unique_lock<std::mutex>& lock, const Worker* worker,
                                      const std::stop_token& stop) {
  Ticket* ticket = nullptr;
  if (worker != nullptr) changed_.wait_until(lock, stop, worker->aside_until, [] { return false; });
  changed_.wait(lock, stop, [&] {
    return stop.stop_requested() || (ticket = take(worker)) != nullptr ||
           std::ranges::none_of(tickets_, [](const Ticket& other) { return other.results.empty(); });
  });
  return ticket;
}

Reply Dispatcher::ask(const Worker& worker, const Unit& unit, PlaceRecord& cost, const std::stop_token& stop) const {
  const ScratchFolder scratch;
  const Clock::time_point start = Clock::now();
  write_unit(scratch / "unit", unit);
  cost.coordinator_seconds += seconds_since(start);
  transport_->call(worker.destination, scratch / "unit", scratch / "reply", unit.most_reply_bytes(), stop);
  cost.sent_bytes += static_cast<Index>(std::filesystem::file_size(scratch / "unit"));
  cost.received_bytes += static_cast<Index>(std::filesystem::file_size(scratch / "reply"));
  const Clock::time_point arrival = Clock::now();
  Reply reply = read_reply(scratch / "reply", unit);
  cost.coordinator_seconds += seconds_since(arrival);
  return reply;
}

// The pause doubles each time, so a worker that was restarted comes back, and a broken one costs little.
void Dispatcher::note_failure(Worker& worker, Ticket& ticket, const std::string& cause) {
  constexpr int kToleratedFailures = 2;
  constexpr int kMostDoublings = 10;
  constexpr std::chrono::seconds kFirstPause{10};
  ticket.is_taken = false;
  ticket.failed_on.insert(&worker);
  std::string line = fmt::format("The worker {} failed on {}, which goes elsewhere: {}", worker.destination.address,
                                 ticket.unit.matrices[0].name, printable_line(cause));
  if (++worker.failures_in_a_row > kToleratedFailures) {
    const auto pause = kFirstPause * (1 << std::min(kMostDoublings, worker.failures_in_a_row - kToleratedFailures - 1));
    worker.aside_until = Clock::now() + pause;
    line += fmt::format(". It is set aside for {} s", pause.count());
  }
  log_(line);
}

void Dispatcher::run_worker(Worker& worker, Ticket* first, const std::stop_token& stop) {
  const std::string& address = worker.destination.address;
  std::unique_lock lock(mutex_);
  for (Ticket* ticket = first != nullptr ? first : await(lock, &worker, stop); ticket != nullptr;
       ticket = await(lock, &worker, stop)) {
    PlaceRecord cost = record.places[address];
    lock.unlock();
    const Clock::time_point start = Clock::now();
    Reply reply;
    std::string failure;
    try {
      reply = ask(worker, ticket->unit, cost, stop);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    lock.lock();
    if (stop.stop_requested()) return;
    cost.seconds += seconds_since(start);
    cost.tensors += std::ssize(reply.matrices);
    for (Quantized& result : reply.matrices) ticket->results.push_back({std::move(result), address});
    if (reply.matrices.empty()) {
      ++cost.failures;
      note_failure(worker, *ticket, failure);
    } else {
      worker.failures_in_a_row = 0;
      if (reply.maker != own_maker_ && !std::exchange(worker.was_warned_of, true))
        log_(fmt::format("The worker {} is {}, and this is {}, so the bytes may differ from a local run's", address,
                         printable_line(reply.maker), own_maker_));
    }
    record.places[address] = cost;
    changed_.notify_all();
  }
}

std::vector<Encoded> Dispatcher::encode(const std::vector<Unit>& units, Fallback& local) {
  const Clock::time_point start = Clock::now();
  own_maker_ = maker_name(kind_in_device_name(local.quantizing_device()).value_or(DeviceKind::kCpu));
  tickets_.clear();
  // With few units for its places, each matrix is worth sending the Hessian again.
  const bool splits = !workers_.empty() && units.size() < 2 * (workers_.size() + 1);
  for (const Unit& unit : units) {
    if (splits) {
      for (const auto& matrix : unit.matrices) tickets_.push_back({{unit.factor, {matrix}}});
    } else {
      tickets_.push_back({unit});
    }
  }
  {
    std::vector<std::jthread> threads;
    std::unique_lock lock(mutex_);
    Ticket* ticket = take(nullptr);
    for (Worker& worker : workers_) {
      Ticket* first = start >= worker.aside_until ? take(&worker) : nullptr;
      threads.emplace_back([this, &worker, first](const std::stop_token& stop) { run_worker(worker, first, stop); });
    }
    for (; ticket != nullptr; ticket = await(lock, nullptr, {})) {
      lock.unlock();
      const Clock::time_point own_start = Clock::now();
      std::vector<Encoded> results;
      results.reserve(ticket->unit.matrices.size());
      for (const auto& [name, weights, target] : ticket->unit.matrices)
        results.push_back({local.quantize(name, *weights, *ticket->unit.factor, target), local.quantizing_device()});
      lock.lock();
      record.places[local.quantizing_device()].seconds += seconds_since(own_start);
      for (const Encoded& result : results) ++record.places[result.place].tensors;
      ticket->results = std::move(results);
    }
  }
  record.seconds += seconds_since(start);
  std::vector<Encoded> all;
  for (Ticket& ticket : tickets_) std::ranges::move(ticket.results, std::back_inserter(all));
  return all;
}

}  // namespace quantcheck::quant
