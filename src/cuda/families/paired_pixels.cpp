#include "cuda/families/paired_pixels.h"

#include <algorithm>
#include <utility>

#include "core/math.h"
#include "cuda/device/convolution_stages.h"
#include "cuda/device/hopper/input_maps.h"
#include "cuda/families/families.h"
#include "plan/ir/walk.h"

namespace qfuse::cuda {
namespace {

/// Longer pixels gain less than their zero weights cost.
constexpr std::int64_t kLongestPixelBytes = 48;

bool can_pair(const plan::Layer& layer) {
  const auto* conv = layer.head().as<plan::Convolution>();
  const plan::View& input = layer.input();
  return conv != nullptr && conv->groups == 1 && conv->window.stride[2] == 2 &&
         conv->window.dilation[2] == 1 && conv->window.kernel[2] > 1 &&
         input.extent.spatial[2] % 2 == 0 && input.has_pixel_pitch() &&
         input.pixel_pitch() == input.extent.channels &&
         input.extent.channels * size_of(input.type) <= kLongestPixelBytes;
}

/// A pair that the window covers only half gets zero weights for its other pixel.
void pair_input(plan::Stage& stage) {
  auto& conv = std::get<plan::Convolution>(stage.operation);
  plan::Window& window = conv.window;
  const std::int64_t skipped = window.pad_before[2] % 2;
  const std::int64_t pairs = ceil_div(skipped + window.kernel[2], 2);
  const std::int64_t channels = conv.channels_per_group();
  const std::int64_t tap_bytes = channels * size_of(conv.weights.type());
  const std::int64_t row_bytes = window.kernel[2] * tap_bytes;
  Tensor weights(conv.weights.type(),
                 {conv.filters(), window.kernel[0], window.kernel[1], pairs, 2 * channels});
  for (std::int64_t row = 0; row < std::ssize(conv.weights.bytes()) / row_bytes; ++row)
    std::copy_n(&conv.weights.bytes()[row * row_bytes], row_bytes,
                &weights.bytes()[(2 * pairs * row + skipped) * tap_bytes]);
  conv.weights = std::move(weights);

  window.input[2] /= 2;
  window.kernel[2] = pairs;
  window.stride[2] = 1;
  window.pad_before[2] = ceil_div(window.pad_before[2], 2);
  window.pad_after[2] = std::max<std::int64_t>(
      window.output[2] - 1 + pairs - window.pad_before[2] - window.input[2], 0);
  stage.input.extent.channels *= 2;
  stage.input.extent.spatial[2] /= 2;
  stage.input.stride.spatial[2] *= 2;
}

/// `window` takes a stride only in depth.
void turn_rows_into_planes(plan::Stage& stage) {
  const auto turn = [](plan::Spatial& axes) { std::swap(axes[0], axes[1]); };
  plan::Window& window = std::get<plan::Convolution>(stage.operation).window;
  for (plan::Spatial* axes : {&window.input, &window.output, &window.kernel, &window.stride,
                              &window.dilation, &window.pad_before, &window.pad_after})
    turn(*axes);
  plan::for_each_view(stage, [&](plan::View& view) {
    turn(view.extent.spatial);
    turn(view.stride.spatial);
  });
}

/// The same sums of the same memory.
plan::Layer paired(plan::Layer layer) {
  const bool is_flat = !has_depth(geometry_of(layer).window);
  for (plan::Stage& branch : std::span(layer.stages).first(branches_of(layer).size()))
    pair_input(branch);
  for (plan::Stage& stage : layer.stages)
    if (is_flat && stage.as<plan::Convolution>()) turn_rows_into_planes(stage);
  return layer;
}

class PairedTactic final : public Tactic {
 public:
  PairedTactic(std::shared_ptr<const Tactic> inner, std::shared_ptr<const plan::Layer> shape)
      : Tactic(inner->family(), inner->name().substr(inner->family().size() + 1) + " paired",
               inner->estimate_us()),
        inner_(std::move(inner)),
        shape_(std::move(shape)) {}

  bool can_run_backwards(const plan::Layer&) const override {
    return inner_->can_run_backwards(*shape_);
  }
  bool rearranges_layer() const override { return true; }
  std::string source(const plan::Layer& layer) const override {
    return inner_->source(paired(layer));
  }
  Constants pack(const plan::Layer& layer) const override { return inner_->pack(paired(layer)); }
  Grid grid(const plan::Layer&, std::int64_t samples) const override {
    return inner_->grid(*shape_, samples);
  }
  std::optional<InputMap> input_map(const plan::Layer&, std::int64_t samples) const override {
    return inner_->input_map(*shape_, samples);
  }
  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    if (!can_pair(layer)) return nullptr;
    const auto shape = std::make_shared<const plan::Layer>(paired(layer));
    if (geometry_of(*shape).window.kernel != geometry_of(*shape_).window.kernel) return nullptr;
    const auto inner = resize(*inner_, *shape, target);
    return inner ? std::make_shared<PairedTactic>(inner, shape) : nullptr;
  }

 private:
  std::shared_ptr<const Tactic> inner_;
  std::shared_ptr<const plan::Layer> shape_;  ///< Spares each launch a copy of the weights.
};

}  // namespace

Tactics paired_pixel_tactics(const plan::Layer& layer, const Target& target) {
  if (!target.has_wgmma() || !can_pair(layer)) return {};
  const auto shape = std::make_shared<const plan::Layer>(paired(layer));
  Tactics found;
  for (const Family* family : {&kImplicitGemm, &kWindow, &kChain})
    if (family->takes(*shape, target) && family->applies(*shape, target))
      for (const auto& tactic : family->tactics(*shape, target))
        found.push_back(std::make_shared<PairedTactic>(tactic, shape));
  return found;
}

}  // namespace qfuse::cuda
