#include "plan/fuse/tokens.h"

#include <algorithm>
#include <utility>

#include "core/format.h"
#include "graph/infer.h"

namespace qfuse::plan {
namespace {

/// Rows of adjacent elements, all the same distance apart.
struct TokenRows {
  BufferId buffer;
  DType type;
  std::int64_t offset, count, length, pitch;

  bool operator==(const TokenRows&) const = default;
};

/// Where each pixel is a row.
std::optional<TokenRows> rows_of_pixels(const View& view) {
  if (!view.has_pixel_pitch()) return std::nullopt;
  return TokenRows{view.buffer,          view.type,
                   view.offset,          view.extent.batch * volume(view.extent.spatial),
                   view.extent.channels, view.pixel_pitch()};
}

/// Where each channel is a row along the width, as a Gather sees tokens.
std::optional<TokenRows> rows_of_channels(const View& view) {
  const Spatial& size = view.extent.spatial;
  if (volume(size) != size[2] || view.stride.spatial[2] != 1 ||
      view.stride.batch != view.extent.channels * view.stride.channels)
    return std::nullopt;
  return TokenRows{view.buffer, view.type,
                   view.offset, view.extent.batch * view.extent.channels,
                   size[2],     view.stride.channels};
}

/// The stage with its indices as a table, if it is a Gather that only puts rows in another order.
std::optional<Stage> as_reordering(const Plan& plan, const Layer& layer) {
  const auto* gather = layer.as<Gather>();
  if (!gather) return std::nullopt;
  Stage stage = layer.head();
  if (gather->indexed_axis != kChannelAxis || stage.epilogue.steps.size() > 1 ||
      stage.outputs.size() > 1 || !rows_of_channels(stage.outputs.front()) ||
      stage.outputs.front().extent != stage.input.extent ||
      stage.outputs.front().type != stage.input.type)
    return std::nullopt;
  const View indices = stage.operands.front();
  const Buffer& buffer = plan.buffers[indices.buffer];
  if (buffer.role != Buffer::Role::constant || indices.stride != Axes{0, 1, {0, 0, 0}})
    return std::nullopt;
  const std::vector<std::int64_t> sources = graph::integers_of(buffer.content);
  if (std::ssize(sources) != stage.input.extent.channels) return std::nullopt;

  Resampling moves;
  std::vector<bool> is_taken(sources.size());
  for (const std::int64_t source : sources) {
    if (source < 0 || source >= std::ssize(sources) || is_taken[source]) return std::nullopt;
    is_taken[source] = true;
    moves.axes[0].table.push_back({source * stage.input.stride.channels, 1});
  }
  stage.operation = std::move(moves);
  stage.operands.clear();
  return stage;
}

/// A product, and the layers after it that could join it.
class TokenRun {
 public:
  TokenRun(const Survey& survey, std::size_t position)
      : survey_(survey), match_{.layers = {position}, .position = position} {
    for (const View& output : survey.plan.layers[position].outputs())
      if (const auto rows = rows_of_pixels(output)) results_.push_back(*rows);
  }

  /// The layer right after those that it has, which need therefore not move.
  const Layer* next() const {
    const std::size_t position = match_.layers.back() + 1;
    return position < survey_.plan.layers.size() ? &survey_.plan.layers[position] : nullptr;
  }

  bool computes(const std::optional<TokenRows>& rows) const {
    return rows && std::ranges::count(results_, *rows) > 0;
  }

  /// `stage` stands for next(). It can join only where all before it have.
  void extend(const Stage& stage) {
    const Layer& layer = *next();
    const Layer& product = survey_.plan.layers[match_.position];
    if (match_.forms.empty()) match_.forms.emplace_back().layers.push_back(product);
    std::vector<Layer> parts;
    parts.push_back(match_.forms.back().layers.back());
    parts.emplace_back(stage);
    Layer fused = in_sequence(std::move(parts));
    for (View& output : fused.stages.end()[-2].outputs)
      if (output.buffer == stage.input.buffer &&
          survey_.traffic[output.buffer].readers.size() == 1 &&
          survey_.plan.buffers[output.buffer].role == Buffer::Role::arena)
        output.is_stored = false;
    std::vector<std::size_t> fusions = match_.forms.back().fusions;
    fusions.push_back(match_.fusions.size());

    for (Form& form : match_.forms) form.layers.push_back(layer);
    match_.forms.emplace_back(Form{.fusions = std::move(fusions)})
        .layers.push_back(std::move(fused));
    match_.fusions.push_back({heads_of({&layer}),
                              formatted("'{}' is not fused into '{}'", layer.name, product.name),
                              formatted("'{}' is fused into '{}'", layer.name, product.name)});
    match_.layers.push_back(match_.layers.back() + 1);
    results_.clear();
    if (const auto rows = rows_of_channels(stage.outputs.front())) results_.push_back(*rows);
  }

  Match match() && { return std::move(match_); }

 private:
  const Survey& survey_;
  Match match_;
  std::vector<TokenRows> results_;  ///< Of its last layer.
};

std::optional<Match> token_match(const Survey& survey, std::size_t position) {
  const Convolution* conv = whole_convolution(survey.plan.layers[position]);
  if (conv == nullptr || conv->groups > 1) return std::nullopt;
  TokenRun run(survey, position);
  if (const Layer* next = run.next(); next && run.computes(rows_of_channels(next->input())))
    if (const std::optional<Stage> stage = as_reordering(survey.plan, *next)) run.extend(*stage);

  const auto is_written_here = [&](const View& operand) {
    return std::ranges::any_of(survey.traffic[operand.buffer].writers,
                               [&](std::size_t writer) { return writer >= position; });
  };
  if (const Layer* next = run.next(); next && next->stages.size() == 1 &&
                                      standardizes_pixels(next->head()) &&
                                      run.computes(rows_of_pixels(next->input())) &&
                                      std::ranges::none_of(next->operands(), is_written_here))
    run.extend(next->head());

  Match match = std::move(run).match();
  if (!match.fusions.empty() && survey.options.allows(fusion::kTokens)) return match;
  for (const OptionalFusion& each : match.fusions) survey.decline_disabled(each, fusion::kTokens);
  return std::nullopt;
}

}  // namespace

std::vector<Match> token_matches(const Survey& survey) {
  return survey.at_each_layer([&](std::size_t position) { return token_match(survey, position); });
}

}  // namespace qfuse::plan
