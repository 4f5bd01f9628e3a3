#include <algorithm>
#include <array>

#include "core/elements.h"
#include "cuda/device/cost.h"
#include "cuda/device/fragments/multiplier.h"
#include "cuda/device/sweep/sweep.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kBandedWarps = 8;
constexpr std::int64_t kPatches = 16;
constexpr std::int64_t kFewestTaps = 16;
constexpr std::int64_t kMostBandRegisters = 64;
constexpr std::int64_t kMostHeldPieces = 24;

/// Of four words, under a patch.
std::int64_t groups_of(const plan::Window& window) {
  return ceil_div(inputs_under(window, 2, 4), 4);
}

/// The settings of banded.cuh.
struct BandedShape {
  std::int64_t rows;
  std::int64_t across;
  std::int64_t bands;
  std::int64_t samples;
  std::int64_t planes;
  std::int64_t row_words = 0;
  std::int64_t sample_words = 0;
  std::int64_t plane_words = 0;
  std::int64_t blocks_per_sm = 0;

  std::int64_t slice() const { return 2 * planes; }
  std::int64_t shared_bytes() const { return 4 * planes * plane_words; }
  std::int64_t stage_rows(const plan::Window& window) const {
    return inputs_under(window, 1, bands * rows);
  }
  std::int64_t stage_columns(const plan::Window& window) const {
    return 4 * (across - 1 + groups_of(window));
  }
  /// Rows of the stage that the block's threads load at once.
  std::int64_t row_step(const plan::Window& window) const {
    return 128 * kBandedWarps / planes / (samples * stage_columns(window));
  }
  std::int64_t held_pieces(const plan::Window& window) const {
    return ceil_div(stage_rows(window), row_step(window));
  }

  plan::Spatial tiles(const plan::Window& window) const {
    return {1, ceil_div(window.output[1], bands * rows), ceil_div(window.output[2], 4 * across)};
  }
  std::int64_t blocks(const plan::Convolution& conv, std::int64_t batch) const {
    return ceil_div(batch, samples) * plan::volume(tiles(conv.window)) *
           ceil_div(conv.filters(), slice());
  }

  /// Passes through the banks for the two matrices of one group.
  std::int64_t passes() const {
    std::array<std::array<std::int64_t, 8>, 2> uses{};
    for (std::int64_t patch = 0; patch < samples * bands * across; ++patch) {
      const std::int64_t word = patch / (bands * across) * sample_words +
                                patch / across % bands * rows * row_words + patch % across * 4;
      ++uses.at(patch / 8).at(word / 4 % 8);
    }
    return std::ranges::max(uses[0]) + std::max<std::int64_t>(std::ranges::max(uses[1]), 1);
  }
};

/// With the least padding that gives the fewest conflicts between the patches.
BandedShape with_pitches(BandedShape shape, const plan::Convolution& conv) {
  const plan::Window& window = conv.window;
  BandedShape best = shape;
  for (std::int64_t i = 0; i < 32; ++i) {
    shape.row_words = shape.stage_columns(window) + 4 * (i / 8);
    shape.sample_words = shape.stage_rows(window) * shape.row_words + 4 * (i % 8);
    if (i == 0 || shape.passes() < best.passes()) best = shape;
  }
  // Then the planes of two neighbouring threads start half of the banks apart.
  const std::int64_t sum_words = 4 * kPatches * best.rows * 2;
  best.plane_words = round_up(std::max(best.samples * best.sample_words, sum_words) + 4, 8) - 4;
  return best;
}

std::int64_t registers_of(const BandedShape& shape, const plan::Convolution& conv) {
  constexpr std::int64_t kOtherRegisters = 24;
  const std::int64_t bands = conv.window.kernel[1] * groups_of(conv.window);
  return kOtherRegisters +
         std::max(bands + 4 * shape.held_pieces(conv.window), bands + 4 * shape.rows);
}

double estimate_of(const BandedShape& shape, const plan::Layer& layer, const Target& target) {
  constexpr double kProductCycles = 1.75;  // Of a multiprocessor, for two groups.
  constexpr double kPieceInstructions = 9;
  constexpr double kPixelInstructions = 10;
  constexpr double kSetupInstructions = 120;
  const plan::Convolution& conv = geometry_of(layer);
  const plan::Window& window = conv.window;
  const std::int64_t groups = groups_of(window);

  // Of one plane.
  const double products = real(shape.rows * window.kernel[1] * groups) / 2;
  const double matrices = real(inputs_under(window, 1, shape.rows) * groups);
  const double words = real(4 * shape.held_pieces(window) * kBandedWarps) / real(shape.planes);
  const double results = real(4 * shape.rows);
  const double issue = products + matrices / 2 + words / 4 * kPieceInstructions +
                       results * (cost::instructions(layer.head().epilogue) + 1) +
                       real(shape.rows) / 2 * kPixelInstructions + kSetupInstructions;
  const double shared = matrices * real(shape.passes()) + words + 2 * results;
  const double busy =
      real(shape.planes) *
      cost::overlapped(std::max(kProductCycles * products, shared), issue / cost::kSchedulers, 0.5);

  const std::int64_t sm_blocks =
      ceil_div(shape.blocks(conv, layer.input().extent.batch), target.multiprocessors);
  const double lone = cost::kLoadCycles + real(shape.planes / kBandedWarps) * 3 * issue;
  return cost::microseconds(
      layer, cost::overlapped(real(sm_blocks) * busy,
                              real(ceil_div(sm_blocks, shape.blocks_per_sm)) * lone, 0.5));
}

class BandedTactic final : public Tactic {
 public:
  BandedTactic(const plan::Layer& layer, const Target& target, const BandedShape& shape)
      : Tactic(kBanded.name,
               formatted("{}x{}x{}x{} rows={}", shape.samples, shape.bands * shape.rows,
                         4 * shape.across, shape.slice(), shape.rows),
               estimate_of(shape, layer, target)),
        shape_(shape) {}

  std::string source(const plan::Layer& layer) const override {
    const plan::Convolution& conv = geometry_of(layer);
    return KernelSource(layer)
        .window("kWindow", conv.window)
        .sizes("kTiles", shape_.tiles(conv.window))
        .integer("kRows", shape_.rows)
        .integer("kAcross", shape_.across)
        .integer("kBands", shape_.bands)
        .integer("kSamples", shape_.samples)
        .integer("kPlanes", shape_.planes)
        .integer("kWarps", kBandedWarps)
        .integer("kRowWords", shape_.row_words)
        .integer("kSampleWords", shape_.sample_words)
        .integer("kPlaneWords", shape_.plane_words)
        .integer("kBlocksPerSm", shape_.blocks_per_sm)
        .integer("kPaddedChannels", padded_channels(conv))
        .include(family());
  }

  /// As Bands in banded.cuh reads them.
  Constants pack(const plan::Layer& layer) const override {
    const plan::Convolution& conv = geometry_of(layer);
    const std::int64_t height = conv.window.kernel[1];
    const std::int64_t width = conv.window.kernel[2];
    Tensor packed(conv.operand_type, {padded_channels(conv) / 2, width, round_up(height, 4), 2});
    for (std::int64_t i = 0; i < conv.weights.size(); ++i) {
      const std::int64_t channel = i / (height * width);
      const std::int64_t word =
          (channel / 2 * width + i % width) * round_up(height, 4) + i / width % height;
      std::copy_n(&conv.weights.bytes()[2 * i], 2, &packed.bytes()[4 * word + channel % 2 * 2]);
    }
    return {packed, padded_tables(layer.head(), padded_channels(conv))};
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = shape_.blocks(geometry_of(layer), samples),
            .threads = 32 * kBandedWarps,
            .shared_bytes = shape_.shared_bytes()};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<BandedTactic>(*this);
  }

 private:
  std::int64_t padded_channels(const plan::Convolution& conv) const {
    return round_up(conv.filters(), shape_.slice());
  }

  BandedShape shape_;
};

/// With fewer taps or with a stride, the passes through shared memory cost more than the tensor
/// cores save.
bool takes(const plan::Layer& layer, const Target& target) {
  const auto* conv = layer.as<plan::Convolution>();
  if (!conv || !plan::is_depthwise(*conv)) return false;
  const plan::Window& window = conv->window;
  const plan::View& input = layer.input();
  return is_half(conv->operand_type) && runs_on_tensor_cores(*conv, target) &&
         plan::is_flat(window) && window.stride[1] == 1 && window.stride[2] == 1 &&
         plan::volume(window.kernel) >= kFewestTaps &&
         window.kernel[1] * groups_of(window) <= kMostBandRegisters &&
         input.type == conv->operand_type && input.extent.channels == conv->filters() &&
         has_aligned_pixels(input) && conv->filters() % 8 == 0;
}

Verdict applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::Convolution& conv = geometry_of(layer);
  const plan::Spatial& size = conv.window.output;
  Tactics found;
  for (const std::int64_t rows : even_parts(size[1], {2, 4, 8, 14}))
    for (const std::int64_t across : even_parts(ceil_div(size[2], 4), {2, 4, 8, 16})) {
      const std::int64_t bands = *even_parts(ceil_div(size[1], rows), {kPatches / across}).begin();
      const std::int64_t samples =
          std::min(kPatches / (across * bands), layer.input().extent.batch);
      for (const std::int64_t planes : {8, 16}) {
        BandedShape shape = with_pitches({rows, across, bands, samples, planes}, conv);
        if (shape.row_step(conv.window) == 0) continue;
        shape.blocks_per_sm =
            resident_blocks(target, 32 * kBandedWarps, registers_of(shape, conv),
                            shape.shared_bytes(), shape.blocks(conv, layer.input().extent.batch));
        if (shape.blocks_per_sm > 0 && shape.held_pieces(conv.window) <= kMostHeldPieces)
          found.push_back(std::make_shared<BandedTactic>(layer, target, shape));
      }
    }
  return found;
}

}  // namespace

const Family kBanded{"banded", takes, applies, tactics};

}  // namespace qfuse::cuda
