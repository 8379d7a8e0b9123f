// Files and folders that must not outlive the work that makes them, even if the program is interrupted.
#pragma once

#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <mutex>
#include <set>

namespace quantcheck {

// Whatever lies at the path is removed with this object, or by remove_all(). Renaming it keeps it.
class Temporary {
 public:
  explicit Temporary(std::filesystem::path path) : path_(std::move(path)) {
    const std::unique_lock lock = hold();
    all().insert(this);
  }
  ~Temporary() {
    const std::unique_lock lock = hold();
    remove();
    all().erase(this);
  }
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;

  // The name under which this process prepares `target`.
  static std::filesystem::path beside(const std::filesystem::path& target) {
    return target.string() + "." + std::to_string(getpid()) + ".partial";
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // An interruption waits for this lock. Once there has been one, this never returns, so that no half-done work is
  // kept.
  [[nodiscard]] static std::unique_lock<std::mutex> hold() {
    while (is_ending) pause();
    return std::unique_lock(mutex);
  }

  // A signal handler may call this. remove_all() and the end of the process must follow.
  static void stop_all() { is_ending = true; }

  static void remove_all() {
    stop_all();
    const std::scoped_lock lock(mutex);
    for (const Temporary* temporary : all()) temporary->remove();
  }

 private:
  static std::set<const Temporary*>& all() {
    static auto* const living = new std::set<const Temporary*>();  // A signal may come after static objects are gone.
    return *living;
  }

  void remove() const {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  static inline std::mutex mutex;
  static inline std::atomic<bool> is_ending = false;
  std::filesystem::path path_;
};

}  // namespace quantcheck
