// qfuse's own operator, by which an engine file holds how it takes frames. See images/frames.h.

#include "core/frames.h"

#include "core/elements.h"
#include "expand/operators/site.h"

namespace qfuse::expand {

using namespace graph;

namespace {

constexpr std::int64_t kLongestFrameSide = 16384;

Sides sides_of_frames(const Term& frames, PixelFormat pixels, std::int64_t stated_width) {
  const bool has_pixel_axis = !is_nv12(pixels) && stated_width == 0;
  require_rank(frames, has_pixel_axis ? 4 : 3);
  const Shape shape = frames.shape();
  const Sides sides{is_nv12(pixels) ? shape[1] / 3 * 2 : shape[1],
                    stated_width > 0 ? stated_width : shape[2]};
  if (std::max(sides[0], sides[1]) > kLongestFrameSide)
    fail("its frames are {}x{}; qfuse's limit for a side is {}", sides[0], sides[1],
         kLongestFrameSide);
  if (is_nv12(pixels) && (shape[1] % 3 != 0 || sides[1] % 2 != 0))
    fail("its frames have {} rows of {} pixels; NV12 has 3/2 of an even height, and an even width",
         shape[1], sides[1]);
  const std::int64_t row_bytes = is_nv12(pixels) ? sides[1] : 3 * sides[1];
  if (const std::int64_t pitch = element_count({shape.begin() + 2, shape.end()}); pitch < row_bytes)
    fail("its frames have rows of {} bytes; expected at least {} for {} pixels", pitch, row_bytes,
         sides[1]);
  return sides;
}

Items fit_frame(const Site& node) {
  Builder& b = node.builder();
  const std::optional<PixelFormat> pixels = find_pixel_format(node.require<std::string>("pixels"));
  const std::optional<ImageOptions::Fit> fit = find_fit(node.require<std::string>("fit"));
  const Integers size = node.integers("size");
  if (!pixels || !fit || size.size() != 2 || std::ranges::min(size) < 1 ||
      std::ranges::max(size) > kLongestFrameSide)
    fail("its pixels, fit or size are not valid");

  const Term& frames = node.input(0);
  const auto [rows, columns] = fit_axes(sides_of_frames(frames, *pixels, node.integer("width", 0)),
                                        {size[0], size[1]}, *fit);
  const auto channels =
      static_cast<FitFrame::Channels>(node.choice("channels", {"rgb", "bgr", "grey"}));
  const auto per_channel = [&](std::string_view name) {
    const auto numbers = node.require<std::vector<float>>(name);
    return b.constant(from_floats(DType::f32, {1, std::ssize(numbers), 1, 1}, numbers));
  };
  Term x = b.emit(FitFrame{*pixels, rows, columns, channels}, {frames});
  x = x * per_channel("scale") + per_channel("bias");
  if (node.flag("channels_last")) x = transpose(x, {0, 2, 3, 1});
  return {node.flag("drops_batch") ? squeeze(x, 0) : x};
}

}  // namespace

Definitions frame_operators() {
  return {{.name = "FitFrame",
           .expand = fit_frame,
           .attributes = {"bias", "channels", "channels_last", "drops_batch", "fit", "pixels",
                          "scale", "size", "width"},
           .outputs = {{.type = DType::f32}},
           .domain = "qfuse"}};
}

}  // namespace qfuse::expand
