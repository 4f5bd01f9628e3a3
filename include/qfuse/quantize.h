#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "qfuse/data.h"
#include "qfuse/evaluate.h"
#include "qfuse/model.h"
#include "qfuse/options.h"

namespace qfuse {

/// Later releases add members at the end.
struct QuantizeOptions {
  enum class Format : std::uint8_t { int8, fp8 };
  /// How a tensor's range is chosen from the magnitudes that it took.
  enum class Method : std::uint8_t { minmax, percentile, entropy, mse };
  /// The codes of INT8 activations. Weights are symmetric around zero.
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

  /// A TensorRT calibration cache. Its ranges take the place of calibrated ones, with a warning,
  /// unless the data contradicts them. Without data, a layer whose input it lacks stays in float.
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

  /// The budget for QuantizeResult::error, as a fraction. Layers return to floating point until it
  /// is met; infinity keeps none. By default it is 0.15, unless `max_loss` or `metric` is set.
  std::optional<double> max_error;
  /// How much of the float model's `metric` may be lost. Without a metric, that is top-1 accuracy
  /// by the data's labels, as a fraction.
  std::optional<double> max_loss;
  /// Scores a model; higher is better. It needs `max_loss`.
  std::function<double(const Engine&)> metric;
  /// Gives the model even if it misses the budget, which is otherwise an Error.
  bool force = false;
};

/// Errors are L2 norms relative to the float model's tensor, on a few of the held-out samples.
/// They are absent if there was no data.
struct LayerError {
  std::string name;  ///< Of the Conv, ConvTranspose, Gemm or MatMul.
  bool quantized = true;
  /// In its result, if its input and weights alone are quantized.
  std::optional<double> error;
  /// In its result, in the quantized model.
  std::optional<double> accumulated_error;
};

/// A layer that was returned to floating point for the sake of the budget.
struct KeptLayer {
  std::string name;
  /// QuantizeResult::error before and after that.
  double error_before = 0;
  double error_after = 0;
  /// The share by which it is estimated to lengthen a run on a GPU.
  double added_time = 0;
};

struct QuantizeResult {
  Model model;               ///< For Engine::build().
  std::int64_t samples = 0;  ///< All that the data had.
  std::vector<LayerError> layers;
  std::vector<OutputError> outputs;  ///< On the held-out samples.

  /// The samples that set the ranges, and those that were held out to judge the result. If there is
  /// only one, it does both, and none is held out.
  std::int64_t calibration_samples = 0;
  std::int64_t held_out_samples = 0;
  /// The largest OutputError::error of the outputs, each taken before a last Softmax, Sigmoid,
  /// ArgMax or Concat, where a shift that all class scores share counts less. Absent without data.
  std::optional<double> error;
  /// What was lost of the float model's metric or top-1 accuracy, if options.max_loss is set.
  std::optional<double> loss;
  /// False only with options.force.
  bool meets_budget = true;
  std::vector<KeptLayer> kept;  ///< In the order in which they were chosen.

  /// The bytes of an ONNX file that holds `model`.
  std::string onnx() const;
  /// Writes that file. On failure an earlier file at `path` stays as it was.
  void save(const std::filesystem::path& path) const;
};

/// The model with Q/DQ nodes, placed so that they all fuse. It needs `data`, options.read_cache or
/// options.placeholder_ranges. Layers that are already quantized stay as they are; it is an Error
/// if there are no others, and if the budget cannot be met with half of them in floating point.
QuantizeResult quantize(const Model& model, const QuantizeOptions& options,
                        const CalibrationData& data = {});

/// The table of errors.
std::string to_string(const QuantizeResult& result);
std::string to_json(const QuantizeResult& result);

}  // namespace qfuse
