// Which earlier accesses each thread of a block is ordered after: by barriers, __syncwarp, and fences with atomics.
//
// It orders more than the memory model does, so it can miss a race but never invents one. A fence counts for its whole
// warp, and for the warps that then meet it at a barrier. Within a block, any strong read
// receives what any strong write has published, and needs no fence of its own.
#pragma once

#include "simulator/checks/events.hpp"
#include "simulator/checks/flags.hpp"
#include "simulator/machine/card.hpp"

namespace quantcheck::sim {

class HappensBefore {
 public:
  HappensBefore(int warps, Flags& flags) : warps_(warps), flags_(&flags) {}
  void start(std::uint64_t block);

  [[nodiscard]] const WarpView& view(int warp) const { return warps_[warp].view; }
  // Changes whenever the view does.
  [[nodiscard]] std::uint64_t version(int warp) const { return warps_[warp].version; }

  // Whether the block has let a programmatic dependent launch start, and had by then waited for its own predecessor.
  [[nodiscard]] bool has_released_dependents() const { return warps_[0].view.dependents_released; }
  [[nodiscard]] bool released_after_wait() const { return has_waited_; }

  void on_warp_sync(int warp, LaneMask members);
  void on_barrier_arrival(int barrier, int warp);
  void on_barrier_release(int barrier, WarpMask waiting);
  void on_exit(int warp);
  void on_release(int warp, Strength scope);
  void on_acquire(int warp);
  void on_dependency_met(int warp);
  void on_dependents_released(int warp);
  void on_strong_access(const Access& access);

 private:
  // What a strong write would publish.
  struct Fenced {
    Knowledge to_block;
    Knowledge to_device;

    void join(const Fenced& other) {
      to_block.join(other.to_block);
      to_device.join(other.to_device);
    }
  };
  struct WarpState {
    WarpView view;
    Fenced fenced;
    std::uint64_t version = 1;
    bool has_polled = false;  // It has loaded from global memory with a volatile or atomic load.
  };
  struct Meeting {
    Knowledge seen;
    Fenced fenced;
  };

  Time tick(int warp);
  void bring(Meeting& meeting, int warp) const;
  void take(const Meeting& meeting, int warp);

  std::vector<WarpState> warps_;
  Flags* flags_;
  std::uint64_t block_ = 0;
  std::array<Meeting, kBarriers> barriers_{};
  Meeting exited_;
  Fenced published_;
  bool has_waited_ = false;
  bool has_fenced_ = false;  // Most kernels never do, and then their barriers carry less.
};

}  // namespace quantcheck::sim
