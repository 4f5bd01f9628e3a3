#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cuda/jit/source.h"
#include "cuda/tactic.h"

namespace qfuse::cuda {

/// How a family cuts the output into tiles and loads their input: the twin of its Tiling in CUDA.
struct Tiling {
  std::string name;                  ///< Tells apart a family's tilings of one size; may be empty.
  std::int64_t load_rows;            ///< Pixels that one load brings.
  std::int64_t taps_per_load;        ///< Filter taps that one load serves.
  bool keeps_samples_apart = false;  ///< Whether each sample has count(1) tiles of its own.
  bool consecutive = false;          ///< Whether a block takes a run of tiles, always forwards.
  double reread_bytes = 0;           ///< What its order of tiles fetches from memory twice.
  std::function<std::int64_t(std::int64_t samples)> count;
  std::function<InputMap(std::int64_t samples, std::int64_t channels)> map;
  std::function<void(KernelSource&)> add_constants;
  /// The same tiles for a layer of other sizes, if they suit it. Unset if a stage depends on those.
  std::function<std::optional<Tiling>(const plan::Layer&)> resized;
};

/// A family's tilings with tiles of `rows` output pixels, a multiple of 64.
using Tilings = std::vector<Tiling> (*)(const plan::Layer& layer, std::int64_t rows);

// Each is defined with its family, and only for layers to which that applies.
std::vector<Tiling> window_tilings(const plan::Layer& layer, std::int64_t rows);
std::vector<Tiling> gathered_tilings(const plan::Layer& layer, std::int64_t rows);

}  // namespace qfuse::cuda
