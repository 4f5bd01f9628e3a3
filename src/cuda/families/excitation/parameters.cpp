#include "cuda/families/excitation/parameters.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kWordBytes = 4;
constexpr std::int64_t kQuadBytes = 16;

/// Some channels, which may reach past the last.
struct Range {
  std::int64_t first;
  std::int64_t count;

  std::int64_t existing(std::int64_t total) const {
    return std::clamp<std::int64_t>(total - first, 0, count);
  }
};

struct InnerCode {
  EpilogueCode pooled;
  EpilogueCode hidden;
  EpilogueCode gate;

  explicit InnerCode(const ExcitationStages& block)
      : pooled(block.averaging ? translate_epilogue(*block.averaging) : EpilogueCode{}),
        hidden(translate_epilogue(block.first)),
        gate(translate_epilogue(block.second)) {}
};

std::int64_t table_slots(const EpilogueCode& code) {
  return std::max<std::int64_t>(std::ssize(code.tables), 1);
}

std::int64_t bytes_of_tables(const EpilogueCode& code, std::int64_t channels) {
  return ceil_div(channels, 4) * table_slots(code) * kQuadBytes;
}

// These fill zeroed memory, and return the end of what they filled.

std::byte* put_tables(std::byte* to, const EpilogueCode& code, Range channels) {
  for (std::int64_t t = 0; t < std::ssize(code.tables); ++t) {
    const std::vector<float>& table = code.tables[t];
    for (std::int64_t i = 0; i < channels.existing(std::ssize(table)); ++i)
      write_element(to, DType::f32, (i / 4 * table_slots(code) + t) * 4 + i % 4,
                    table[channels.first + i]);
  }
  return to + bytes_of_tables(code, channels.count);
}

std::byte* put_matrix(std::byte* to, const MatrixLayout& layout, const plan::Convolution& conv,
                      Range filters, Range channels) {
  const std::int64_t size = size_of(conv.operand_type);
  const std::int64_t row_bytes = channels.existing(conv.channels_per_group()) * size;
  std::byte* weights = to + layout.quads * kQuadBytes;
  for (std::int64_t filter = 0; row_bytes > 0 && filter < filters.existing(conv.filters());
       ++filter) {
    const std::int64_t first =
        (filters.first + filter) * conv.channels_per_group() + channels.first;
    const std::span<const std::byte> row = conv.weights.bytes().subspan(first * size, row_bytes);
    for (std::int64_t word = 0; word * kWordBytes < row_bytes; ++word) {
      const std::int64_t quad =
          (word / layout.team * layout.quads + filter / 4) * layout.team + word % layout.team;
      std::memcpy(weights + quad * kQuadBytes + filter % 4 * kWordBytes, &row[word * kWordBytes],
                  std::min(kWordBytes, row_bytes - word * kWordBytes));
    }
    if (!is_integer_code(conv.operand_type)) continue;
    // It wraps as the kernel's sums do; only the whole sum is known to fit.
    std::uint32_t correction = 0;
    for (const std::byte weight : row)
      correction -= conv.input_zero_point * std::to_integer<std::int8_t>(weight);
    std::memcpy(to + filter * kWordBytes, &correction, kWordBytes);
  }
  return to + layout.bytes();
}

}  // namespace

ExcitationStages::ExcitationStages(const plan::Layer& layer)
    : averaging(layer.head().as<plan::Pooling>() ? &layer.head() : nullptr),
      multiply(layer.stages.back().as<plan::Pointwise>() ? &layer.stages.back() : nullptr),
      first(layer.stages[averaging ? 1 : 0]),
      second(layer.stages[averaging ? 2 : 1]),
      pool(layer.head().as<plan::Pooling>()),
      reduce(std::get<plan::Convolution>(first.operation)),
      expand(std::get<plan::Convolution>(second.operation)) {}

MatrixLayout::MatrixLayout(const Partition& partition, DType type, std::int64_t filters,
                           std::int64_t length)
    : quads(ceil_div(filters, 4)) {
  const std::int64_t words = ceil_div(length, 4) * size_of(type);
  team = partition.team(quads, words);
  steps = ceil_div(words, team);
}

ParameterLayout::ParameterLayout(const Partition& partition, const ExcitationStages& block)
    : reduce(partition, block.reduce.operand_type, block.reduce.filters(), partition.slice()),
      expand(partition, block.expand.operand_type, partition.slice(), block.reduce.filters()) {
  const InnerCode code(block);
  table_bytes = bytes_of_tables(code.pooled, partition.slice()) +
                bytes_of_tables(code.hidden, block.reduce.filters()) +
                bytes_of_tables(code.gate, partition.slice());
}

Constants pack_parameters(const Partition& partition, const ExcitationStages& block) {
  const ParameterLayout layout(partition, block);
  const InnerCode code(block);
  Constants constants{.weights = Tensor(DType::u8, {partition.channel_parts, layout.bytes()})};
  std::byte* next = constants.weights.bytes().data();
  for (std::int64_t part = 0; part < partition.channel_parts; ++part) {
    const Range slice{part * partition.slice(), partition.slice()};
    const Range hidden{0, block.reduce.filters()};
    next = put_tables(next, code.pooled, slice);
    next = put_tables(next, code.hidden, hidden);
    next = put_tables(next, code.gate, slice);
    next = put_matrix(next, layout.reduce, block.reduce, hidden, slice);
    next = put_matrix(next, layout.expand, block.expand, slice, hidden);
  }
  return constants;
}

}  // namespace qfuse::cuda
