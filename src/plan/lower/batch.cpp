#include "plan/lower/batch.h"

#include <algorithm>

#include "plan/ir/walk.h"

namespace qfuse::plan {
namespace {

bool is_shared_by_rows(const Buffer& buffer, const View& view) {
  return buffer.role == Buffer::Role::constant && view.stride.batch == 0;
}

bool repeats_for_each_sample(const Tensor& content, std::int64_t samples) {
  const std::span<const std::byte> bytes = content.bytes();
  const std::size_t each = bytes.size() / samples;
  return std::ranges::equal(bytes.subspan(each), bytes.first(bytes.size() - each));
}

/// Whether more samples only add rows to it: each has its own run of them, and they fill the buffer
/// in order.
bool grows_by_rows(const Plan& plan, const View& view) {
  const Buffer& buffer = plan.buffers[view.buffer];
  if (view.extent.batch % plan.batch != 0) return false;
  if (is_shared_by_rows(buffer, view) || view.extent.batch == 1) return true;
  return view.extent.batch * view.stride.batch * size_of(view.type) == buffer.bytes &&
         (buffer.role != Buffer::Role::constant ||
          repeats_for_each_sample(buffer.content, plan.batch));
}

bool layers_keep_samples_apart(const Plan& plan) {
  bool apart = true;
  for (const Layer& layer : plan.layers)
    for_each_view(layer.head(), [&](const View& view) {
      apart = apart && view.extent.batch == layer.input().extent.batch && grows_by_rows(plan, view);
    });
  return apart;
}

}  // namespace

void free_batch(Plan& plan) {
  plan.batch_is_dynamic = layers_keep_samples_apart(plan);
  if (!plan.batch_is_dynamic) return;
  for (Layer& layer : plan.layers)
    for_each_view(layer.stages.front(), [&](View& view) {
      Buffer& buffer = plan.buffers[view.buffer];
      if (is_shared_by_rows(buffer, view)) return;
      // Until now, the stride of a single row could be anything.
      view.stride.batch = buffer.bytes / size_of(view.type) / view.extent.batch;
      buffer.is_per_sample = buffer.role == Buffer::Role::constant;
    });
}

}  // namespace qfuse::plan
