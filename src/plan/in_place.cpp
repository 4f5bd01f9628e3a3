#include "plan/in_place.h"

#include <cstddef>
#include <numeric>

#include "plan/walk.h"

namespace qfuse::plan {
namespace {

bool writes_where_it_reads(const Layer& layer) {
  const auto* conv = std::get_if<Convolution>(&layer.operation);
  return conv != nullptr && conv->groups == 1 && !conv->gathers_moments;
}

bool lie_alike(const Plan& plan, const View& one, const View& other) {
  const Buffer& first = plan.buffers[one.buffer];
  const Buffer& second = plan.buffers[other.buffer];
  return first.role == Buffer::Role::arena && second.role == Buffer::Role::arena &&
         first.bytes == second.bytes && size_of(one.type) == size_of(other.type) &&
         one.offset == other.offset && one.extent == other.extent && one.stride == other.stride;
}

}  // namespace

std::vector<BufferId> find_overwritten_operands(const Plan& plan) {
  std::vector<int> uses(plan.buffers.size());
  for (const Layer& layer : plan.layers)
    for_each_view(layer, [&](const View& view) { ++uses[view.buffer]; });

  std::vector<BufferId> overwritten(plan.buffers.size());
  std::iota(overwritten.begin(), overwritten.end(), 0);
  std::vector<int> uses_so_far(plan.buffers.size());
  for (const Layer& layer : plan.layers) {
    const auto views_of = [&](BufferId buffer) {
      int count = 0;
      for_each_view(layer, [&](const View& view) { count += view.buffer == buffer; });
      return count;
    };
    for_each_view(layer, [&](const View& view) { ++uses_so_far[view.buffer]; });
    if (!writes_where_it_reads(layer)) continue;
    for (const View& operand : layer.operands) {
      if (uses_so_far[operand.buffer] < uses[operand.buffer] || views_of(operand.buffer) > 1)
        continue;
      for (const View& output : layer.outputs) {
        const bool is_new = uses_so_far[output.buffer] == 1;
        if (!is_new || overwritten[output.buffer] != output.buffer ||
            !lie_alike(plan, operand, output))
          continue;
        overwritten[output.buffer] = operand.buffer;
        break;
      }
    }
  }
  return overwritten;
}

}  // namespace qfuse::plan
