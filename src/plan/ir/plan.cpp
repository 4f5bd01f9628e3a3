#include "plan/ir/plan.h"

#include <algorithm>

namespace qfuse::plan {

Tensor Plan::content(BufferId id, std::int64_t largest_batch) const {
  const Buffer& buffer = buffers[id];
  if (!buffer.is_per_sample || largest_batch <= batch) return buffer.content;
  const std::int64_t each = buffer.bytes / batch;
  Tensor repeated(DType::u8, {largest_batch, each});
  for (std::int64_t sample = 0; sample < largest_batch; ++sample)
    std::ranges::copy(buffer.content.bytes().first(each), repeated.bytes().begin() + sample * each);
  return repeated;
}

}  // namespace qfuse::plan
