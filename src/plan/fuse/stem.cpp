#include "plan/fuse/stem.h"

#include <algorithm>
#include <utility>

#include "core/format.h"
#include "plan/ir/conversion.h"

namespace qfuse::plan {
namespace {

constexpr std::int64_t kMostStemChannels = 4;

/// Whether a convolution may do better on the caller's channels-first input than on a converted
/// copy, however many channels it has: it is depthwise, and writes a channels-first tensor too.
bool stays_channels_first(const Stage& stage) {
  return stage.as<Convolution>()->channels_per_group() == 1 &&
         std::ranges::any_of(stage.outputs,
                             [](const View& output) { return output.stride.spatial[2] == 1; });
}

Layer with_conversion(const Layer& conversion, Layer layer) {
  // A change of layout alone needs no stage: the convolution takes other strides.
  if (conversion.input().type == layer.input().type &&
      conversion.head().epilogue.steps.size() == 1) {
    layer.stages.front().input = conversion.input();
    layer.stages.front().nodes = joined(conversion.nodes(), layer.head().nodes);
    return layer;
  }
  Layer fused = in_pipeline({conversion, layer});
  fused.name = layer.name;
  return fused;
}

/// Looks around one convolution.
class StemFinder {
 public:
  explicit StemFinder(const Survey& survey)
      : survey_(survey), plan_(survey.plan), traffic_(survey.traffic) {}

  std::optional<Match> match_at(std::size_t position) const {
    const Layer& layer = plan_.layers[position];
    const std::optional<std::size_t> before = conversion_before(layer);
    const std::optional<std::size_t> after = max_pool_after(layer);
    if (!before && !after) return std::nullopt;
    Match match{.layers = {position}, .position = position, .forms = {{{layer}}}};
    if (before) {
      const Layer& conversion = plan_.layers[*before];
      match.offer(*before, describe_conversion(conversion, layer), [&](Form& split, Form& fused) {
        split.layers.insert(split.layers.begin(), conversion);
        fused.layers.front() = with_conversion(conversion, fused.layers.front());
      });
    }
    if (after) {
      const Layer& pool = plan_.layers[*after];
      match.offer(*after, describe_pool(layer, pool), [&](Form& split, Form& fused) {
        split.layers.push_back(pool);
        fused.layers.back() = in_pipeline({fused.layers.back(), pool});
      });
    }
    return match;
  }

 private:
  static OptionalFusion describe_conversion(const Layer& conversion, const Layer& layer) {
    return {conversion.nodes().empty() ? layer.nodes() : conversion.nodes(),
            formatted("the conversion of '{}' is not fused into '{}'", conversion.input().value,
                      layer.name),
            formatted("the conversion of '{}' is fused into '{}'", conversion.input().value,
                      layer.name)};
  }

  static OptionalFusion describe_pool(const Layer& layer, const Layer& pool) {
    return {pool.nodes(),
            formatted("the max-pool '{}' is not fused into '{}'", pool.name, layer.name),
            formatted("the max-pool '{}' is fused into '{}'", pool.name, layer.name)};
  }

  std::optional<std::size_t> conversion_before(const Layer& layer) const {
    const Traffic& between = traffic_[layer.input().buffer];
    if (!between.writer) return std::nullopt;
    const Layer& conversion = plan_.layers[*between.writer];
    const auto is_read = [&](const View& output) {
      return reads_as_written(layer.input(), output);
    };
    if ((layer.input().extent.channels > kMostStemChannels &&
         !stays_channels_first(layer.head())) ||
        plan_.buffers[conversion.input().buffer].role != Buffer::Role::input ||
        std::ranges::none_of(conversion.outputs(), is_read) || !conversion.as<Pointwise>() ||
        !as_conversion(conversion.head(), *layer.as<Convolution>()))
      return std::nullopt;

    const OptionalFusion fusion = describe_conversion(conversion, layer);
    if (!survey_.options.allows(fusion::kInputConversion))
      return survey_.decline_disabled(fusion, fusion::kInputConversion);
    if (between.readers.size() > 1 || conversion.outputs().size() > 1)
      return survey_.decline(fusion, "its result is also needed elsewhere",
                             "let only this convolution read the input");
    return between.writer;
  }

  std::optional<std::size_t> max_pool_after(const Layer& layer) const {
    for (const View& output : layer.outputs())
      for (const std::size_t reader : traffic_[output.buffer].readers) {
        const Layer& pool = plan_.layers[reader];
        const auto* pooling = pool.as<Pooling>();
        if (!pooling || pooling->kind != Pooling::Kind::max ||
            !reads_as_written(pool.input(), output))
          continue;

        const OptionalFusion fusion = describe_pool(layer, pool);
        if (!survey_.options.allows(fusion::kMaxPool))
          return survey_.decline_disabled(fusion, fusion::kMaxPool);
        // Past a stem no change to the model would fuse the pool, so no remedy may promise it.
        const auto decline = [&](std::string_view reason, std::string remedy) {
          if (layer.input().extent.channels <= kMostStemChannels)
            survey_.decline(fusion, reason, std::move(remedy));
          return std::nullopt;
        };
        if (!survey_.has_one_reader(layer))
          return decline("the tensor before the pool is also needed elsewhere",
                         "let only the pool read it");
        if (!layer.operands().empty())
          return decline("that layer also reads a second tensor",
                         "pool before the two tensors are combined, if the model allows");
        if (pool.head().epilogue.steps.size() > 1 || pool.outputs().size() > 1 ||
            pool.first_output().type != output.type)
          return decline("the pool's layer does more than pool",
                         "put activations and quantization before the pool");
        return reader;
      }
    return std::nullopt;
  }

  const Survey& survey_;
  const Plan& plan_;
  const std::vector<Traffic>& traffic_;
};

}  // namespace

std::vector<Match> stem_matches(const Survey& survey) {
  const Plan& plan = survey.plan;
  const StemFinder finder(survey);
  std::vector<Match> matches;
  for (std::size_t position = 0; position < plan.layers.size(); ++position) {
    const Layer& layer = plan.layers[position];
    if (!whole_convolution(layer)) continue;
    if (std::optional<Match> match = finder.match_at(position))
      matches.push_back(*std::move(match));
  }
  return matches;
}

}  // namespace qfuse::plan
