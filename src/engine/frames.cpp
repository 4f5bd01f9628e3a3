#include "engine/frames.h"

#include "images/frames.h"

namespace qfuse::engine {

Source take_frame_formats(Source source, Options& options) {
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
  }
  std::erase_if(options.formats, [](const auto& entry) { return entry.second.pixels.has_value(); });
  return source;
}

}  // namespace qfuse::engine
