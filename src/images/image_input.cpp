#include "images/image_input.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/elements.h"
#include "core/error.h"
#include "core/files.h"
#include "core/frames.h"
#include "images/metadata.h"
#include "images/picture.h"

namespace qfuse::images {
namespace {

/// Where the model leaves the size open. An RGB image of that side is 768 MiB of floats.
constexpr std::int64_t kLongestSide = 8192;

/// Height x width x channels, from 0 to 1.
std::vector<float> fitted(const Picture& picture, std::int64_t height, std::int64_t width,
                          ImageOptions::Fit fit) {
  using Taps = FittedAxis::Taps;
  const auto [down, across] = fit_axes({picture.height, picture.width}, {height, width}, fit);
  const std::vector<Taps> columns = across.taps();

  std::vector<float> result;
  std::vector<float> line(std::int64_t{picture.width} * picture.channels);
  for (const Taps& row : down.taps()) {
    std::ranges::fill(line, 0.0F);
    const std::uint16_t* levels = picture.levels.data() + row.first * line.size();
    for (const float weight : row.weights)
      for (float& sum : line) sum += weight * static_cast<float>(*levels++);
    for (const Taps& column : columns) {
      for (int channel = 0; channel < picture.channels; ++channel) {
        float sum = 0;
        for (std::size_t i = 0; i < column.weights.size(); ++i)
          sum += column.weights[i] * line[(column.first + i) * picture.channels + channel];
        const bool is_border = row.weights.empty() || column.weights.empty();
        result.push_back(is_border ? kLetterboxGrey / 255.0F : sum / Picture::kWhite);
      }
    }
  }
  return result;
}

std::string listed(const std::vector<float>& numbers) {
  std::string text;
  for (const float number : numbers) text += formatted("{}{}", text.empty() ? "" : ",", number);
  return text;
}

}  // namespace

ImageInput::ImageInput(const graph::Graph& graph, const graph::Port& input, ImageOptions options,
                       const graph::Metadata& metadata)
    : options_(std::move(options)), type_(graph.type(input.value)) {
  const std::string& name = graph.name(input.value);
  if (!is_half_or_single(type_) && type_ != DType::u8)
    fail("the input '{}' is {}, so images cannot serve it; expected .npy files", name,
         to_string(type_));
  find_layout(input.declared, name, recorded(metadata));
  if (type_ == DType::u8 && options_.mean.empty()) options_.mean = {0};
  options_ = completed(options_, metadata);
  check_levels();
  if (type_ == DType::u8) options_.white = 255;
  options_.height = height_;
  options_.width = width_;
}

void ImageInput::find_layout(const graph::DeclaredShape& declared, const std::string& name,
                             const ImageOptions& record) {
  const std::vector<graph::Dimension> axes = declared.value_or(std::vector<graph::Dimension>(4));
  const auto extent = [&](std::size_t from_end) { return axes[axes.size() - from_end].extent; };
  const auto is_colours = [](std::optional<std::int64_t> known) {
    const std::int64_t count = known.value_or(0);
    return count == 1 || count == 3 || count == 4;
  };
  has_batch_ = axes.size() == 4;
  const bool has_planes = has_batch_ || axes.size() == 3;
  channels_last_ = has_planes && !is_colours(extent(3)) && is_colours(extent(1));
  if (!has_planes || !(channels_last_ || is_colours(extent(3).value_or(3))))
    fail("the input '{}' is {}, so images cannot serve it; expected .npy files", name,
         graph::describe(declared));
  channels_ = extent(channels_last_ ? 1 : 3).value_or(3);

  const auto side = [&](std::optional<std::int64_t> given, std::optional<std::int64_t> fixed,
                        std::optional<std::int64_t> usual) {
    if (!given && !fixed) given = usual;
    if (!given && !fixed)
      fail(
          "the input '{}' is {}, so the size for images is not known\n"
          "  help: give it, as in --size 224x224",
          name, graph::describe(declared));
    if (given && (*given < 1 || *given != fixed.value_or(*given)))
      fail("the size for images has the side {}, but the input '{}' is {}", *given, name,
           graph::describe(declared));
    if (!fixed && *given > kLongestSide)
      fail("the size for images has the side {}; expected at most {}", *given, kLongestSide);
    return given ? *given : *fixed;
  };
  height_ = side(options_.height, extent(channels_last_ ? 3 : 2), record.height);
  width_ = side(options_.width, extent(channels_last_ ? 2 : 1), record.width);
}

void ImageInput::check_levels() const {
  const auto& [mean, deviation] = std::tie(options_.mean, options_.deviation);
  if (type_ == DType::u8 && (mean != std::vector{0.0F} || deviation != std::vector{1.0F}))
    fail("the input is uint8 and takes pixels as they are; expected no mean and no deviation");
  for (const std::vector<float>* numbers : {&mean, &deviation})
    if (numbers->size() != 1 && std::ssize(*numbers) != channels_)
      fail("the {} has {} numbers, but the input has {} channel{}",
           numbers == &mean ? "mean" : "deviation", numbers->size(), channels_,
           channels_ == 1 ? "" : "s");
  const auto is_positive = [](float number) { return number > 0 && std::isfinite(number); };
  if (!is_positive(options_.white)) fail("white is {}; expected more than 0", options_.white);
  if (!std::ranges::all_of(deviation, is_positive))
    fail("the deviation is {}; expected numbers above 0", listed(deviation));
  if (!std::ranges::all_of(mean, [&](float number) { return std::abs(number) <= options_.white; }))
    fail(
        "the mean is {}, but pixels run from 0 to {}\n"
        "  help: for pixels from 0 to 255, give --white 255",
        listed(mean), options_.white);
}

Tensor ImageInput::read(const std::filesystem::path& file) const {
  const Picture picture = decode_picture(read_file(file), static_cast<int>(channels_));
  const std::vector<float> pixels = fitted(picture, height_, width_, options_.fit.value());
  const std::int64_t area = height_ * width_;
  std::vector<float> elements(pixels.size());
  for (std::int64_t channel = 0; channel < channels_; ++channel) {
    const std::int64_t colour =
        options_.bgr && channels_ > 1 && channel < 3 ? 2 - channel : channel;
    const float mean = options_.mean[channel % options_.mean.size()];
    const float deviation = options_.deviation[channel % options_.deviation.size()];
    for (std::int64_t i = 0; i < area; ++i) {
      const float level = (pixels[i * channels_ + colour] * options_.white - mean) / deviation;
      elements[channels_last_ ? i * channels_ + channel : channel * area + i] =
          type_ == DType::u8 ? std::round(level) : level;
    }
  }
  return from_floats(type_, shape(), elements);
}

Shape ImageInput::shape() const {
  Shape shape{height_, width_};
  shape.insert(channels_last_ ? shape.end() : shape.begin(), channels_);
  if (has_batch_) shape.insert(shape.begin(), 1);
  return shape;
}

std::string ImageInput::describe() const {
  const char* colours = channels_ == 1 ? "grey" : options_.bgr ? "BGR" : "RGB";
  return formatted("{}x{} {}{} from 0 to {}, with mean {} and deviation {}", height_, width_,
                   colours, channels_ == 4 ? "A" : "", options_.white, listed(options_.mean),
                   listed(options_.deviation));
}

}  // namespace qfuse::images
