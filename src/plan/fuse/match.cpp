#include "plan/fuse/match.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <utility>

#include "core/format.h"
#include "plan/ir/overlap.h"
#include "plan/ir/walk.h"

namespace qfuse::plan {

void Match::offer(std::size_t neighbour, OptionalFusion fusion,
                  const std::function<void(Form&, Form&)>& extend) {
  const std::size_t count = forms.size();
  for (std::size_t i = 0; i < count; ++i) {
    Form fused = forms[i];
    fused.fusions.push_back(fusions.size());
    extend(forms[i], fused);
    forms.push_back(std::move(fused));
  }
  layers.push_back(neighbour);
  fusions.push_back(std::move(fusion));
}

Survey::Survey(Plan& plan, const Options& options, graph::Remarks& remarks)
    : plan(plan),
      options(options),
      traffic(plan.buffers.size()),
      buffers_(plan.buffers),
      remarks_(&remarks) {
  for (std::size_t i = 0; i < plan.layers.size(); ++i) {
    const Layer& layer = plan.layers[i];
    traffic[layer.input().buffer].readers.push_back(i);
    for (const View& operand : layer.operands()) traffic[operand.buffer].readers.push_back(i);
    for (const Stage& stage : layer.stages)
      for (const View& output : stage.outputs)
        if (output.is_stored) traffic[output.buffer].writers.push_back(i);
  }
  for (Traffic& buffer : traffic)
    if (buffer.writers.size() == 1) buffer.writer = buffer.writers.front();
}

std::vector<Match> Survey::at_each_layer(
    const std::function<std::optional<Match>(std::size_t)>& match_at) const {
  std::vector<Match> matches;
  for (std::size_t position = 0; position < plan.layers.size(); ++position)
    if (std::optional<Match> match = match_at(position)) matches.push_back(std::move(*match));
  return matches;
}

bool Survey::has_one_reader(const Layer& layer) const {
  const BufferId buffer = layer.first_output().buffer;
  return layer.outputs().size() == 1 && traffic[buffer].writer &&
         traffic[buffer].readers.size() == 1 && plan.buffers[buffer].role == Buffer::Role::arena;
}

std::nullopt_t Survey::decline(const OptionalFusion& fusion, std::string_view reason,
                               std::string remedy) const {
  remarks_->missed(
      {fusion.nodes, formatted("{}: {}", fusion.when_missed, reason), std::move(remedy)});
  return std::nullopt;
}

std::nullopt_t Survey::decline_disabled(const OptionalFusion& fusion, std::string_view name) const {
  return decline(fusion, formatted("{} is disabled", name), formatted("do not disable {}", name));
}

BufferId Survey::add_buffer(std::int64_t bytes) const {
  buffers_.push_back({.bytes = bytes});
  return static_cast<BufferId>(buffers_.size() - 1);
}

std::vector<std::string> joined(std::vector<std::string> first,
                                const std::vector<std::string>& second) {
  for (const std::string& name : second)
    if (std::ranges::find(first, name) == first.end()) first.push_back(name);
  return first;
}

std::vector<std::string> heads_of(const std::vector<const Layer*>& layers) {
  std::vector<std::string> heads;
  for (const Layer* layer : layers)
    if (std::ranges::count(layer->head().nodes, layer->head().head) > 0)
      heads.push_back(layer->head().head);
  return heads;
}

Layer in_sequence(std::vector<Layer> layers, std::string_view kind) {
  Layer all("", {}, kind);
  for (Layer& layer : layers) {
    all.name += (all.stages.empty() ? "" : " + ") + layer.name;
    std::ranges::move(layer.stages, std::back_inserter(all.stages));
  }
  return all;
}

Layer in_pipeline(std::vector<Layer> layers, std::string_view kind) {
  for (Layer& layer : std::span(layers).first(layers.size() - 1))
    for (View& output : layer.stages.back().outputs) output.is_stored = false;
  return in_sequence(std::move(layers), kind);
}

const Convolution* whole_convolution(const Layer& layer) {
  return is_phase(layer.head()) ? nullptr : layer.as<Convolution>();
}

bool has_long_integers(const Layer& layer) {
  bool found = false;
  for_each_view(layer, [&](const View& view) { found |= is_long_integer(view.type); });
  return found;
}

bool reads_as_written(const View& read, const View& written) {
  for (Axis axis = 0; axis < kAxisCount; ++axis)
    if (along(read.extent, axis) > 1 && along(read.stride, axis) != along(written.stride, axis))
      return false;
  return read.buffer == written.buffer && read.offset == written.offset &&
         read.extent == written.extent;
}

bool writes_into(const Layer& writer, const Layer& user) {
  bool found = false;
  for_each_view(user, [&](const View& view) {
    for (const Stage& stage : writer.stages)
      for (const View& output : stage.outputs) found = found || may_overlap(output, view);
  });
  return found;
}

}  // namespace qfuse::plan
