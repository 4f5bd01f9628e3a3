#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "api/data/npz.h"
#include "images/image_input.h"
#include "qfuse/options.h"

namespace qfuse {

using Messenger = std::function<void(Severity, std::string_view)>;

/// The items for one input, which are read only when they are asked for. An item is a sample, or a
/// batch that a file holds as such.
class InputFiles {
 public:
  struct Source {
    std::filesystem::path path;
    std::optional<NpyFile> array;  ///< Otherwise an image.
    Shape item_shape;              ///< With a batch axis, if the input has one.
    bool has_rows = false;         ///< Whether each index of the array's first axis is an item.
    std::int64_t samples_per_item = 1;
    // The numbers of its first item and sample, and of the first item after it.
    std::int64_t first_item = 0;
    std::int64_t first_sample = 0;
    std::int64_t end = 0;
  };

  /// Throws Error if there are none, or if most of them cannot be read.
  InputFiles(const std::filesystem::path& path, const graph::Graph& graph, const graph::Port& input,
             const ImageOptions& options, Messenger say);

  std::int64_t items() const { return sources_.empty() ? 0 : sources_.back().end; }
  std::int64_t samples() const;
  const std::vector<Source>& sources() const { return sources_; }
  const Source& source_of(std::int64_t item) const;

  /// Nothing unless the items are images.
  std::optional<ImageOptions> image_options() const {
    return images_ ? std::optional(images_->options()) : std::nullopt;
  }

  /// Nothing, and a warning, for an image that is damaged.
  std::optional<Tensor> read(std::int64_t item);

  /// After the last read(). Throws Error if most of the images were damaged.
  void finish() const;

 private:
  struct Unusable {
    std::vector<std::string> reasons;
    std::uintmax_t bytes = 0;  ///< Of those that look like samples, and not like their labels.
    std::int64_t damaged = 0;  ///< Files, which may have been cut down to nothing.
  };

  void add(Source source, std::int64_t count);
  void add_file(const std::filesystem::path& file, const graph::Graph& graph,
                const graph::Port& input, Unusable& unusable);
  void add_array(const std::filesystem::path& file, const NpyFile& array, const graph::Graph& graph,
                 const graph::Port& input);
  Tensor read_row(const Source& source, std::int64_t item);

  std::filesystem::path path_;
  Messenger say_;
  bool has_batch_;
  NpzReader archives_;
  std::vector<Source> sources_;
  std::optional<images::ImageInput> images_;
  std::uintmax_t array_bytes_ = 0;
  std::int64_t good_images_ = 0;
  std::vector<std::filesystem::path> bad_images_;
  Tensor rows_;  ///< Those from first_row_ on, which is the number of an item.
  std::int64_t first_row_ = 0;
};

}  // namespace qfuse
