#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "plan/ir/plan.h"

// Small plans with seeded random weights and epilogues, for comparing back ends. Every outer buffer
// is a port of shape batch x elements per sample: inputs are the layer's input, then its residual.

namespace qfuse::test {

/// How a tensor lies in its buffer. Channels last, the pitch is channel_offset + channels +
/// extra_pitch, rounded up to a multiple of pitch_alignment bytes.
struct Layout {
  bool channels_first = false;
  std::int64_t channel_offset = 0;
  std::int64_t extra_pitch = 0;
  std::int64_t pitch_alignment = 16;
  bool has_padding = false;  ///< Whether a layer may overwrite the rest of each pixel.
};

struct TensorCase {
  DType type = DType::i8;
  std::int32_t zero_point = 0;
  Layout layout;
};

/// A scale and bias per channel, + residual, relu, then each output's own scale and rounding.
/// Integer outputs spread over the codes, and some saturate.
struct EpilogueCase {
  std::optional<TensorCase> residual;
  bool relu = false;
  std::vector<TensorCase> outputs{TensorCase{}};
  bool divide = false;  ///< Whether an output's scale is a Divide instead of an Affine.
};

struct WindowCase {
  plan::Spatial kernel{1, 1, 1};
  plan::Spatial stride{1, 1, 1};
  plan::Spatial dilation{1, 1, 1};
  plan::Spatial padding{0, 0, 0};
  std::optional<plan::Spatial> pad_after;  ///< If it differs from `padding`.
  bool ceil_mode = false;                  ///< The last window may reach beyond pad_after.
};

struct ConvCase {
  std::int64_t batch = 1;
  std::int64_t channels = 1;
  std::int64_t filters = 1;
  std::int64_t groups = 1;
  plan::Spatial size{1, 1, 1};
  WindowCase window;
  TensorCase input;                  ///< Its type is the operand type.
  DType weight_type = DType::i8;     ///< On codes only.
  bool weight_zero_points = false;   ///< Random, near the middle of the codes.
  bool channel_zero_points = false;  ///< Random, near that of the input. Depthwise only.
  bool extreme_weights = false;      ///< Only the lowest and the highest code.
  bool allow_tf32 = false;
  EpilogueCase epilogue;
  std::optional<DType> converts_from;  ///< The float type that the input is stored as.
  DType converts_through = DType::f32;
  std::optional<WindowCase> max_pool;
  bool dynamic_batch = false;
  std::uint32_t seed = 1;
};

struct SeparableCase {
  /// Its epilogue is the middle one, whose only output gives the 1x1 convolution's operand type and
  /// zero point. Its options for weights, TF32, batch and seed hold for both convolutions.
  ConvCase depthwise;
  std::int64_t filters = 1;
  EpilogueCase epilogue;
};

struct InvertedResidualCase {
  ConvCase widening;  ///< The only output of its epilogue is the depthwise convolution's input.
  WindowCase window;
  EpilogueCase depthwise;
  std::int64_t filters = 0;  ///< Of the last convolution, if there is one.
  EpilogueCase epilogue;
};

struct ParallelCase {
  struct Branch {
    std::int64_t filters = 1;
    EpilogueCase epilogue;
  };

  ConvCase shared;  ///< Its filters and epilogue are ignored.
  std::vector<Branch> branches;
};

struct ChainCase {
  struct Link {
    int source = 0;  ///< It reads the first output of this part, or with -1 the chain's input.
    std::int64_t filters = 1;
    EpilogueCase epilogue;
  };

  ConvCase head;
  std::vector<Link> links;
  std::vector<int> unstored;  ///< The parts whose first output stays inside.
  bool is_prologue = false;   ///< Whether the head is only its epilogue.
};

struct PoolCase {
  std::int64_t batch = 1;
  std::int64_t channels = 1;
  plan::Spatial size{1, 1, 1};
  WindowCase window;
  plan::Pooling::Kind kind = plan::Pooling::Kind::max;
  bool count_padding = false;
  TensorCase input;
  std::optional<EpilogueCase> epilogue;  ///< Without one, a max-pool's output is like its input.
  bool dynamic_batch = false;
  std::uint32_t seed = 1;
};

struct PointwiseCase {
  std::int64_t batch = 1;
  std::int64_t channels = 1;
  plan::Spatial size{1, 1, 1};
  TensorCase input;
  EpilogueCase epilogue;
  bool dynamic_batch = false;
  std::uint32_t seed = 1;
};

struct ResamplingCase {
  PointwiseCase input;  ///< Its epilogue is the layer's.
  /// For the channels, depth, height and width: the output's extent, or 0 to leave the axis alone.
  std::array<std::int64_t, 4> extents{};
  std::array<std::int64_t, 4> taps{1, 1, 1, 1};  ///< Some indices get fewer, or none.
};

struct ExcitationCase {
  std::int64_t batch = 1;
  std::int64_t channels = 1;
  std::int64_t hidden = 1;
  plan::Spatial size{1, 1, 1};
  TensorCase input;                     ///< What the gates multiply.
  std::optional<TensorCase> averaged;   ///< The pool's input, if that is another tensor.
  TensorCase pooled;                    ///< The first product's input.
  TensorCase activated;                 ///< The second product's input.
  TensorCase gate{.type = DType::f32};  ///< Its layout is ignored.
  EpilogueCase epilogue;                ///< Of the gated input.
  bool dynamic_batch = false;
  std::uint32_t seed = 1;
};

plan::Plan random_convolution(const ConvCase& description);
plan::Plan random_separable(const SeparableCase& description);
plan::Plan random_inverted_residual(const InvertedResidualCase& description);
plan::Plan random_parallel(const ParallelCase& description);
plan::Plan random_chain(const ChainCase& description);
/// The only output of `shortcut` is the residual of `product`, and must have its type and extents.
plan::Plan random_shortcut(const ConvCase& shortcut, const ConvCase& product);
plan::Plan random_pooling(const PoolCase& description);
plan::Plan random_pointwise(const PointwiseCase& description);
/// Its epilogue only gives the layouts of the outputs, one for each reach.
plan::Plan random_pyramid(const PointwiseCase& description,
                          const std::vector<plan::Spatial>& reaches);
plan::Plan random_resampling(const ResamplingCase& description);

/// Four layers, as lowering leaves them: the pool, the two products and the multiply.
plan::Plan random_excitation(const ExcitationCase& description);

/// Two layers: the convolution, and a global average of its first output, whose FP32 result is the
/// last port. That first output is a port too only if `keeps_codes`.
plan::Plan random_pooled_convolution(const ConvCase& description, bool keeps_codes);

/// Starts the plan's first layer with a convolution, whose only output is that layer's input.
void prepend_convolution(plan::Plan& plan, const ConvCase& description);

/// One of the one-layer plans, with its layer split into those that every back end runs.
plan::Plan without_optional_fusions(plan::Plan plan);

}  // namespace qfuse::test
