// Graphs, whether captured or built node by node.
#include "simulator/runtime/device.hpp"

namespace quantcheck::sim {
namespace {

// A node's handle is its number plus one.
cudaGraphNode_t node_handle(std::size_t number) {
  return reinterpret_cast<cudaGraphNode_t>(number + 1);  // NOLINT(performance-no-int-to-ptr)
}

std::size_t node_number(const Graph& graph, cudaGraphNode_t node) {
  const std::size_t number = reinterpret_cast<std::uintptr_t>(node) - 1;
  require_argument(number < graph.nodes.size());
  return number;
}

cudaError_t add_node(const char* function, cudaGraphNode_t* node, cudaGraph_t graph,
                     std::span<const cudaGraphNode_t> dependencies, const std::function<void(cudaStream_t)>& enqueue) {
  return api(function, [&](Device& device) {
    Graph& target = device.streams.graphs.at(graph);
    NodeSet after;
    for (cudaGraphNode_t earlier : dependencies) after.push_back(node_number(target, earlier));
    give(node, node_handle(target.add(device.streams.intercept(enqueue), after)));
  });
}

void launch_node(const cudaKernelNodeParams& kernel, cudaStream_t stream) {
  cudaLaunchKernel(kernel.func, kernel.gridDim, kernel.blockDim, kernel.kernelParams, kernel.sharedMemBytes, stream);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  return api(__func__, [&](Device& device) { device.streams.begin_capture(stream, mode); });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return api(__func__, [&](Device&) {
    require_argument(mode != nullptr);
    std::swap(*mode, Streams::capture_mode);
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  return api(__func__, [&](Device& device) {
    give(graph, nullptr);
    *graph = device.streams.end_capture(stream);
  });
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return api(__func__, [&](Device& device) {
    const auto& capture = device.streams.at(stream).capture;
    give(status, cudaStreamCaptureStatusNone);
    if (capture != nullptr)
      *status = capture->invalid_because.empty() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusInvalidated;
  });
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return api(__func__, [&](Device& device) {
    Graph copy = device.streams.graphs.at(graph);
    copy.frees_on_launch = (flags & cudaGraphInstantiateFlagAutoFreeOnLaunch) != 0;
    give(executable, device.streams.executables.add(std::move(copy)));
  });
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  return api(__func__,
             [&](Device& device) { device.streams.launch(device.streams.executables.at(executable), stream); });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  return api(__func__, [&](Device& device) { device.streams.graphs.remove(graph); });
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  return api(__func__, [&](Device& device) { device.streams.executables.remove(executable); });
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t /*stream*/) {
  return api(__func__, [&](Device& device) { device.streams.executables.at(executable); });
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph, cudaGraphExecUpdateResultInfo* outcome) {
  return api(__func__, [&](Device& device) {
    Graph& old = device.streams.executables.at(executable);
    const Graph& replacement = device.streams.graphs.at(graph);
    const bool alike = std::ranges::equal(old.nodes, replacement.nodes, {}, &Graph::Node::after, &Graph::Node::after);
    give(outcome, {alike ? cudaGraphExecUpdateSuccess : cudaGraphExecUpdateErrorTopologyChanged});
    require_argument(alike, cudaErrorGraphExecUpdateFailure);
    old = replacement;
  });
}

cudaError_t cudaGraphCreate(cudaGraph_t* graph, unsigned /*flags*/) {
  return api(__func__, [&](Device& device) { give(graph, device.streams.graphs.add({})); });
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  return api(__func__, [&](Device& device) {
    const std::size_t all = device.streams.graphs.at(graph).nodes.size();
    require_argument(count != nullptr);
    for (std::size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = i < all ? node_handle(i) : nullptr;
    *count = nodes == nullptr ? all : std::min(*count, all);
  });
}

cudaError_t cudaGraphAddKernelNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                                   const cudaKernelNodeParams* kernel) {
  return add_node(__func__, node, graph, {after, count}, [&](cudaStream_t stream) { launch_node(*kernel, stream); });
}

cudaError_t cudaGraphExecKernelNodeSetParams(cudaGraphExec_t executable, cudaGraphNode_t node,
                                             const cudaKernelNodeParams* kernel) {
  return api(__func__, [&](Device& device) {
    Graph& graph = device.streams.executables.at(executable);
    graph.nodes[node_number(graph, node)].task =
        device.streams.intercept([&](cudaStream_t stream) { launch_node(*kernel, stream); });
  });
}

cudaError_t cudaGraphAddMemcpyNode1D(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                     size_t count, void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return add_node(__func__, node, graph, {after, count},
                  [&](cudaStream_t stream) { cudaMemcpyAsync(to, from, bytes, kind, stream); });
}

cudaError_t cudaGraphAddMemsetNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                                   const cudaMemsetParams* fill) {
  return add_node(__func__, node, graph, {after, count}, [&](cudaStream_t stream) {
    if (fill->elementSize != 1 && fill->value != 0) unsupported("memset nodes with values of several bytes");
    const std::size_t row_bytes = fill->width * fill->elementSize;
    // The pitch of a single row is unused.
    cudaMemset2DAsync(fill->dst, fill->height == 1 ? row_bytes : fill->pitch, static_cast<int>(fill->value), row_bytes,
                      fill->height, stream);
  });
}

cudaError_t cudaGraphAddHostNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after, size_t count,
                                 const cudaHostNodeParams* host) {
  return add_node(__func__, node, graph, {after, count},
                  [&](cudaStream_t stream) { cudaLaunchHostFunc(stream, host->fn, host->userData); });
}

cudaError_t cudaGraphAddEmptyNode(cudaGraphNode_t* node, cudaGraph_t graph, const cudaGraphNode_t* after,
                                  size_t count) {
  return add_node(__func__, node, graph, {after, count},
                  [](cudaStream_t stream) { cudaLaunchHostFunc(stream, [](void*) {}, nullptr); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace quantcheck::sim
