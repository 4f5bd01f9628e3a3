#include <algorithm>
#include <array>
#include <numeric>

#include "core/frames.h"
#include "core/math.h"
#include "cpu/epilogue.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

class FrameFitter final : public Routine {
 public:
  FrameFitter(const plan::Stage& stage, const Kernels& kernels)
      : op_(*stage.as<plan::FitFrame>()),
        input_(stage.input),
        extent_(stage.outputs.front().extent),
        epilogue_(stage, kernels) {}

  std::string_view family() const override { return "fit_frame"; }
  std::int64_t scratch_bytes() const override { return epilogue_.scratch_bytes(); }

  void run(const Frame& frame) const override {
    const std::int64_t pixels = frame.samples * plan::volume(extent_.spatial);
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(frame.buffers[input_.buffer]);
    frame.work->share(ceil_div(pixels, kTileRows), frame.threads, [&](std::int64_t unit) {
      const Corner corner{unit * kTileRows, 0};
      const Tile tile{std::min(kTileRows, pixels - corner.pixel), extent_.channels};
      Pixel pixel(corner.pixel, extent_.spatial);
      for (std::int64_t row = 0; row < tile.rows; ++row, pixel.advance())
        std::ranges::copy(
            in_channels(mean_colour(bytes + input_.index(pixel.sample, 0, {0, 0, 0}), pixel.at)),
            TileEpilogue::source(frame) + row * kTileChannels);
      epilogue_.run(frame, corner, tile);
    });
  }

 private:
  using Colour = std::array<float, 3>;

  Colour colour_at(const std::uint8_t* bytes, std::int64_t y, std::int64_t x) const {
    const auto level = [&](std::int64_t row, std::int64_t column) {
      return static_cast<float>(bytes[row * input_.stride.spatial[1] + column]);
    };
    if (!is_nv12(op_.pixels)) {
      const int red = op_.pixels == PixelFormat::bgr ? 2 : 0;
      return {level(y, 3 * x + red), level(y, 3 * x + 1), level(y, 3 * x + 2 - red)};
    }
    const float luma = gains_.y * std::max(level(y, x) - 16, 0.0F);
    const float u = level(op_.rows.length + y / 2, x & ~1) - 128;
    const float v = level(op_.rows.length + y / 2, x | 1) - 128;
    Colour colour{luma + gains_.red_v * v, luma + gains_.green_u * u + gains_.green_v * v,
                  luma + gains_.blue_u * u};
    for (float& one : colour) one = std::clamp(one, 0.0F, 255.0F);
    return colour;
  }

  Colour mean_colour(const std::uint8_t* bytes, const plan::Spatial& at) const {
    const FittedAxis::Taps& rows = row_taps_[at[1]];
    const FittedAxis::Taps& columns = column_taps_[at[2]];
    if (rows.weights.empty() || columns.weights.empty())
      return {kLetterboxGrey, kLetterboxGrey, kLetterboxGrey};
    Colour mean{};
    for (std::int64_t y = rows.first; const float down : rows.weights) {
      Colour line{};
      for (std::int64_t x = columns.first; const float across : columns.weights) {
        const Colour colour = colour_at(bytes, y, x++);
        for (int i = 0; i < 3; ++i) line[i] += across * colour[i];
      }
      for (int i = 0; i < 3; ++i) mean[i] += down * line[i];
      ++y;
    }
    return mean;
  }

  Colour in_channels(const Colour& rgb) const {
    if (op_.channels == plan::FitFrame::Channels::grey)
      return {std::inner_product(rgb.begin(), rgb.end(), kGreyShares.begin(), 0.0F)};
    return op_.channels == plan::FitFrame::Channels::bgr ? Colour{rgb[2], rgb[1], rgb[0]} : rgb;
  }

  const plan::FitFrame& op_;
  const plan::View& input_;
  plan::Axes extent_;
  TileEpilogue epilogue_;
  YuvGains gains_ = yuv_gains(op_.pixels);
  std::vector<FittedAxis::Taps> row_taps_ = op_.rows.taps();
  std::vector<FittedAxis::Taps> column_taps_ = op_.columns.taps();
};

}  // namespace

std::unique_ptr<const Routine> make_fit_frame(const plan::Stage& stage, const Kernels& kernels) {
  return std::make_unique<FrameFitter>(stage, kernels);
}

}  // namespace qfuse::cpu
