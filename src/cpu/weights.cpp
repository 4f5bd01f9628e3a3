#include "cpu/weights.h"

#include <algorithm>
#include <cstring>

#include "core/elements.h"
#include "core/math.h"

namespace qfuse::cpu {

PackedWeights::PackedWeights(const plan::Convolution& conv, const ProductShape& shape,
                             const Kernels& kernels)
    : shape_(shape),
      panel_filters_(std::min(kernels.panel_filters, round_up(shape.filters, kernels.lanes))),
      padded_filters_(round_up(shape.filters, panel_filters_)),
      words_(DType::i32, {shape.groups, padded_filters_, shape.words}) {
  if (!shape.on_codes) {
    pack_floats(conv);
  } else if (shape.terms_per_word == 4) {
    pack_codes<std::int8_t>(conv, kernels.code_shift);
  } else {
    pack_codes<std::int16_t>(conv, kernels.code_shift);
  }
}

Product PackedWeights::panel(std::int64_t group, std::int64_t filter) const {
  const std::int64_t first = group * shape_.filters + filter;
  return {
      .words = shape_.words,
      .weights = &words_.values<std::int32_t>()[(group * padded_filters_ + filter) * shape_.words],
      .panel_filters = panel_filters_,
      .offsets = offsets_.empty() ? nullptr : &offsets_[first],
      .zero_points = zero_points_.empty() ? nullptr : &zero_points_[first]};
}

template <class Term>
void PackedWeights::pack_codes(const plan::Convolution& conv, std::int32_t code_shift) {
  const std::int32_t shift = conv.weights.type() == DType::u8 ? 128 : 0;
  const std::int64_t input_zero_point =
      conv.input_zero_point - code_range(conv.operand_type).lowest;
  const std::int64_t channels = conv.channels_per_group();
  const std::uint8_t* code = conv.weights.values<std::uint8_t>().data();
  offsets_.resize(conv.filters() + kTileChannels);
  zero_points_.resize(offsets_.size());

  std::vector<Term> terms(shape_.words * shape_.terms_per_word);
  for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
    const std::int32_t zero_point =
        (conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter]) - shift;
    std::fill_n(terms.begin(), shape_.terms, static_cast<Term>(zero_point));
    const std::int64_t group = filter / (conv.filters() / conv.groups);
    std::int64_t sum = 0;
    for (std::int64_t tap = group * channels % shape_.channels; tap < shape_.terms;
         tap += shape_.channels) {
      for (std::int64_t channel = 0; channel < channels; ++channel) {
        const auto weight = static_cast<std::int8_t>(*code++ - shift);
        terms[tap + channel] = weight;
        sum += weight - zero_point;
      }
    }
    place(filter, terms.data());
    const std::int64_t all_terms = sum + zero_point * shape_.terms;
    offsets_[filter] = static_cast<std::uint32_t>(code_shift * all_terms - input_zero_point * sum);
    zero_points_[filter] = static_cast<std::uint32_t>(zero_point);
  }
  if (std::count(zero_points_.begin(), zero_points_.end(), 0) == std::ssize(zero_points_))
    zero_points_.clear();
}

void PackedWeights::pack_floats(const plan::Convolution& conv) {
  const std::vector<float> values = to_floats(conv.weights);
  for (std::int64_t filter = 0; filter < conv.filters(); ++filter)
    place(filter, &values[filter * shape_.terms]);
}

void PackedWeights::place(std::int64_t filter, const void* words) {
  const std::int64_t padded = filter / shape_.filters * padded_filters_ + filter % shape_.filters;
  const std::int64_t column = padded % panel_filters_;
  std::int32_t* to = &words_.values<std::int32_t>()[(padded - column) * shape_.words + column];
  for (std::int64_t word = 0; word < shape_.words; ++word)
    std::memcpy(to + word * panel_filters_, static_cast<const char*>(words) + word * sizeof *to,
                sizeof *to);
}

}  // namespace qfuse::cpu
