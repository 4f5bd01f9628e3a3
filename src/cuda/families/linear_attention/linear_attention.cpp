#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

/// The state's tiles of 4 x 4, each of which needs a thread.
std::int64_t tiles_of_state(const plan::Layer& layer) {
  return ceil_div(layer.input().extent.spatial[2], 4) *
         ceil_div(layer.first_output().extent.spatial[2], 4);
}

bool suits_tensor_cores(const plan::Layer& layer, const Target& target) {
  const auto suits = [](const plan::View& view) {
    const std::int64_t head = view.extent.spatial[2];
    return is_half(view.type) && (head == 16 || head == 32) && view.stride.spatial[2] == 1 &&
           row_alignment(view) >= 4;
  };
  const std::vector<plan::View>& operands = layer.head().operands;
  return target.tensor_cores && target.sm >= 80 && suits(layer.input()) && suits(operands[0]) &&
         suits(operands[1]);
}

class LinearAttentionTactic final : public ElementTactic {
 public:
  LinearAttentionTactic(const plan::Layer& layer, const Target& target, std::int64_t threads,
                        bool on_tensor_cores)
      : ElementTactic(kLinearAttention, layer, target, work(layer, threads, on_tensor_cores),
                      formatted("threads={}{}", threads, on_tensor_cores ? " mma" : "")),
        threads_(threads),
        on_tensor_cores_(on_tensor_cores) {}

  bool is_variant() const override { return on_tensor_cores_; }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    if (on_tensor_cores_ && !suits_tensor_cores(layer, target)) return nullptr;
    return std::make_shared<LinearAttentionTactic>(layer, target, threads_, on_tensor_cores_);
  }

 private:
  static Work work(const plan::Layer& layer, std::int64_t threads, bool on_tensor_cores) {
    const std::int64_t tile_instructions = on_tensor_cores ? 8 : 34;  // For one token.
    constexpr std::int64_t kFixedInstructions = 250;
    const plan::Axes& queries = layer.input().extent;
    const std::int64_t tokens = queries.spatial[1] + layer.head().operands[0].extent.spatial[1];
    return {
        queries.channels * queries.spatial[0] * threads,
        kFixedInstructions + tile_instructions * ceil_div(tokens * tiles_of_state(layer), threads),
        threads};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    source.flag("kRectifies", layer.as<plan::LinearAttention>()->rectifies)
        .header(on_tensor_cores_ ? "families/linear_attention/on_tensor_cores.cuh"
                                 : "families/linear_attention/on_cuda_cores.cuh");
  }

  std::vector<float> parameters(const plan::Layer& layer) const override {
    return {layer.as<plan::LinearAttention>()->epsilon};
  }

  std::int64_t threads_;
  bool on_tensor_cores_;
};

Tactics tactics(const plan::Layer& layer, const Target& target) {
  constexpr std::int64_t kMostStaticBytes = 48 << 10;
  const std::int64_t value_quads = ceil_div(layer.first_output().extent.spatial[2], 4);
  Tactics found;
  for (const std::int64_t threads : {64, 128, 256, 512}) {
    const std::int64_t bytes = threads * 64 * (value_quads + 1) / value_quads;
    if (threads >= tiles_of_state(layer) && bytes <= kMostStaticBytes)
      found.push_back(std::make_shared<LinearAttentionTactic>(layer, target, threads, false));
  }
  if (suits_tensor_cores(layer, target))
    for (const std::int64_t threads : {32, 64, 128, 256})
      found.push_back(std::make_shared<LinearAttentionTactic>(layer, target, threads, true));
  return found;
}

}  // namespace

const Family kLinearAttention{"linear_attention", takes_only<plan::LinearAttention>, always_applies,
                              tactics};

}  // namespace qfuse::cuda
