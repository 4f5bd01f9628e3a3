#include "api/data/input_files.h"

#include <algorithm>
#include <utility>

#include "api/data/listing.h"
#include "api/data/photos.h"
#include "core/error.h"
#include "graph/infer.h"
#include "quantize/data/samples.h"
#include "report/text.h"

namespace qfuse {

namespace fs = std::filesystem;

namespace {

std::uintmax_t element_bytes(const NpyHeader& header) {
  return element_count(header.shape) * size_of(header.type);
}

/// The arrays of a .npz file that may be meant for the input: the one of its name, else that of a
/// usual name, else all.
std::vector<NpyFile> arrays_for(const std::vector<std::pair<std::string, NpyFile>>& arrays,
                                const std::string& input, bool is_only_input) {
  const std::vector<std::string> usual{input, "images", "image",  "x",
                                       "X",   "input",  "inputs", "data"};
  for (const std::string& wanted : std::span(usual).first(is_only_input ? usual.size() : 1))
    for (const auto& [name, array] : arrays)
      if (name == wanted) return {array};
  std::vector<NpyFile> all;
  for (const auto& [name, array] : arrays)
    if (is_only_input) all.push_back(array);
  return all;
}

}  // namespace

InputFiles::InputFiles(const fs::path& path, const graph::Graph& graph, const graph::Port& input,
                       const ImageOptions& options, Messenger say)
    : path_(path), say_(std::move(say)), has_batch_(quantizer::has_batch_axis(graph)) {
  Listing listing(path);
  Unusable unusable;
  for (const fs::path& file : listing.arrays) add_file(file, graph, input, unusable);

  // Beside images, an array is their labels. Beside arrays, an image is a preview.
  const bool takes_images = std::ssize(listing.images) > items();
  std::vector<fs::path>& others = listing.others;
  for (const auto* unused :
       {takes_images ? &listing.arrays : &listing.images, &listing.foreign_images})
    others.insert(others.end(), unused->begin(), unused->end());
  if (takes_images) {
    images_ = photo_reader(graph, input, options);
    sources_.clear();
    for (const fs::path& file : listing.images) add({file, std::nullopt, images_->shape()}, 1);
    if (listing.foreign_images.size() > listing.images.size())
      fail(
          "most images in '{}' are of formats that qfuse does not read, such as '{}'; expected "
          "JPEG, PNG, BMP, WebP or TIFF",
          path.string(), listing.foreign_images.front().string());
    say_(Severity::info, formatted("reading {} as {}", report::count_of(sources_.size(), "image"),
                                   images_->describe()));
  } else if (sources_.empty()) {
    if (!unusable.reasons.empty()) throw Error(unusable.reasons.front());
    fail(
        "'{}' holds no calibration data{}; expected .npy or .npz files, or JPEG, PNG, BMP, WebP or "
        "TIFF images",
        path.string(), others.empty() ? "" : ", but such as '" + others[0].string() + "'");
  } else {
    if (unusable.bytes > array_bytes_ || unusable.damaged > items())
      fail("most of the data in '{}' cannot be used: {}", path.string(), unusable.reasons.front());
    if (!unusable.reasons.empty())
      say_(Severity::warning,
           formatted("passing over {}: {}", report::count_of(unusable.reasons.size(), "array"),
                     unusable.reasons.front()));
    if (!options.mean.empty() || !options.deviation.empty())
      say_(Severity::warning,
           "the mean and deviation are for images: arrays are taken as they are");
  }
  if (!others.empty())
    say_(Severity::info,
         formatted("passing over {}, such as '{}'", report::count_of(others.size(), "other file"),
                   others.front().string()));
}

std::int64_t InputFiles::samples() const {
  if (sources_.empty()) return 0;
  const Source& last = sources_.back();
  return last.first_sample + (last.end - last.first_item) * last.samples_per_item;
}

const InputFiles::Source& InputFiles::source_of(std::int64_t item) const {
  return *std::ranges::upper_bound(sources_, item, {}, &Source::end);
}

void InputFiles::add(Source source, std::int64_t count) {
  source.first_item = items();
  source.first_sample = samples();
  source.end = source.first_item + count;
  sources_.push_back(std::move(source));
}

void InputFiles::add_file(const fs::path& file, const graph::Graph& graph, const graph::Port& input,
                          Unusable& unusable) {
  // The reasons of those that count come first, to be shown.
  const auto pass_over = [&](const Error& error, std::uintmax_t bytes) {
    unusable.reasons.emplace(bytes > 0 ? unusable.reasons.begin() : unusable.reasons.end(),
                             error.what());
    unusable.bytes += bytes;
  };
  std::vector<NpyFile> arrays;
  try {
    const std::string& name = graph.name(input.value);
    arrays = suffix_of(file) == ".npy"
                 ? std::vector{NpyFile(file)}
                 : arrays_for(archives_.arrays_in(file), name, graph.inputs().size() == 1);
    if (arrays.empty()) fail("'{}' holds no array for the input '{}'", file.string(), name);
  } catch (const UnreadType& error) {
    pass_over(error, 0);
  } catch (const Error& error) {
    std::error_code missing;
    const std::uintmax_t bytes = fs::file_size(file, missing);
    unusable.damaged += 1;
    pass_over(error, missing ? 1 : std::max<std::uintmax_t>(bytes, 1));
  }
  for (const NpyFile& array : arrays) {
    try {
      add_array(file, array, graph, input);
      array_bytes_ += element_bytes(array.header());
    } catch (const Error& error) {
      const NpyHeader& header = array.header();
      pass_over(error, graph::is_float(header.type) && header.shape.size() > 2
                           ? element_bytes(header)
                           : 0);
    }
  }
}

void InputFiles::add_array(const fs::path& file, const NpyFile& array, const graph::Graph& graph,
                           const graph::Port& input) {
  const Shape& shape = array.header().shape;
  const std::size_t rank = input.declared ? input.declared->size() : shape.size();
  const bool is_stack = shape.size() == rank + 1;
  Source source{file, array};
  try {
    source.item_shape = quantizer::shape_as_input(
        graph, input, array.header().type,
        is_stack && shape[0] > 0 ? Shape(shape.begin() + 1, shape.end()) : shape);
  } catch (const Error& error) {
    fail("{}: {}", array.name(), error.what());
  }
  const bool is_batch = shape.size() == rank && has_batch_;
  if (is_batch) source.item_shape.front() = 1;
  if (has_batch_) source.samples_per_item = source.item_shape.front();
  source.has_rows = is_stack || is_batch;
  add(std::move(source), is_stack || is_batch ? shape[0] : 1);
}

std::optional<Tensor> InputFiles::read(std::int64_t item) {
  const Source& source = source_of(item);
  if (source.array) return source.has_rows ? read_row(source, item) : source.array->read();
  try {
    const Tensor image = images_->read(source.path);
    ++good_images_;
    return image;
  } catch (const Error& error) {
    say_(Severity::warning, formatted("passing over '{}': {}", source.path.string(), error.what()));
    bad_images_.push_back(source.path);
    return std::nullopt;
  }
}

Tensor InputFiles::read_row(const Source& source, std::int64_t item) {
  const NpyHeader& header = source.array->header();
  Tensor row(header.type, source.item_shape);
  const std::int64_t bytes = std::ssize(row.bytes());
  if (item < first_row_ || item >= first_row_ + rows_.shape().front()) {
    const std::int64_t count =
        header.fortran_order
            ? std::clamp<std::int64_t>(kMostBytesInOnePass / bytes, 1, source.end - item)
            : 1;
    rows_ = source.array->read_rows(item - source.first_item, count);
    first_row_ = item;
  }
  std::ranges::copy(rows_.bytes().subspan((item - first_row_) * bytes, bytes), row.bytes().begin());
  return row;
}

void InputFiles::finish() const {
  if (std::ssize(bad_images_) > good_images_)
    fail("most of the images in '{}' cannot be read: {} of {}, such as '{}'", path_.string(),
         bad_images_.size(), bad_images_.size() + good_images_, bad_images_.front().string());
}

}  // namespace qfuse
