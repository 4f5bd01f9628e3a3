#include "cuda/runtime/launch.h"

#include <algorithm>
#include <array>

namespace qfuse::cuda {
namespace {

/// The fields that the driver's two descriptions of a launch have in common.
template <class Description>
Description describe(const Grid& grid) {
  Description description{};
  description.gridDimX = grid.blocks;
  description.gridDimY = grid.filter_tiles;
  description.blockDimX = grid.threads;
  description.gridDimZ = description.blockDimY = description.blockDimZ = 1;
  description.sharedMemBytes = grid.shared_bytes;
  return description;
}

bool has_clusters(const Grid& grid) { return grid.cluster * grid.filter_cluster > 1; }

decltype(CUlaunchAttributeValue::clusterDim) cluster_of(const Grid& grid) {
  return {static_cast<unsigned>(grid.cluster), static_cast<unsigned>(grid.filter_cluster), 1};
}

void launch_one(const KernelCall& call, Overlap overlap, CUstream stream) {
  if (call.launch) return call.launch(stream);
  auto config = describe<CUlaunchConfig>(call.grid);
  std::array<CUlaunchAttribute, 2> attributes{};
  config.hStream = stream;
  config.attrs = attributes.data();
  if (overlap == Overlap::with_previous) {
    CUlaunchAttribute& attribute = attributes.at(config.numAttrs++);
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
  }
  if (has_clusters(call.grid)) {
    CUlaunchAttribute& attribute = attributes.at(config.numAttrs++);
    attribute.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attribute.value.clusterDim = cluster_of(call.grid);
  }
  void* arguments = const_cast<std::byte*>(call.arguments.data());
  check_launch(driver().cuLaunchKernelEx(&config, call.function, &arguments, nullptr),
               "launching a kernel");
}

/// `arguments` must outlive the result.
CUDA_KERNEL_NODE_PARAMS describe_node(const KernelCall& call, void*& arguments) {
  auto parameters = describe<CUDA_KERNEL_NODE_PARAMS>(call.grid);
  arguments = const_cast<std::byte*>(call.arguments.data());
  parameters.func = call.function;
  parameters.kernelParams = &arguments;
  return parameters;
}

CUgraphNode add_node(CUgraph graph, const KernelCall& call, std::span<const CUgraphNode> after) {
  void* arguments = nullptr;
  const CUDA_KERNEL_NODE_PARAMS parameters = describe_node(call, arguments);
  CUgraphNode node = nullptr;
  check_launch(driver().cuGraphAddKernelNode(&node, graph, after.data(), after.size(), &parameters),
               "building a graph");
  if (has_clusters(call.grid)) {
    CUkernelNodeAttrValue value{};
    value.clusterDim = cluster_of(call.grid);
    check_launch(
        driver().cuGraphKernelNodeSetAttribute(node, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value),
        "building a graph");
  }
  return node;
}

}  // namespace

void launch_all(std::span<const KernelCall> calls, Overlap overlap, CUstream stream) {
  for (std::size_t i = 0; i < calls.size(); ++i) {
    // Work that is not ours may be writing what we take for constant.
    const bool follows_ours = i > 0 && !calls[i - 1].launch;
    launch_one(calls[i], follows_ours ? overlap : Overlap::none, stream);
  }
}

// Not by capturing a stream, which would make the application's cudaDeviceSynchronize() fail.
Graph::Graph(const Device& device, std::span<const KernelCall> calls, Overlap overlap,
             const plan::Prerequisites& prerequisites) {
  const Driver& api = driver();
  CUgraph graph = nullptr;
  check(api.cuGraphCreate(&graph, 0), "building a graph");
  graph_ = device.own(graph, api.cuGraphDestroy);
  const bool overlaps = overlap == Overlap::with_previous && api.cuGraphAddDependencies != nullptr;
  const CUgraphEdgeData edge{.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                             .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
  // At most one successor of a kernel starts early: more would crowd out those that have work.
  std::vector<bool> has_early_successor(calls.size());
  for (std::size_t i = 0; i < calls.size(); ++i) {
    std::vector<std::size_t> awaited;
    if (!prerequisites.empty())
      awaited = prerequisites[i];
    else if (i > 0)
      awaited = {i - 1};
    if (overlaps && awaited.size() == 1 && !has_early_successor[awaited[0]]) {
      has_early_successor[awaited[0]] = true;
      nodes_.push_back(add_node(graph, calls[i], {}));
      check(api.cuGraphAddDependencies(graph, &nodes_[awaited[0]], &nodes_[i], &edge, 1),
            "building a graph");
      continue;
    }
    std::vector<CUgraphNode> after;
    after.reserve(awaited.size());
    for (const std::size_t each : awaited) after.push_back(nodes_[each]);
    nodes_.push_back(add_node(graph, calls[i], after));
  }
  CUgraphExec executable = nullptr;
  check_launch(api.cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiating a graph");
  executable_ = device.own(executable, api.cuGraphExecDestroy);
}

void Graph::update(std::size_t index, const KernelCall& call) {
  void* arguments = nullptr;
  const CUDA_KERNEL_NODE_PARAMS parameters = describe_node(call, arguments);
  check(driver().cuGraphExecKernelNodeSetParams(executable_.get(), nodes_.at(index), &parameters),
        "rebinding a graph");
}

void Graph::launch(CUstream stream) const {
  check_launch(driver().cuGraphLaunch(executable_.get(), stream), "launching a graph");
}

std::vector<double> Graph::sorted_times(const Device& device, int replays) const {
  std::vector<double> times = device.time([&](CUstream stream) { launch(stream); }, replays + 1);
  times.erase(times.begin());  // It uploads the graph, and waits for the host.
  std::ranges::sort(times);
  return times;
}

double Graph::median_us(const Device& device, int replays) const {
  return sorted_times(device, replays)[replays / 2];
}

double Graph::shortest_us(const Device& device, int replays) const {
  return sorted_times(device, replays).front();
}

}  // namespace qfuse::cuda
