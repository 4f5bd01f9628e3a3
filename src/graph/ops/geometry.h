#pragma once

#include <cstdint>

#include "core/frames.h"
#include "graph/ops/definition.h"

// Operators on points, boxes and frames, which only src/expand and the passes make. No file holds
// one.

namespace qfuse::graph {

/// x [N, C, spatial...], grid [N, spatial..., coordinates], as in ONNX.
struct GridSample {
  static constexpr Signature kSignature{"GridSample", 2, 2, 2};
  enum class Mode : std::uint8_t { linear, nearest, cubic };
  /// What a tap outside x reads.
  enum class Padding : std::uint8_t { zeros, border, reflection };
  Mode mode = Mode::linear;
  Padding padding = Padding::zeros;
  bool align_corners = false;
  bool in_pixels = false;  ///< The grid counts pixels, and does not run from -1 to 1.

  bool operator==(const GridSample&) const = default;

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// Deformable attention. For each level, images [N, heads, C, H, W] and a grid [N, heads, queries,
/// points, 2]; then weights [N, heads, 1, queries, the points of all levels]. Gives the weighted
/// sum of the samples as [N, heads, 1, C, queries]. Only a pass makes it.
struct WeightedSamples {
  static constexpr std::size_t kMostLevels = 5;
  static constexpr Signature kSignature{"WeightedSamples", 3, 2 * kMostLevels + 1,
                                        2 * kMostLevels + 1};
  GridSample sampling;

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x [1, C, images, H, W], regions [R, 5]: x1, y1, x2, y2 and the number of an image, as floats.
/// Gives [1, C, R, height, width], by the rules of ONNX's RoiAlign.
struct PoolRegions {
  static constexpr Signature kSignature{"RoiAlign", 2, 2, 2};
  /// Along each side of a bin. It bounds the time that a region of absurd size takes.
  static constexpr std::int64_t kMostSamples = 1024;
  std::int64_t height = 1;
  std::int64_t width = 1;
  std::int64_t samples = 0;  ///< Along each side of a bin. With 0, one for each pixel.
  float scale = 1;
  bool half_pixel = true;
  bool takes_maximum = false;

  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return true; }
};

/// scores [N, classes, boxes], boxes [N, classes or 1, boxes, 4] by two opposite corners, and a
/// scalar overlap. Gives [N, classes, limit]: the numbers of the boxes that are kept, best first,
/// and then -1. A box goes if its score is NaN, or if its intersection over union with a better one
/// that is kept exceeds the overlap. Of equal scores the earlier is the better.
struct Suppress {
  static constexpr Signature kSignature{"NonMaxSuppression", 3, 3, 3};
  std::int64_t limit = 0;

  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// frames [N, rows, bytes of a row...]. Gives [N, channels, height, width], from 0 to 255.
struct FitFrame {
  static constexpr Signature kSignature{"FitFrame"};
  enum class Channels : std::uint8_t { rgb, bgr, grey };
  PixelFormat pixels = PixelFormat::rgb;
  FittedAxis rows;
  FittedAxis columns;
  Channels channels = Channels::rgb;

  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
