#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "qfuse/images.h"
#include "qfuse/model.h"
#include "qfuse/options.h"

// Samples for quantize() and evaluate().

namespace qfuse {

/// Inputs like those that the model will meet. They are read once, in order, on the calling thread.
struct CalibrationData {
  /// The next inputs, or nothing after the last. Each tensor is one sample, with or without the
  /// batch axis, or a batch of any size. Floats of any width serve a float input, and a volume that
  /// is larger than the input is cut into tiles. What it throws passes through to the caller.
  std::function<std::optional<NamedTensors>()> next;
  /// How many times `next` gives inputs, for on_progress; 0 if that is not known.
  std::int64_t count = 0;
  /// If set, it is called after each `next` that gave inputs, for the class of each of their
  /// samples. It may return no classes at all.
  std::function<std::vector<std::int64_t>()> labels;
  /// The files behind the data, which no result may replace.
  std::vector<std::filesystem::path> files;
  /// How its images became inputs, which quantize() records in the model.
  std::optional<ImageOptions> images;
};

/// The data in a .npy or .npz file, or in a folder and those below it: such files, or images. For a
/// model with several inputs, the folder or the .npz file has an entry for each, by its name.
/// `on_message` is told of files that are passed over. A `limit` above 0 takes at most that many
/// samples, evenly spread.
///
/// `labels` is a .npy, .npz or text file with the class of each sample. Without it, a folder with a
/// subfolder for each class gives the labels.
CalibrationData read_calibration_data(
    const std::filesystem::path& path, const Model& model, const ImageOptions& images = {},
    const std::function<void(Severity, std::string_view)>& on_message = {}, std::int64_t limit = 0,
    const std::filesystem::path& labels = {});

/// The image file at `path`, or those in that folder and below it, by the order of their names.
std::vector<std::filesystem::path> find_images(const std::filesystem::path& path);

/// A batch of images for one input of the engine that `model` and `options` build. If that input
/// takes frames, they keep their size. Throws Error for a file that cannot be read.
Tensor read_images(const std::vector<std::filesystem::path>& files, const Model& model,
                   const std::string& input, const Options& options = {});

}  // namespace qfuse
