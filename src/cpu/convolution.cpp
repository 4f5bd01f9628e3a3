#include <algorithm>
#include <array>
#include <numeric>

#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/patches.h"
#include "cpu/product_shape.h"
#include "cpu/routine.h"
#include "cpu/weights.h"

namespace qfuse::cpu {
namespace {

/// A block of patches stays in the L2 cache while each panel of weights is used on all its rows.
constexpr std::int64_t kBlockBytes = 256 << 10;
constexpr std::int64_t kMostBlockRows = 4 * kTileRows;

/// The unit of work is one block of pixels times kTileChannels filters. A thread gets neighbouring
/// units, and packs a block's patches once for all of them.
class Convolution final : public Routine {
 public:
  Convolution(const plan::Stage& stage, const plan::Convolution& conv, const Kernels& kernels)
      : shape_(conv, kernels),
        multiply_(shape_.on_codes ? kernels.multiply_codes : kernels.multiply_floats),
        weights_(conv, shape_, kernels),
        packer_(stage.input, conv, shape_, kernels),
        epilogue_(stage, kernels),
        pixels_per_sample_(plan::volume(conv.window.output)),
        block_rows_(std::min(round_up(ceil_div(kBlockBytes, packer_.pitch_bytes()), kProductRows),
                             kMostBlockRows)) {}

  std::string_view family() const override { return "gemm"; }

  std::int64_t scratch_bytes() const override {
    return epilogue_.scratch_bytes() + block_rows_ * packer_.pitch_bytes();
  }

  void run(const Frame& frame) const override {
    const std::int64_t pixels = frame.samples * pixels_per_sample_;
    const std::int64_t per_group = ceil_div(shape_.filters, kTileChannels);
    const std::int64_t across = shape_.groups * per_group;
    const std::int64_t blocks = count_blocks(pixels, across, frame.threads);
    const auto start_of = [&](std::int64_t block) {
      return std::min(block * ceil_div(pixels, kProductRows) / blocks * kProductRows, pixels);
    };

    PatchBlock packed{};
    std::array<std::uint32_t, kMostBlockRows> patch_sums{};
    frame.work->share(blocks * across, frame.threads, [&](std::int64_t unit) {
      const std::int64_t first = start_of(unit / across);
      const PatchBlock block{unit % across / per_group, first, start_of(unit / across + 1) - first};
      if (block != packed) {
        packer_.pack(frame, block, patches(frame));
        if (weights_.needs_patch_sums()) packer_.sum(patches(frame), block.rows, patch_sums.data());
        packed = block;
      }
      multiply_block(frame, block, unit % per_group * kTileChannels, patch_sums.data());
    });
  }

 private:
  std::byte* patches(const Frame& frame) const { return frame.scratch + epilogue_.scratch_bytes(); }

  /// Enough to fit the cache; more where that gives each thread the same number of units.
  std::int64_t count_blocks(std::int64_t pixels, std::int64_t across, std::int64_t threads) const {
    const std::int64_t fewest = ceil_div(pixels, block_rows_);
    const std::int64_t even = round_up(fewest, threads / std::gcd(threads, across));
    return std::max(fewest, std::min(even, pixels / (2 * kProductRows)));
  }

  void multiply_block(const Frame& frame, const PatchBlock& block, std::int64_t filter,
                      const std::uint32_t* patch_sums) const {
    const std::int64_t filters = std::min(kTileChannels, shape_.filters - filter);
    for (std::int64_t row = 0; row < block.rows; row += kTileRows) {
      const std::int64_t rows = std::min(kTileRows, block.rows - row);
      for (std::int64_t column = 0; column < filters; column += weights_.panel_filters()) {
        Product product = weights_.panel(block.group, filter + column);
        product.patches = patches(frame) + row * packer_.pitch_bytes();
        product.patch_pitch = packer_.pitch_bytes() / 4;
        product.patch_sums = patch_sums + row;
        multiply_({rows, std::min(weights_.panel_filters(), filters - column)}, product,
                  TileEpilogue::source(frame) + column);
      }
      epilogue_.run(frame, {block.pixel + row, block.group * shape_.filters + filter},
                    {rows, filters});
    }
  }

  ProductShape shape_;
  decltype(Kernels::multiply_codes) multiply_;
  PackedWeights weights_;
  PatchPacker packer_;
  TileEpilogue epilogue_;
  std::int64_t pixels_per_sample_;
  std::int64_t block_rows_;
};

}  // namespace

std::unique_ptr<const Routine> make_convolution(const plan::Stage& stage,
                                                const plan::Convolution& conv,
                                                const Kernels& kernels) {
  return std::make_unique<Convolution>(stage, conv, kernels);
}

}  // namespace qfuse::cpu
