#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/ops/definition.h"

// Operators that pick and arrange elements of any type. graph/movement.h resolves their parameters.

namespace qfuse::graph {

/// Axis i of the result is axis permutation[i] of the input. See permutation_of().
struct Transpose {
  static constexpr Signature kSignature{"Transpose"};
  std::vector<std::int64_t> permutation;  ///< If empty, the axes are reversed.

  void attributes(auto& access) { access("perm", permutation); }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

struct Concat {
  static constexpr Signature kSignature{"Concat", 1, SIZE_MAX, SIZE_MAX};
  std::int64_t axis = 0;

  void attributes(auto& access) {
    access.require("axis");
    access("axis", axis);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, starts, ends, optional axes, optional steps.
struct Slice {
  static constexpr Signature kSignature{"Slice", 3, 5};

  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  bool mixes_samples(const Operands& in) const;
};

/// x, optional lengths: one result of ONNX's Split. It becomes a Slice.
struct Split {
  static constexpr Signature kSignature{"Split", 1, 2};
  std::int64_t axis = 0;
  std::int64_t part = 0;
  std::int64_t parts = 1;

  void attributes(auto& access) { access("axis", axis); }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, pads, optional value, optional axes.
struct Pad {
  static constexpr Signature kSignature{"Pad", 2, 4};
  enum class Mode : std::uint8_t { constant, reflect, edge, wrap };
  Mode mode = Mode::constant;

  void attributes(auto& access) { access("mode", mode, {"constant", "reflect", "edge", "wrap"}); }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& in);
};

/// x, region, scales, optional sizes. Takes floats and, with Mode::nearest, any type.
struct Resize {
  static constexpr Signature kSignature{"Resize", 3, 4};
  enum class Mode : std::uint8_t { nearest, linear, cubic };
  enum class Coordinates : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn,
    tf_crop_and_resize,
  };
  enum class Rounding : std::uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };
  enum class Aspect : std::uint8_t { stretch, not_larger, not_smaller };
  Mode mode = Mode::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::round_prefer_floor;
  Aspect aspect = Aspect::stretch;
  std::vector<std::int64_t> axes;  ///< If empty, all.
  bool antialias = false;
  bool exclude_outside = false;
  float cubic_coefficient = -0.75F;
  float extrapolation = 0;

  void attributes(auto& access) {
    access("mode", mode, {"nearest", "linear", "cubic"});
    access("coordinate_transformation_mode", coordinates,
           {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
            "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    access("nearest_mode", rounding, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    access("keep_aspect_ratio_policy", aspect, {"stretch", "not_larger", "not_smaller"});
    access("axes", axes);
    access("antialias", antialias);
    access("exclude_outside", exclude_outside);
    access("cubic_coeff_a", cubic_coefficient);
    access("extrapolation_value", extrapolation);
  }
  DType infer_type(const Operands& in) const;
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  bool mixes_samples(const Operands& in) const;
};

/// data, indices. A negative index counts from the end.
struct Gather {
  static constexpr Signature kSignature{"Gather", 2, 2, 2};
  std::int64_t axis = 0;

  void attributes(auto& access) { access("axis", axis); }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  bool mixes_samples(const Operands& in) const;
};

/// x, a shape with which it broadcasts.
struct Expand {
  static constexpr Signature kSignature{"Expand", 2, 2};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, repeats.
struct Tile {
  static constexpr Signature kSignature{"Tile", 2, 2};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// Trades channels for square blocks of pixels, or back. It becomes a Transpose between reshapes.
struct MoveBlocks {
  enum class Kind : std::uint8_t { to_space, to_depth };
  static constexpr std::array kSignatures{Signature{"DepthToSpace"}, Signature{"SpaceToDepth"}};
  /// Whether a block's position is the slow part of a channel's number (DCR) or the fast (CRD).
  enum class Order : std::uint8_t { block_first, channel_first };
  Kind kind = Kind::to_space;
  std::int64_t size = 1;
  Order order = Order::block_first;

  void attributes(auto& access) {
    access.require("blocksize");
    access("blocksize", size);
    access("mode", order, {"DCR", "CRD"});
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
