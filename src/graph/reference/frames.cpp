#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/interrupt.h"
#include "graph/reference/reference.h"

namespace qfuse::graph::reference {
namespace {

using Colour = std::array<double, 3>;
using Shares = std::vector<std::pair<std::int64_t, double>>;

/// Of the frame's pixels in one of the result, before they are divided by their sum.
Shares shares_in(const FittedAxis& axis, std::int64_t index) {
  const std::int64_t place = index + (axis.scaled - axis.result) / 2;
  if (place < 0 || place >= axis.scaled) return {};
  const double step = static_cast<double>(axis.length) / static_cast<double>(axis.scaled);
  const double centre = (static_cast<double>(place) + 0.5) * step;
  Shares shares;
  for (std::int64_t at = 0; at < axis.length; ++at) {
    const double distance = std::abs(static_cast<double>(at) + 0.5 - centre) / std::max(step, 1.0);
    if (distance < 1) shares.emplace_back(at, 1 - distance);
  }
  return shares;
}

Colour colour_at(const FitFrame& op, const std::uint8_t* frame, std::int64_t pitch, std::int64_t y,
                 std::int64_t x) {
  if (!is_nv12(op.pixels)) {
    Colour colour;
    std::copy_n(frame + y * pitch + 3 * x, 3, colour.begin());
    if (op.pixels == PixelFormat::bgr) std::ranges::reverse(colour);
    return colour;
  }
  // The standards define Y by its shares of red and blue, and U and V by differences from it.
  const double red_share = op.pixels == PixelFormat::nv12 ? 0.299 : 0.2126;
  const double blue_share = op.pixels == PixelFormat::nv12 ? 0.114 : 0.0722;
  const std::uint8_t* pair = frame + (op.rows.length + y / 2) * pitch + x / 2 * 2;
  const double luma = std::max(frame[y * pitch + x] - 16, 0) / 219.0;
  const double blue = luma + (pair[0] - 128) / 112.0 * (1 - blue_share);
  const double red = luma + (pair[1] - 128) / 112.0 * (1 - red_share);
  Colour colour{red, (luma - red_share * red - blue_share * blue) / (1 - red_share - blue_share),
                blue};
  for (double& level : colour) level = 255 * std::clamp(level, 0.0, 1.0);
  return colour;
}

Colour mean_colour(const FitFrame& op, const std::uint8_t* frame, std::int64_t pitch,
                   const Shares& rows, const Shares& columns) {
  Colour mean{};
  double total = 0;
  for (const auto& [y, down] : rows)
    for (const auto& [x, across] : columns) {
      const Colour colour = colour_at(op, frame, pitch, y, x);
      for (int i = 0; i < 3; ++i) mean[i] += down * across * colour[i];
      total += down * across;
    }
  for (double& level : mean) level = total > 0 ? level / total : kLetterboxGrey;
  return mean;
}

}  // namespace

Tensor fit_frames(const FitFrame& op, const Tensor& frames, const Shape& shape) {
  const std::int64_t pitch = count_after(frames.shape(), 1);
  std::vector<Shares> columns;
  for (std::int64_t x = 0; x < shape[3]; ++x) columns.push_back(shares_in(op.columns, x));
  Tensor result(DType::f32, shape);
  for (std::int64_t line = 0; line < shape[0] * shape[2]; ++line) {
    poll_interrupt();
    const std::int64_t sample = line / shape[2];
    const std::int64_t y = line % shape[2];
    const std::uint8_t* frame = &frames.values<std::uint8_t>()[sample * frames.shape()[1] * pitch];
    const Shares rows = shares_in(op.rows, y);
    for (std::int64_t x = 0; x < shape[3]; ++x) {
      Colour colour = mean_colour(op, frame, pitch, rows, columns[x]);
      if (op.channels == FitFrame::Channels::bgr) std::ranges::reverse(colour);
      if (op.channels == FitFrame::Channels::grey)
        colour[0] = 0.299 * colour[0] + 0.587 * colour[1] + 0.114 * colour[2];
      for (std::int64_t channel = 0; channel < shape[1]; ++channel)
        result.values<float>()[((sample * shape[1] + channel) * shape[2] + y) * shape[3] + x] =
            static_cast<float>(colour[channel]);
    }
  }
  return result;
}

}  // namespace qfuse::graph::reference
