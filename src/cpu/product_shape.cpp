#include "cpu/product_shape.h"

#include <algorithm>

#include "core/elements.h"
#include "core/math.h"

namespace qfuse::cpu {
namespace {

std::int64_t groups_to_merge(const plan::Convolution& conv, std::int64_t lanes) {
  std::int64_t count = std::max<std::int64_t>(lanes * conv.groups / conv.filters(), 1);
  while (conv.groups % count != 0) --count;
  return count;
}

}  // namespace

ProductShape::ProductShape(const plan::Convolution& conv, const Kernels& kernels)
    : on_codes(is_integer_code(conv.operand_type)),
      groups(on_codes ? conv.groups / groups_to_merge(conv, kernels.lanes) : conv.groups),
      channels(conv.channels_per_group() * conv.groups / groups),
      filters(conv.filters() / groups),
      terms(plan::volume(conv.window.kernel) * channels),
      terms_per_word(on_codes ? kernels.codes_per_word : 1),
      words(ceil_div(terms, terms_per_word)) {}

}  // namespace qfuse::cpu
