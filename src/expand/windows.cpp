#include "expand/windows.h"

#include <algorithm>

#include "core/error.h"
#include "core/limits.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "expand/terms.h"
#include "graph/reference/taps.h"

namespace qfuse::expand {

using namespace graph;

namespace {

Term table_of_taps(Builder& builder, const Window& window, bool is_inverse) {
  const std::int64_t taps = reference::volume(window, &WindowAxis::kernel);
  const std::int64_t inputs = reference::volume(window, &WindowAxis::input);
  const std::int64_t outputs = reference::volume(window, &WindowAxis::output);
  if (std::max(inputs, outputs) > limits::kTableEntries / taps)
    fail("it needs a table of {} taps for {} pixels; qfuse's limit is {} entries", taps,
         std::max(inputs, outputs), limits::kTableEntries);

  Tensor table(DType::i32, {taps, is_inverse ? inputs : outputs});
  const std::span entries = table.values<std::int32_t>();
  std::ranges::fill(entries, static_cast<std::int32_t>(is_inverse ? outputs : inputs));
  const reference::Taps reads(window, 0, outputs);
  for (std::int64_t tap = 0; tap < taps; ++tap)
    for (std::int64_t output = 0; output < outputs; ++output) {
      const std::int64_t input = reads.offset(output, tap);
      if (input < 0) continue;
      entries[is_inverse ? tap * inputs + input : tap * outputs + output] =
          static_cast<std::int32_t>(is_inverse ? output : input);
    }
  return builder.constant(std::move(table));
}

}  // namespace

Term targets_of_taps(Builder& builder, const Window& window) {
  return table_of_taps(builder, window, false);
}

Term sources_of_taps(Builder& builder, const Window& window) {
  return table_of_taps(builder, window, true);
}

Term gather_patches(const Term& x, const Term& table) {
  const Count pixels = volume(*x.builder, {x.extents.begin() + 2, x.extents.end()});
  return gather(pad(reshape(x, {x.extent(0), x.extent(1), pixels}), 2, 1, 0), table, 2);
}

}  // namespace qfuse::expand
