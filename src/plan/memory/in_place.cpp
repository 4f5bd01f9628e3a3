#include "plan/memory/in_place.h"

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "plan/ir/walk.h"

namespace qfuse::plan {
namespace {

/// Whether the thread that reads an element of an operand also writes that of the outputs, later.
/// Depthwise kernels and those that gather parts make no such promise.
bool writes_where_it_reads(const Layer& layer, const Stage& stage) {
  const auto* conv = stage.as<Convolution>();
  const Stage* source = layer.source_of(stage);
  const auto* before = source ? source->as<Convolution>() : nullptr;
  return conv && conv->groups == 1 && !(before && is_depthwise(*before)) &&
         !layer.is_side_by_side() && !gives_parts(layer.stages.back());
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
    const auto is_free = [&](const View& output) {
      return views_of(output.buffer) == 1 && uses_so_far[output.buffer] == 1 &&
             overwritten[output.buffer] == output.buffer;
    };
    for (const Stage& stage : layer.stages) {
      if (!writes_where_it_reads(layer, stage)) continue;
      for (const View& operand : stage.operands) {
        if (uses_so_far[operand.buffer] < uses[operand.buffer] || views_of(operand.buffer) != 1)
          continue;
        const auto heir = std::ranges::find_if(stage.outputs, [&](const View& output) {
          return is_free(output) && lie_alike(plan, operand, output);
        });
        if (heir != stage.outputs.end()) overwritten[heir->buffer] = operand.buffer;
      }
    }
  }
  return overwritten;
}

}  // namespace qfuse::plan
