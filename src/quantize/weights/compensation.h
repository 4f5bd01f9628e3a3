#pragma once

#include <functional>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "quantize/weights/layout.h"

namespace qfuse::quantizer {

/// How the elements under a layer's window vary together. Neighbouring pixels and the few channels
/// of a narrow layer are much alike, so one weight can make up for the rounding of another. This is
/// the method of GPTQ (Frantar and others, 2022).
class PatchCovariance {
 public:
  /// Nothing for a layer with long sums, whose errors mostly cancel anyway. It will see `batches`.
  static std::optional<PatchCovariance> of(const graph::Graph& graph, graph::NodeId layer,
                                           std::size_t batches);

  /// Draws some patches from the layer's float32 input.
  void add(const Tensor& input);

  /// Rounds each filter's weights, in steps of their scale, one after the other, and spreads each
  /// error over those that are left. Does nothing if it saw too few patches.
  void round(std::span<float> weights, const std::function<float(float)>& nearest_code) const;

 private:
  PatchCovariance(const graph::Graph& graph, graph::NodeId layer, std::size_t batches);

  /// Appends the elements of one patch, for all groups.
  void draw_patch(const Tensor& input, std::vector<double>& patches);

  WeightLayout layout_;
  std::optional<graph::Conv> conv_;
  Shape weight_shape_;
  std::int64_t patches_per_batch_;
  std::int64_t count_ = 0;
  std::vector<double> sums_;      ///< Groups x terms.
  std::vector<double> products_;  ///< Groups x terms x terms, of which half are filled.
  std::mt19937_64 random_;
};

}  // namespace qfuse::quantizer
