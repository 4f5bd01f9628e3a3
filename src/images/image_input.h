#pragma once

#include <filesystem>
#include <string>

#include "graph/graph.h"
#include "qfuse/images.h"

namespace qfuse::images {

/// Makes samples for one input of a model out of image files.
class ImageInput {
 public:
  /// `metadata` completes the options. Throws Error if the input cannot take images, or the options
  /// do not suit it.
  ImageInput(const graph::Graph& graph, const graph::Port& input, ImageOptions options,
             const graph::Metadata& metadata);

  /// Throws Error if the file cannot be read or decoded.
  Tensor read(const std::filesystem::path& file) const;

  Shape shape() const;
  std::int64_t channels() const { return channels_; }
  bool has_batch() const { return has_batch_; }
  bool has_channels_last() const { return channels_last_; }

  /// With every member set.
  const ImageOptions& options() const { return options_; }

  /// What it does to an image, for people.
  std::string describe() const;

 private:
  void find_layout(const graph::DeclaredShape& declared, const std::string& name,
                   const ImageOptions& record);
  void check_levels() const;

  ImageOptions options_;
  DType type_;
  bool has_batch_ = true;
  bool channels_last_ = false;
  std::int64_t channels_ = 3;
  std::int64_t height_ = 0;
  std::int64_t width_ = 0;
};

}  // namespace qfuse::images
