#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cuda/runtime/device.h"
#include "cuda/tactic.h"
#include "plan/ir/plan.h"

namespace qfuse::cuda {

/// One launch, complete with its arguments.
struct KernelCall {
  CUfunction function = nullptr;
  Grid grid;
  std::vector<std::byte> arguments;
  /// If set, a user's function that queues the work instead. No Graph holds such a call.
  std::function<void(CUstream)> launch;
};

/// Whether a kernel may start, up to its first access to a tensor, while the one before it runs.
enum class Overlap : std::uint8_t { none, with_previous };

/// Queues the calls in order. The device's context must be current.
void launch_all(std::span<const KernelCall> calls, Overlap overlap, CUstream stream);

/// A sequence of calls as one CUDA graph. The device's context must be current in all its
/// functions.
class Graph {
 public:
  /// Without `prerequisites`, each call follows the one before it.
  Graph(const Device& device, std::span<const KernelCall> calls, Overlap overlap,
        const plan::Prerequisites& prerequisites = {});

  /// Gives call `index` other arguments or another grid, for later launches.
  void update(std::size_t index, const KernelCall& call);

  void launch(CUstream stream) const;

  /// The median time of `replays` launches, back to back.
  double median_us(const Device& device, int replays) const;
  double shortest_us(const Device& device, int replays) const;

 private:
  std::vector<double> sorted_times(const Device& device, int replays) const;

  std::shared_ptr<CUgraph_st> graph_;
  std::shared_ptr<CUgraphExec_st> executable_;
  std::vector<CUgraphNode> nodes_;
};

}  // namespace qfuse::cuda
