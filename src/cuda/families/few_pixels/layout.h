#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cuda/target.h"
#include "plan/ir/layer.h"

// How few_pixels.cuh divides a layer among blocks and warps, and what that costs.

namespace qfuse::cuda::few_pixels {

constexpr std::int64_t kWarps = 8;
constexpr std::int64_t kThreads = 32 * kWarps;

/// Of one stage in one block. A tile is 16 filters, and a step 32 bytes of the reduction.
struct Product {
  std::int64_t slice = 0;       ///< The block's filters.
  std::int64_t groups = 1;      ///< Warps that divide those. The others divide the steps.
  std::int64_t warp_tiles = 0;  ///< Of one warp.
  std::int64_t warp_steps = 0;
  std::int64_t tap_steps = 0;
  std::int64_t steps = 0;

  /// Places in the block's rows of pixels, in bytes.
  std::int64_t source_at = 0;
  std::int64_t source_pitch = 0;
  std::int64_t kept_at = 0;
  std::int64_t kept_pitch = 0;
  std::int64_t kept = -1;  ///< The output that later stages read, if any.

  std::int64_t splits() const { return kWarps / groups; }
  std::int64_t weight_bytes() const { return 16 * kThreads * warp_tiles * warp_steps; }
};

struct Layout {
  std::int64_t pixels = 0;  ///< The columns of a product: 8, 16 or 32.
  plan::Spatial tile{1, 1, 1};
  plan::Spatial loaded{1, 1, 1};  ///< The input under it.
  std::int64_t slices = 1;
  std::int64_t cluster = 1;  ///< All slices, if they exchange results.
  std::vector<Product> products;
  std::int64_t row_bytes = 0;
  std::int64_t sum_bytes = 0;
  std::int64_t blocks_per_sm = 1;
  std::int64_t most_tiles = 1;  ///< That run at once. Blocks go round for more.

  std::int64_t shared_bytes() const;
  plan::Spatial tiles_of_a_sample(const plan::Layer& layer) const;
  std::int64_t tiles(const plan::Layer& layer, std::int64_t samples) const;
};

/// Nothing if the weights do not fit the registers, or the pixels shared memory.
std::optional<Layout> lay_out(const plan::Layer& layer, const Target& target, std::int64_t pixels,
                              std::int64_t slices);

double estimate_us(const plan::Layer& layer, const Target& target, const Layout& layout);

}  // namespace qfuse::cuda::few_pixels
