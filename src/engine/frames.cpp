#include "engine/frames.h"

#include <algorithm>

#include "core/error.h"
#include "images/frames.h"
#include "images/metadata.h"

namespace qfuse::engine {

namespace {

/// Without frames, the settings are for the photos that the engine is given later.
void record_image_options(graph::Graph& graph, const ImageOptions& options) {
  const auto takes_frames = [&](const graph::Port& input) {
    return images::frame_input(graph, input.value).has_value();
  };
  if (const auto framed = std::ranges::find_if(graph.inputs(), takes_frames);
      framed != graph.inputs().end())
    fail("'{}' takes frames already; to change how they are fitted, build from the ONNX model",
         graph.name(framed->value));
  const ImageOptions earlier = images::recorded(graph.metadata());
  ImageOptions all = images::merged(options, earlier);
  if (!all.height) std::tie(all.height, all.width) = std::tie(earlier.height, earlier.width);
  images::record(all, graph.metadata());
}

}  // namespace

std::optional<Source> take_frame_formats(const Source& original, Options& options) {
  const auto names_pixels = [](const auto& entry) { return entry.second.pixels.has_value(); };
  const bool has_frames = std::ranges::any_of(options.formats, names_pixels);
  if (!has_frames && images::are_same(options.images, {})) return std::nullopt;
  Source source = original;
  if (!has_frames) record_image_options(source.graph, options.images);
  for (const auto& [name, format] : options.formats) {
    if (!format.pixels) continue;
    auto [graph, shape] = images::with_frames(source.graph, name, format, options.images);
    Settings& settings = source.settings;
    // An engine file keeps the batch size that its kernels were tuned for.
    if (settings.shapes.contains(name) && settings.shapes[name].size() == 4)
      shape.front() = settings.shapes[name].front();
    source.graph = std::move(graph);
    settings.shapes[name] = shape;
    settings.formats.erase(name);
    settings.min_shapes.erase(name);
    settings.max_shapes.erase(name);
    settings.tuned_sizes.clear();
  }
  std::erase_if(options.formats, names_pixels);
  return source;
}

}  // namespace qfuse::engine
