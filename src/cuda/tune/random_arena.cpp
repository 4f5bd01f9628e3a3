#include "cuda/tune/random_arena.h"

#include "cuda/tune/stopwatch.h"

namespace qfuse::cuda {

RandomArena::RandomArena(const Device& device, const plan::Plan& plan)
    : device_(device),
      plan_(plan),
      memory_(plan::plan_memory(plan, plan.batch)),
      arena_(allocate_random(device, memory_.arena_bytes)) {
  for (const plan::Buffer& buffer : plan.buffers) {
    const bool is_in_arena = buffer.role == plan::Buffer::Role::arena;
    outside_arena_.push_back(is_in_arena ? nullptr : allocate_random(device, buffer.bytes));
  }
}

const void* RandomArena::address(plan::BufferId buffer) const {
  if (plan_.buffers[buffer].role != plan::Buffer::Role::arena) return outside_arena_[buffer].get();
  return static_cast<const std::byte*>(arena_.get()) + memory_.offsets[buffer];
}

double RandomArena::time(const Kernels& kernels, std::size_t first, std::size_t last,
                         int replays) const {
  const Device::Scope scope = device_.use();
  std::vector<KernelCall> calls;
  Direction direction = Direction::forwards;
  for (std::size_t i = 0; i <= last; ++i) {
    direction = kernels[i]->direction_after(direction);
    if (i < first) continue;
    calls.push_back(kernels[i]->call(
        plan_.layers[i].input().extent.batch, [&](plan::BufferId id) { return address(id); },
        direction));
  }
  const bool overlaps = device_.target().overlaps_launches();
  return Graph(device_, calls, overlaps ? Overlap::with_previous : Overlap::none,
               plan_.prerequisites)
      .median_us(device_, replays);
}

}  // namespace qfuse::cuda
