#include "plan/fuse/normalization.h"

#include <algorithm>

#include "core/format.h"

namespace qfuse::plan {
namespace {

std::optional<Match> normalization_match(const Survey& survey, std::size_t position) {
  const Layer& merge = survey.plan.layers[position];
  const auto* rows = merge.as<Reduction>();
  if (rows == nullptr || rows->kind != Reduction::Kind::mean_and_gain) return std::nullopt;
  const std::vector<std::size_t>& readers = survey.traffic[merge.first_output().buffer].readers;
  if (readers.size() != 1 || survey.traffic[merge.last_output().buffer].readers != readers)
    return std::nullopt;
  const Layer& apply = survey.plan.layers[readers.front()];
  if (!apply.as<Pointwise>()) return std::nullopt;

  const OptionalFusion fusion{apply.nodes(),
                              formatted("'{}' is not fused into '{}'", merge.name, apply.name),
                              formatted("'{}' is fused into '{}'", merge.name, apply.name)};
  if (!survey.options.allows(fusion::kStatistics))
    return survey.decline_disabled(fusion, fusion::kStatistics);
  Layer fused = in_pipeline({merge, apply}, "normalization");
  fused.name = apply.name;
  return Match{.layers = {position, readers.front()},
               .position = readers.front(),
               .fusions = {fusion},
               .forms = {{{merge, apply}}, {{fused}, {0}}}};
}

}  // namespace

std::vector<Match> normalization_matches(const Survey& survey) {
  std::vector<Match> matches;
  for (std::size_t position = 0; position < survey.plan.layers.size(); ++position)
    if (std::optional<Match> match = normalization_match(survey, position))
      matches.push_back(std::move(*match));
  return matches;
}

}  // namespace qfuse::plan
