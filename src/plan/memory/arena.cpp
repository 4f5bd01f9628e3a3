#include "plan/memory/arena.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "core/math.h"
#include "plan/ir/walk.h"
#include "plan/memory/branches.h"
#include "plan/memory/in_place.h"

namespace qfuse::plan {
namespace {

/// An arena buffer and those that overwrite it in turn, alive from layer `first` to layer `last`.
struct Block {
  std::vector<BufferId> buffers;
  std::int64_t bytes = 0;
  std::size_t first = 0;
  std::size_t last = 0;
  std::vector<std::size_t> users;   ///< Layers.
  std::vector<std::size_t> rivals;  ///< The blocks that are alive at some time when this one is.
};

/// In order of first use.
std::vector<Block> find_blocks(const Plan& plan, std::int64_t batch) {
  constexpr std::size_t kUnseen = SIZE_MAX;
  const std::vector<BufferId> overwritten = find_overwritten_operands(plan);
  std::vector<Block> blocks;
  std::vector<std::size_t> block_of(plan.buffers.size(), kUnseen);
  for (std::size_t layer = 0; layer < plan.layers.size(); ++layer) {
    for_each_view(plan.layers[layer], [&](const View& view) {
      if (plan.buffers[view.buffer].role != Buffer::Role::arena) return;
      std::size_t& block = block_of[view.buffer];
      if (block == kUnseen) {
        block = block_of[overwritten[view.buffer]];
        if (block == kUnseen) {
          block = blocks.size();
          blocks.push_back({.bytes = plan.bytes(view.buffer, batch), .first = layer});
        }
        blocks[block].buffers.push_back(view.buffer);
      }
      blocks[block].last = layer;
      blocks[block].users.push_back(layer);
    });
  }
  return blocks;
}

/// Fills in the rivals with one sweep over time, and returns the most bytes alive at once.
std::int64_t find_rivals(std::vector<Block>& blocks) {
  std::int64_t peak = 0;
  std::vector<std::size_t> alive;
  for (std::size_t born = 0; born < blocks.size(); ++born) {
    std::erase_if(alive,
                  [&](std::size_t other) { return blocks[other].last < blocks[born].first; });
    blocks[born].rivals = alive;
    std::int64_t bytes = blocks[born].bytes;
    for (const std::size_t other : alive) {
      blocks[other].rivals.push_back(born);
      bytes += blocks[other].bytes;
    }
    alive.push_back(born);
    peak = std::max(peak, bytes);
  }
  return peak;
}

/// Blocks that follow each other in the plan are rivals too, unless their layers wait in that
/// order.
void add_rivals_in_branches(std::vector<Block>& blocks, const Precedence& precedence) {
  for (std::size_t later = 0; later < blocks.size(); ++later)
    for (std::size_t earlier = 0; earlier < later; ++earlier) {
      const auto waits = [&](std::size_t user) {
        return std::ranges::all_of(blocks[earlier].users, [&](std::size_t other) {
          return precedence.follows(user, other);
        });
      };
      if (blocks[earlier].last >= blocks[later].first ||
          std::ranges::all_of(blocks[later].users, waits))
        continue;
      blocks[earlier].rivals.push_back(later);
      blocks[later].rivals.push_back(earlier);
    }
}

struct Range {
  std::int64_t begin;
  std::int64_t end;
};

std::int64_t lowest_gap(std::vector<Range> taken, std::int64_t bytes) {
  std::ranges::sort(taken, {}, &Range::begin);
  std::int64_t offset = 0;
  for (const Range& range : taken) {
    if (offset + bytes <= range.begin) break;
    offset = std::max(offset, range.end);
  }
  return offset;
}

}  // namespace

MemoryPlan plan_memory(const Plan& plan, std::int64_t batch) {
  std::vector<Block> blocks = find_blocks(plan, batch);
  MemoryPlan memory{.offsets = std::vector<std::int64_t>(plan.buffers.size()),
                    .peak_live_bytes = find_rivals(blocks)};
  if (const Prerequisites& prerequisites = plan.prerequisites_at(batch); !prerequisites.empty())
    add_rivals_in_branches(blocks, Precedence(prerequisites));

  // Largest first: small blocks then fill the gaps that the large ones leave.
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return blocks[i].bytes; });

  std::vector<Range> placed(blocks.size(), Range{0, 0});
  for (const std::size_t index : order) {
    const Block& block = blocks[index];
    std::vector<Range> taken;
    taken.reserve(block.rivals.size());
    for (const std::size_t rival : block.rivals) taken.push_back(placed[rival]);

    const std::int64_t bytes = round_up(block.bytes, kArenaAlignment);
    const std::int64_t offset = lowest_gap(std::move(taken), bytes);
    placed[index] = {offset, offset + bytes};
    for (const BufferId buffer : block.buffers) memory.offsets[buffer] = offset;
    memory.arena_bytes = std::max(memory.arena_bytes, offset + bytes);
  }
  return memory;
}

}  // namespace qfuse::plan
