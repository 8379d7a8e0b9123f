// A CUDA graph, whether captured or built node by node.
#pragma once

#include <cuda_runtime_api.h>

#include <thread>

#include "simulator/runtime/work_queue.hpp"

namespace quantcheck::sim {

using NodeSet = std::vector<std::size_t>;

struct Graph {
  struct Node {
    Task task;
    NodeSet after;
    std::size_t branch;  // The nodes of a branch depend on each other in turn.
  };

  // Returns its number.
  std::size_t add(Task task, NodeSet after);
  // Whether every node leads to one of `tails`.
  [[nodiscard]] bool is_joined(const NodeSet& tails) const;

  std::vector<Node> nodes;  // Each depends only on earlier ones.
  NodeSet branch_ends;
  std::set<const Region*> unfreed;  // What its nodes allocate, and none of them frees.
  bool was_launched = false;
  bool frees_on_launch = false;

  // While it is being captured.
  cudaStream_t origin = nullptr;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread;
  std::string invalid_because;
};

}  // namespace quantcheck::sim
