#include "simulator/machine/thread_pool.hpp"

#include <cfenv>

namespace quantcheck::sim {

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { serve(); });
}

ThreadPool::~ThreadPool() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  posted_.notify_all();
}

void ThreadPool::Batch::work() {
  for (std::size_t index = next++; index < count; index = next++) {
    (*task)(index);
    ++finished;
  }
}

void ThreadPool::serve() {
  std::fesetenv(FE_DFL_ENV);
  for (std::shared_ptr<Batch> current;; current->work()) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [&] { return stopping_ || batch_ != current; });
    if (stopping_) return;
    current = batch_;
  }
}

void ThreadPool::for_each(std::size_t count, const std::function<void(std::size_t)>& task) {
  // A forked process, such as Python's worker, lacks the threads, and one of them may have held the lock. Destroying
  // the members would wait for them, so the pool begins again in their place.
  if (getpid() != process_) std::construct_at(this, static_cast<int>(workers_.size()) + 1);
  const auto batch = std::make_shared<Batch>();
  batch->task = &task;
  batch->count = count;
  if (count > 1) {
    const std::scoped_lock lock(mutex_);
    batch_ = batch;
    posted_.notify_all();
  }
  batch->work();
  while (batch->finished != count) std::this_thread::yield();
}

}  // namespace quantcheck::sim
