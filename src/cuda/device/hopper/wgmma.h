#pragma once

#include <cstdint>

#include "cuda/device/fragments/filter_tiles.h"

namespace qfuse::cuda {

/// Whether sm_90's tensor cores can multiply the layer's operands at all.
Verdict wgmma_applies(const plan::Layer& layer, const Target& target);

/// With `as_columns`, they are the right side of the product, and its left are filters in
/// registers.
enum class Pixels : std::uint8_t { in_shared_memory, in_registers, as_columns };

/// What is adjacent in shared memory: the terms of one filter, or for halves only, one term of all.
enum class Filters : std::uint8_t { by_rows, by_columns };

/// Defines wgmma(). The instruction names every accumulator register, which no template can spell.
std::string wgmma_function(DType type, std::int64_t width, Pixels pixels,
                           Filters order = Filters::by_rows);

/// For the Config of the product of those stages: the constants of its tiles, and wgmma().
void add_wgmma_constants(KernelSource& source, const plan::Layer& layer, Branches stages,
                         const FilterTiles& tiles);

/// Cycles of the tensor cores for one wgmma of `width` columns. Below 64 columns, reading the
/// operands from shared memory takes longer than multiplying them.
constexpr double wgmma_cycles(std::int64_t width) {
  return width >= 64 ? static_cast<double>(width) / 2 : 16 + static_cast<double>(width) / 4;
}

}  // namespace qfuse::cuda
