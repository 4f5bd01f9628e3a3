#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "graph/ops/definition.h"

// Operators that scale each element by statistics of its row or channel.

namespace qfuse::graph {

/// x, gamma, beta, mean, variance.
struct BatchNorm {
  static constexpr Signature kSignature{"BatchNormalization", 5, 5};
  float epsilon = 1e-5F;

  void attributes(auto& access) {
    access("epsilon", epsilon);
    access.ignore("momentum");
    access.only("training_mode", {0});
  }
  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, gamma, optional beta: (x - mean) / sqrt(variance + epsilon) * gamma + beta, with the
/// statistics of each run of consecutive elements. See normalized_run().
struct Normalize {
  enum class Kind : std::uint8_t {
    layer,     ///< A run is the axes from `axis` on. Gamma and beta broadcast to x.
    group,     ///< A run is one of a sample's `groups`. Gamma and beta are [channels].
    instance,  ///< A run is one channel of a sample. Gamma and beta are [channels].
  };
  static constexpr std::array kSignatures{Signature{"LayerNormalization", 2, 3},
                                          Signature{"GroupNormalization", 3, 3},
                                          Signature{"InstanceNormalization", 3, 3}};
  Kind kind = Kind::layer;
  float epsilon = 1e-5F;
  std::int64_t axis = -1;
  std::int64_t groups = 1;

  void attributes(auto& access) {
    access("epsilon", epsilon);
    access.ignore("stash_type");  // Statistics are never taken in less than FP32.
    if (kind == Normalize::Kind::layer) access("axis", axis);
    if (kind != Normalize::Kind::group) return;
    access.require("num_groups");
    access("num_groups", groups);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  bool mixes_samples(const Operands& in) const;
};

struct Softmax {
  enum class Kind : std::uint8_t { plain, log };
  static constexpr std::array kSignatures{Signature{"Softmax"}, Signature{"LogSoftmax"}};
  Kind kind = Kind::plain;
  std::int64_t axis = -1;

  void attributes(auto& access) { access("axis", axis); }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  bool mixes_samples(const Operands& in) const;
};

}  // namespace qfuse::graph
