#pragma once

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace quantcheck::sim {

class ThreadPool {
 public:
  explicit ThreadPool(int threads);  // The calling thread counts as one.
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // Calls task(0) to task(count - 1), which must not throw. The caller works too, so it never waits for a thread to
  // wake.
  void for_each(std::size_t count, const std::function<void(std::size_t)>& task);

 private:
  struct Batch {
    const std::function<void(std::size_t)>* task;
    std::size_t count;
    std::atomic<std::size_t> next = 0;
    std::atomic<std::size_t> finished = 0;

    void work();
  };

  void serve();

  pid_t process_ = getpid();
  std::mutex mutex_;
  std::condition_variable posted_;
  std::shared_ptr<Batch> batch_;
  bool stopping_ = false;
  std::vector<std::jthread> workers_;
};

}  // namespace quantcheck::sim
