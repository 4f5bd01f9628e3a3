#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "qfuse/model.h"
#include "qfuse/options.h"

namespace qfuse {

/// Inputs like those that the model will meet. They are read once, in order, on the calling thread.
struct CalibrationData {
  /// The next inputs, or nothing after the last. Each tensor is one sample, with or without the
  /// batch axis, or a batch of any size. Floats of any width serve a float input. What it throws
  /// passes through quantize().
  std::function<std::optional<NamedTensors>()> next;
  /// How many times `next` gives inputs, for on_progress; 0 if that is not known.
  std::int64_t count = 0;
};

/// How an image becomes an input: (pixel - mean) / deviation, with pixels from 0 to `white`.
/// A uint8 input takes the pixels as they are.
struct ImageOptions {
  enum class Fit : std::uint8_t {
    crop,       ///< Scales it to cover the input, and takes the middle.
    stretch,    ///< Scales its height and width apart.
    letterbox,  ///< Scales it to lie within the input, and fills the rest with the grey 114.
  };

  /// Height and width. By default the model's.
  std::optional<std::int64_t> height;
  std::optional<std::int64_t> width;
  Fit fit = Fit::crop;
  float white = 1;
  /// One number, or one for each of the input's channels.
  std::vector<float> mean{0};
  std::vector<float> deviation{1};
  bool bgr = false;  ///< Whether the input's first channel is blue.
};

/// The data in a .npy file, or in a folder and those below it: .npy files, or JPEG and PNG images.
/// For a model with several inputs, the folder has one for each, by its name. `on_message` is told
/// of files that are passed over. A `limit` above 0 takes at most that many samples, evenly spread.
CalibrationData read_calibration_data(
    const std::filesystem::path& path, const Model& model, const ImageOptions& images = {},
    const std::function<void(Severity, std::string_view)>& on_message = {}, std::int64_t limit = 0);

/// Later releases add members at the end.
struct QuantizeOptions {
  enum class Format : std::uint8_t { int8, fp8 };
  /// How a tensor's range is chosen from the magnitudes that it took.
  enum class Method : std::uint8_t { minmax, percentile, entropy, mse };
  /// The codes of INT8 activations. Weights are always signed, with the zero point 0.
  enum class Codes : std::uint8_t {
    mixed,       ///< Unsigned if the tensor cannot be negative, else signed. The zero point is 0.
    symmetric,   ///< Always signed, as TensorRT requires.
    asymmetric,  ///< As mixed, but unsigned with a zero point after a SiLU and its like.
  };

  Format format = Format::int8;
  Method method = Method::mse;
  double percentile = 99.999;  ///< For Method::percentile.
  Codes codes = Codes::asymmetric;

  /// The nodes to leave in floating point, by name. A `*` stands for any text.
  std::vector<std::string> keep_float;
  /// Also leaves this many of the layers with the largest error. Needs data.
  int keep_worst = 0;

  /// A TensorRT calibration cache, whose ranges take the place of calibrated ones. Without data, a
  /// layer whose input it lacks stays in floating point, with a warning.
  std::filesystem::path read_cache;
  /// Where to write such a cache.
  std::filesystem::path write_cache;
  /// Makes up the ranges that neither data nor a cache gives. The model is then only good for
  /// timing.
  bool placeholder_ranges = false;

  /// Where the float model runs. Only `device`, `cache_folder` and the callbacks are used. The
  /// `total` of on_progress is 0 if the data has no count.
  Options run;

  /// Outputs of the model that end in a Q/DQ pair with signed codes, so that an engine can give
  /// those codes.
  std::vector<std::string> quantized_outputs;
};

/// Errors are L2 norms relative to the float model's tensor, on a few of the calibration samples.
/// They are absent if there was no data.
struct LayerError {
  std::string name;  ///< Of the Conv, ConvTranspose, Gemm or MatMul.
  bool quantized = true;
  /// In its result, if its input and weights alone are quantized.
  std::optional<double> error;
  /// In its result, in the quantized model.
  std::optional<double> accumulated_error;
};

struct OutputError {
  std::string name;
  double error = 0;
};

struct QuantizeResult {
  Model model;  ///< For Engine::build().
  std::int64_t samples = 0;
  std::vector<LayerError> layers;
  std::vector<OutputError> outputs;

  /// The bytes of an ONNX file that holds `model`.
  std::string onnx() const;
  /// Writes that file. On failure an earlier file at `path` stays as it was.
  void save(const std::filesystem::path& path) const;
};

/// The model with Q/DQ nodes, placed so that they all fuse. It needs `data`, options.read_cache or
/// options.placeholder_ranges. Layers that are already quantized stay as they are; it is an Error
/// if there are no others.
QuantizeResult quantize(const Model& model, const QuantizeOptions& options,
                        const CalibrationData& data = {});

/// The table of errors.
std::string to_string(const QuantizeResult& result);
std::string to_json(const QuantizeResult& result);

}  // namespace qfuse
