// Keeps the jobs that run at once to a number. It is no std::counting_semaphore, as GCC 12's can lose a wake-up.
#pragma once

#include <condition_variable>
#include <mutex>

namespace quantcheck {

// Each job holds it as it would a mutex.
class JobLimit {
 public:
  explicit JobLimit(int jobs) : free_(jobs) {}

  void lock() {
    std::unique_lock guard(mutex_);
    freed_.wait(guard, [this] { return free_ > 0; });
    --free_;
  }

  void unlock() {
    const std::scoped_lock guard(mutex_);
    ++free_;
    freed_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable freed_;
  int free_;
};

}  // namespace quantcheck
