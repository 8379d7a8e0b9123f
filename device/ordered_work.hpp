// Work that runs side by side, and whose results are taken in order, so that they do not depend on the cores.
#pragma once

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

namespace quantcheck {

// Calls produce(i) for i from 0 to count - 1 on up to `jobs` threads, and consume(i, result) on this one, until that
// returns false.
template <class Produce, class Consume>
void run_in_order(std::size_t count, int jobs, Produce produce, Consume consume) {
  if (jobs <= 1) {
    for (std::size_t i = 0; i < count; ++i) {
      if (!consume(i, produce(i))) return;
    }
    return;
  }

  // The threads may be so far ahead, so that one slow item does not leave them idle.
  constexpr std::size_t kAheadPerJob = 8;
  using Result = decltype(produce(count));
  std::vector<std::packaged_task<Result()>> tasks;
  std::vector<std::future<Result>> results;
  results.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    results.push_back(tasks.emplace_back([&produce, i] { return produce(i); }).get_future());

  std::mutex mutex;
  std::condition_variable_any room;
  std::size_t started = 0;
  std::size_t consumed = 0;
  const auto work = [&](const std::stop_token& stop) {
    std::unique_lock lock(mutex);
    while (room.wait(lock, stop, [&] { return started < consumed + kAheadPerJob * jobs; }) && !stop.stop_requested() &&
           started < count) {
      std::packaged_task<Result()> task = std::move(tasks[started++]);
      lock.unlock();
      task();
      lock.lock();
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(jobs);
  for (int i = 0; i < jobs; ++i) threads.emplace_back(work);

  for (std::size_t i = 0; i < count; ++i) {
    if (!consume(i, results[i].get())) break;
    const std::scoped_lock lock(mutex);
    ++consumed;
    room.notify_all();
  }
  for (std::jthread& thread : threads) thread.request_stop();
}

}  // namespace quantcheck
