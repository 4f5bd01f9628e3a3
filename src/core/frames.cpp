#include "core/frames.h"

#include <algorithm>
#include <cmath>

namespace qfuse {
namespace {

using Names = std::array<std::string_view, 4>;
constexpr Names kPixelFormatNames{"rgb", "bgr", "nv12", "nv12-709"};
constexpr Names kFitNames{"crop", "stretch", "letterbox"};

template <class Choice>
std::optional<Choice> choice_named(const Names& names, std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (name.empty() || found == names.end()) return std::nullopt;
  return static_cast<Choice>(found - names.begin());
}

}  // namespace

std::string_view name_of(PixelFormat pixels) {
  return kPixelFormatNames.at(static_cast<int>(pixels));
}
std::string_view name_of(ImageOptions::Fit fit) { return kFitNames.at(static_cast<int>(fit)); }

std::optional<PixelFormat> find_pixel_format(std::string_view name) {
  return choice_named<PixelFormat>(kPixelFormatNames, name);
}

std::optional<ImageOptions::Fit> find_fit(std::string_view name) {
  return choice_named<ImageOptions::Fit>(kFitNames, name);
}

YuvGains yuv_gains(PixelFormat pixels) {
  if (pixels == PixelFormat::nv12_709)
    return {1.1643836F, 1.7927411F, -0.2132486F, -0.5329093F, 2.1124018F};
  return {1.1643836F, 1.5960268F, -0.3917623F, -0.8129676F, 2.0172321F};
}

std::vector<FittedAxis::Taps> FittedAxis::taps() const {
  // Places count 2 * scaled to a pixel of the picture, so that they are whole numbers.
  const std::int64_t reach = 2 * std::max(length, scaled);
  std::vector<Taps> all(result);
  for (std::int64_t i = 0; i < result; ++i) {
    const std::int64_t place = i + (scaled - result) / 2;
    if (place < 0 || place >= scaled) continue;
    const std::int64_t centre = (2 * place + 1) * length;
    auto& [first, weights] = all[i];
    first = std::max<std::int64_t>(centre - reach + scaled, 0) / (2 * scaled);
    double sum = 0;
    for (std::int64_t at = first; at < length && (2 * at + 1) * scaled < centre + reach; ++at)
      sum += weights.emplace_back(reach - std::abs((2 * at + 1) * scaled - centre));
    for (float& weight : weights) weight = static_cast<float>(weight / sum);
  }
  return all;
}

std::array<FittedAxis, 2> fit_axes(Sides picture, Sides result, ImageOptions::Fit fit) {
  double down = static_cast<double>(result[0]) / static_cast<double>(picture[0]);
  double across = static_cast<double>(result[1]) / static_cast<double>(picture[1]);
  if (fit == ImageOptions::Fit::crop) down = across = std::max(down, across);
  if (fit == ImageOptions::Fit::letterbox) down = across = std::min(down, across);
  const auto along = [&](int axis, double factor) {
    const std::int64_t scaled = std::llround(static_cast<double>(picture[axis]) * factor);
    return FittedAxis{picture[axis], std::max<std::int64_t>(scaled, 1), result[axis]};
  };
  return {along(0, down), along(1, across)};
}

}  // namespace qfuse
