#include "api/data/photos.h"

#include <algorithm>

#include "api/data/listing.h"
#include "api/state.h"
#include "core/error.h"
#include "core/files.h"
#include "core/frames.h"
#include "engine/frames.h"
#include "graph/bind.h"
#include "images/frames.h"
#include "images/image_input.h"
#include "images/picture.h"
#include "qfuse/data.h"

namespace qfuse {
namespace {

Tensor read_frame(const std::filesystem::path& file, bool is_bgr) {
  const images::Picture picture = images::decode_picture(read_file(file), 3);
  Tensor frame(DType::u8, {1, picture.height, picture.width, 3});
  const std::span<std::uint8_t> bytes = frame.values<std::uint8_t>();
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[is_bgr ? i + 2 - i % 3 * 2 : i] = (picture.levels[i] + 128) / 257;
  return frame;
}

}  // namespace

images::ImageInput photo_reader(const graph::Graph& graph, const graph::Port& input,
                                const ImageOptions& options) {
  const std::optional<images::FrameInput> frames = images::frame_input(graph, input.value);
  if (frames &&
      (is_nv12(frames->format.pixels.value_or(PixelFormat::rgb)) || frames->format.frame_width > 0))
    fail("the input '{}' takes NV12 or padded frames, so images cannot serve it; expected arrays",
         graph.name(input.value));
  images::ImageInput reader = frames ? images::ImageInput(graph, input, frames->photos, {})
                                     : images::ImageInput(graph, input, options, graph.metadata());
  images::load_image_library();
  return reader;
}

std::vector<std::filesystem::path> find_images(const std::filesystem::path& path) {
  return Listing(path).images;
}

Tensor read_images(const std::vector<std::filesystem::path>& files, const Model& model,
                   const std::string& input, const Options& options) {
  if (files.empty()) fail("there are no images for the input '{}'", input);
  Options others = options;
  const engine::Source& source = model.state().source;
  const auto framed = engine::take_frame_formats(source, others);
  const graph::Graph& graph = framed ? framed->graph : source.graph;
  graph::check_input_name(graph, input);
  const graph::Port& port =
      *std::ranges::find(graph.inputs(), graph.find_value(input).value(), &graph::Port::value);
  const images::ImageInput reader = photo_reader(graph, port, options.images);
  const bool keeps_size = images::frame_input(graph, port.value).has_value();
  if (!reader.has_batch() && files.size() > 1)
    fail("there are {} images, but the input '{}' has no batch axis", files.size(), input);

  Tensor batch;
  for (std::size_t i = 0; i < files.size(); ++i) try {
      Tensor image =
          keeps_size ? read_frame(files[i], reader.options().bgr) : reader.read(files[i]);
      if (files.size() == 1) return image;
      Shape shape = image.shape();
      shape.front() = std::ssize(files);
      if (i == 0) batch = Tensor(image.type(), shape);
      if (shape != batch.shape())
        fail("it is {}x{}, but the frames before it are {}x{}; expected one size in a batch",
             shape[1], shape[2], batch.shape()[1], batch.shape()[2]);
      std::ranges::copy(image.bytes(), batch.bytes().subspan(i * image.bytes().size()).begin());
    } catch (const Error& error) {
      fail("cannot use '{}': {}", files[i].string(), error.what());
    }
  return batch;
}

}  // namespace qfuse
