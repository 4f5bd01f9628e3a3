#include "cuda/flexible/moved_channels.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "core/overloaded.h"
#include "cuda/flexible/layer_keys.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/fuse/price_list.h"
#include "plan/ir/walk.h"

namespace qfuse::cuda {
namespace {

constexpr plan::Axis kDepthAxis = 2;
constexpr plan::Axis kHeightAxis = 3;

/// Only the families on elements.cuh find tables along another axis, which is the height.
bool can_swap_channels_with(plan::Axis axis, const plan::Stage& stage) {
  const bool has_tables = count_tables(stage.epilogue) > 0;
  if (stage.as<plan::Reduction>()) return !has_tables;
  if (axis == plan::kWidthAxis) return stage.as<plan::Pointwise>() && !has_tables;
  if (const auto* pool = stage.as<plan::Pooling>())
    return !has_tables && !pool->reads_sums && pool->window.kernel[axis - kDepthAxis] == 1 &&
           pool->window.pad_before[axis - kDepthAxis] == 0;
  if (has_tables && axis != kHeightAxis) return false;
  if (stage.as<plan::Pointwise>()) return !plan::is_long_integer(stage.input.type);
  return stage.as<plan::Gather>() || stage.as<plan::Ranking>() || stage.as<plan::MatrixProduct>() ||
         stage.as<plan::Integers>() || stage.as<plan::Scatter>() || stage.as<plan::CumSum>();
}

plan::Stage swap_channels_with(plan::Axis axis, plan::Stage stage) {
  const auto move = [&](plan::Axis& own) {
    if (own == plan::kChannelAxis || own == axis) own = plan::kChannelAxis + axis - own;
  };
  const Overloaded swap{
      [&](plan::Reduction& rows) { std::swap(rows.axes[plan::kChannelAxis], rows.axes[axis]); },
      [&](plan::Pooling& pool) {
        const std::size_t i = axis - kDepthAxis;
        pool.window.input[i] = pool.window.output[i] = stage.input.extent.channels;
        pool.window.stride[i] = 1;
      },
      [&](plan::Gather& gather) {
        if (gather.indexed_axis) move(*gather.indexed_axis);
      },
      [&](plan::Ranking& rows) { move(rows.axis); },
      [&](plan::Scatter& lines) { move(lines.axis); },
      [&](plan::CumSum& lines) { move(lines.axis); },
      [&](plan::MatrixProduct& product) { move(product.row_axis); },
      [](auto&) {}};
  std::visit(swap, stage.operation);
  // A Gather without indices does the same, and needs no runs of channels.
  if (stage.as<plan::Pointwise>() && axis != plan::kWidthAxis) stage.operation = plan::Gather{};
  plan::for_each_view(stage, [&](plan::View& view) {
    view.swap_channels_with(axis);
    if (view.extent.channels == 1) view.stride.channels = 1;
    view.padding = 0;
  });
  return stage;
}

/// Of each view.
using Channels = std::vector<std::int64_t>;

Channels channels_of(const plan::Layer& layer) {
  Channels channels;
  plan::for_each_view(layer.head(),
                      [&](const plan::View& view) { channels.push_back(view.extent.channels); });
  return channels;
}

bool have_same_channels(std::span<const plan::Layer> layers) {
  return std::ranges::all_of(layers, [&](const plan::Layer& layer) {
    return channels_of(layer) == channels_of(layers.front());
  });
}

class FormTactic final : public Tactic {
 public:
  FormTactic(std::shared_ptr<const Tactic> inner, plan::Layer form)
      : Tactic(inner->family(), inner->name().substr(inner->family().size() + 1) + " moved",
               inner->estimate_us()),
        inner_(std::move(inner)),
        form_(std::move(form)) {}

  bool can_run_backwards(const plan::Layer&) const override {
    return inner_->can_run_backwards(form_);
  }
  bool rearranges_layer() const override { return true; }
  std::string source(const plan::Layer&) const override { return inner_->source(form_); }
  Constants pack(const plan::Layer&) const override { return inner_->pack(form_); }
  Grid grid(const plan::Layer&, std::int64_t samples) const override {
    return inner_->grid(form_, samples);
  }

 private:
  std::shared_ptr<const Tactic> inner_;
  plan::Layer form_;
};

}  // namespace

std::vector<plan::Layer> with_moved_channels(const plan::Layer& layer) {
  if (layer.stages.size() > 1) return {};
  const auto is_free = [&](plan::Axis axis) {
    bool is_one = true;
    plan::for_each_view(layer.head(),
                        [&](const plan::View& view) { is_one &= along(view.extent, axis) == 1; });
    return is_one;
  };
  std::vector<plan::Layer> forms;
  const auto add = [&](plan::Axis axis) {
    if (can_swap_channels_with(axis, layer.head()))
      forms.emplace_back(layer.name, std::vector{swap_channels_with(axis, layer.head())});
  };
  if (is_free(kDepthAxis)) {
    // The features of a token then move in runs, as the channels of a pixel do.
    if (is_free(kHeightAxis)) add(plan::kWidthAxis);
    add(is_free(kHeightAxis) ? kHeightAxis : kDepthAxis);
  }
  return forms;
}

plan::Plan cover_moved_channels(std::span<const plan::Plan> samples, FlexibleTactics& tactics) {
  std::map<std::string, std::vector<plan::Layer>> versions;
  for (const plan::Plan& sample : samples)
    for (const plan::Layer& layer : sample.layers)
      if (layer.stages.size() == 1 && !layer.as<plan::Convolution>())
        versions[plan::price_key(layer)].push_back(layer);

  plan::Plan moved;
  for (const auto& [key, layers] : versions) {
    if (have_same_channels(layers)) continue;
    // A form is of use if it is the same for different channels.
    std::map<std::string, std::set<Channels>> served;
    for (const plan::Layer& layer : layers)
      for (const plan::Layer& form : with_moved_channels(layer))
        served[key_without_sizes(form)].insert(channels_of(layer));
    for (const plan::Layer& layer : layers)
      for (plan::Layer& form : with_moved_channels(layer))
        if (served[key_without_sizes(form)].size() > 1 && tactics.cover(form)) {
          moved.layers.push_back(std::move(form));
          break;
        }
  }
  return moved;
}

std::shared_ptr<const Tactic> in_form(std::shared_ptr<const Tactic> tactic, plan::Layer form) {
  return std::make_shared<FormTactic>(std::move(tactic), std::move(form));
}

}  // namespace qfuse::cuda
