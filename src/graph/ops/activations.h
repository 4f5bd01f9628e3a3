#pragma once

#include <cstdint>
#include <optional>

#include "graph/ops/definition.h"

// Activations. One without rules of its own follows ActivationRules.

namespace qfuse::graph {

struct Relu {
  static constexpr Signature kSignature{"Relu"};
};

/// x, optional lowest, optional highest: one element each. The importer fills a gap with -infinity.
struct Clip {
  static constexpr Signature kSignature{"Clip", 1, 3};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

struct LeakyRelu {
  static constexpr Signature kSignature{"LeakyRelu"};
  float alpha = 0.01F;

  void attributes(auto& access) { access("alpha", alpha); }
};

struct Sigmoid {
  static constexpr Signature kSignature{"Sigmoid"};
};

struct Tanh {
  static constexpr Signature kSignature{"Tanh"};
};

/// clamp(alpha * x + beta, 0, 1).
struct HardSigmoid {
  static constexpr Signature kSignature{"HardSigmoid"};
  float alpha = 0.2F;
  float beta = 0.5F;

  void attributes(auto& access) {
    access("alpha", alpha);
    access("beta", beta);
  }
};

/// x * clamp(x / 6 + 1 / 2, 0, 1).
struct HardSwish {
  static constexpr Signature kSignature{"HardSwish"};
};

/// x * sigmoid(alpha * x).
struct Swish {
  static constexpr Signature kSignature{"Swish"};
  float alpha = 1;

  void attributes(auto& access) { access("alpha", alpha); }
};

struct Gelu {
  static constexpr Signature kSignature{"Gelu"};
  enum class Approximation : std::uint8_t { none, tanh };
  Approximation approximation = Approximation::none;

  void attributes(auto& access) { access("approximate", approximation, {"none", "tanh"}); }
};

struct Erf {
  static constexpr Signature kSignature{"Erf"};
};

struct Softplus {
  static constexpr Signature kSignature{"Softplus"};
};

/// x * tanh(softplus(x)).
struct Mish {
  static constexpr Signature kSignature{"Mish"};
};

/// x, an exponent of one element. Any other power is a Combine.
struct Pow {
  static constexpr Signature kSignature{"Pow", 2, 2};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
