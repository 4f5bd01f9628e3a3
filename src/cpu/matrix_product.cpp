#include <algorithm>

#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/matrix.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

/// A unit of work is kTileChannels columns of some rows of a few neighbouring matrices. It packs
/// the columns once, as the panels of the convolutions' float kernel, and the rows a tile at a
/// time.
///
/// Rows run along the channels or the height. In the second case the channels count matrices, such
/// as attention's heads, and the epilogue wants those side by side.
class MatrixProduct final : public Routine {
 public:
  MatrixProduct(const plan::Stage& stage, const Kernels& kernels)
      : stage_(stage),
        product_(std::get<plan::MatrixProduct>(stage.operation)),
        kernels_(kernels),
        epilogue_(stage, kernels),
        extent_(stage.outputs.front().extent),
        rows_are_channels_(product_.row_axis == plan::kChannelAxis),
        rows_(along(extent_, product_.row_axis)),
        terms_(stage.input.extent.spatial[2]),
        channels_(rows_are_channels_ ? 1 : extent_.channels),
        unit_channels_(std::clamp<std::int64_t>(kMostPanelFloats / (terms_ * kTileChannels), 1,
                                                std::min(channels_, kernels.lanes))) {}

  std::string_view family() const override { return "matrix_product"; }

  std::int64_t scratch_bytes() const override {
    const std::int64_t floats = kTileRows * kRun + kTileSize + unit_channels_ * kTileSize +
                                unit_channels_ * terms_ * kTileChannels;
    return epilogue_.scratch_bytes() + floats * std::int64_t{sizeof(float)};
  }

  void run(const Frame& frame) const override {
    const std::int64_t per_sample =
        rows_are_channels_ ? extent_.spatial[0] * extent_.spatial[1] : extent_.spatial[0];
    const std::int64_t deep = ceil_div(channels_, unit_channels_);
    const std::int64_t across = ceil_div(extent_.spatial[2], kTileChannels);
    const std::int64_t strips = frame.samples * per_sample * deep * across;
    const std::int64_t unit_rows =
        round_up(ceil_div(rows_, ceil_div(2 * frame.threads, strips)), kTileRows);
    const std::int64_t down = ceil_div(rows_, unit_rows);
    frame.work->share(strips * down, frame.threads, [&](std::int64_t unit) {
      const std::int64_t strip = unit / down;
      const std::int64_t place = strip / (deep * across);
      plan::Axes first{place / per_sample, strip / across % deep * unit_channels_};
      first.spatial = {place % per_sample, 0, strip % across * kTileChannels};
      if (rows_are_channels_) {
        first.spatial[1] = first.spatial[0] % extent_.spatial[1];
        first.spatial[0] /= extent_.spatial[1];
      }
      const std::int64_t top = unit % down * unit_rows;
      run_unit(frame, first, top, std::min(top + unit_rows, rows_));
    });
  }

 private:
  static constexpr std::int64_t kRun = plan::MatrixProduct::kTermsInRun;
  static constexpr std::int64_t kMostPanelFloats = 1 << 18;

  /// Parts of the thread's scratch.
  struct Buffers {
    float* patches;  ///< kTileRows x kRun of the left factor.
    float* tile;
    float* sums;    ///< A tile for each of the unit's matrices.
    float* panels;  ///< Terms x kTileChannels of the right factor, for each of those.
  };

  Buffers buffers_in(const Frame& frame) const {
    auto* patches = reinterpret_cast<float*>(frame.scratch + epilogue_.scratch_bytes());
    float* tile = patches + kTileRows * kRun;
    return {patches, tile, tile + kTileSize, tile + (1 + unit_channels_) * kTileSize};
  }

  void load(const Frame& frame, const plan::View& view, std::int32_t zero_point,
            const plan::Axes& corner, Tile size, float* out, std::int64_t pitch) const {
    load_matrix(kernels_, frame, matrix_at(view, corner, product_.row_axis, zero_point), size,
                buffers_in(frame).tile, out, pitch);
  }

  /// `first` is the unit's first column, in row 0 of its first matrix.
  void run_unit(const Frame& frame, const plan::Axes& first, std::int64_t top,
                std::int64_t bottom) const {
    const Buffers buffers = buffers_in(frame);
    const std::int64_t matrices = std::min(unit_channels_, channels_ - first.channels);
    const std::int64_t columns = std::min(kTileChannels, extent_.spatial[2] - first.spatial[2]);
    const auto panel = [&](std::int64_t matrix) {
      return buffers.panels + matrix * terms_ * kTileChannels;
    };
    for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
      plan::Axes corner = first;
      corner.channels += matrix;
      load(frame, stage_.operands.front(), product_.right_zero_point, corner, {terms_, columns},
           panel(matrix), kTileChannels);
    }
    for (std::int64_t row = top; row < bottom; row += kTileRows) {
      const Tile tile{std::min(kTileRows, bottom - row), columns};
      plan::Axes start = first;
      along(start, product_.row_axis) = row;
      for (std::int64_t matrix = 0; matrix < matrices; ++matrix) {
        plan::Axes corner = start;
        corner.channels += matrix;
        multiply(frame, corner, tile, panel(matrix), buffers.sums + matrix * kTileSize);
      }
      finish(frame, start, tile, matrices);
    }
  }

  void multiply(const Frame& frame, plan::Axes corner, Tile tile, const float* panel,
                float* sums) const {
    const Buffers buffers = buffers_in(frame);
    for (std::int64_t term = 0; term < terms_; term += kRun) {
      corner.spatial[2] = term;
      const std::int64_t count = std::min(kRun, terms_ - term);
      load(frame, stage_.input, product_.left_zero_point, corner, {tile.rows, count},
           buffers.patches, kRun);
      float* out = term == 0 ? sums : buffers.tile;
      multiply_panel(kernels_, tile, buffers.patches, kRun, count, panel + term * kTileChannels,
                     out);
      if (term > 0) kernels_.scaled_sum(tile, out, 1, sums, sums);
    }
  }

  /// The epilogue's tiles have a row for each column of the product.
  void finish(const Frame& frame, const plan::Axes& start, Tile tile, std::int64_t matrices) const {
    const plan::Spatial& size = extent_.spatial;
    const std::int64_t first_pixel =
        ((start.batch * size[0] + start.spatial[0]) * size[1] + start.spatial[1]) * size[2] +
        start.spatial[2];
    const std::int64_t channels = rows_are_channels_ ? tile.rows : matrices;
    const std::int64_t channel_step = rows_are_channels_ ? kTileChannels : kTileSize;
    float* source = TileEpilogue::source(frame);
    for (std::int64_t line = 0; line < (rows_are_channels_ ? 1 : tile.rows); ++line) {
      const float* sums = buffers_in(frame).sums + line * kTileChannels;
      for (std::int64_t left = 0; left < tile.channels; left += kTileRows) {
        const std::int64_t pixels = std::min(kTileRows, tile.channels - left);
        for (std::int64_t channel = 0; channel < channels; ++channel)
          for (std::int64_t pixel = 0; pixel < pixels; ++pixel)
            source[pixel * kTileChannels + channel] = sums[channel * channel_step + left + pixel];
        epilogue_.run(frame, {first_pixel + line * size[2] + left, start.channels},
                      {pixels, channels});
      }
    }
  }

  const plan::Stage& stage_;
  const plan::MatrixProduct& product_;
  const Kernels& kernels_;
  TileEpilogue epilogue_;
  plan::Axes extent_;
  bool rows_are_channels_;
  std::int64_t rows_;
  std::int64_t terms_;
  std::int64_t channels_;       ///< Those that count matrices.
  std::int64_t unit_channels_;  ///< How many of them a unit has.
};

}  // namespace

std::unique_ptr<const Routine> make_matrix_product(const plan::Stage& stage,
                                                   const Kernels& kernels) {
  return std::make_unique<MatrixProduct>(stage, kernels);
}

}  // namespace qfuse::cpu
