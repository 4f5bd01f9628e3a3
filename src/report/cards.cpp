#include "report/cards.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "core/format.h"
#include "report/summary.h"
#include "report/text.h"

namespace qfuse::report {
namespace {

void add_lines(std::vector<Line>& lines, std::string_view text, Line::Style style,
               std::size_t width) {
  for (std::string& line : wrap(printable(text), width)) lines.push_back({std::move(line), style});
}

/// "/layer1/conv1/" of "/layer1/conv1/Conv" and "/layer1/conv1/Relu".
std::string common_scope(const std::vector<std::string>& names) {
  std::string_view scope = names.front();
  for (const std::string& name : names)
    scope = {scope.begin(), std::ranges::mismatch(scope, name).in1};
  return std::string(scope.substr(0, scope.rfind('/') + 1));
}

/// "Q" or "DQ", by the name of each such node.
using Quantizers = std::map<std::string, std::string_view>;

Quantizers quantizers_of(const graph::Graph& graph) {
  Quantizers found;
  for (const graph::NodeId id : graph.find_all<graph::Quantize>()) found[graph.node(id).name] = "Q";
  for (const graph::NodeId id : graph.find_all<graph::Dequantize>()) {
    const graph::Node& node = graph.node(id);
    found[node.name] = "DQ";
    // The import has applied the Q of float weights, after any nodes before it.
    if (!node.absorbed.empty()) found[node.absorbed.back()] = "Q";
  }
  return found;
}

/// Q and DQ nodes would crowd out the others, so they are only counted.
std::string describe_nodes(const plan::Layer& layer, const Quantizers& quantizers) {
  std::vector<std::string> names;
  std::map<std::string_view, int, std::greater<>> counts;
  const std::vector<std::string> nodes = layer.nodes();
  for (const std::string& node : nodes) {
    if (quantizers.contains(node))
      ++counts[quantizers.at(node)];
    else
      names.push_back(node);
  }
  if (names.empty()) return nodes.empty() ? layer.name : join(nodes, ", ");

  const std::string scope = common_scope(names);
  if (scope.size() > 3)
    for (std::string& name : std::span(names).subspan(1)) name.replace(0, scope.size() - 1, "…");
  for (const auto& [kind, count] : counts) names.push_back(formatted("{}\u00a0{}", count, kind));
  return join(names, ", ");
}

std::string describe_tensor(const plan::View& view) {
  return formatted("{} {}", to_string(shape_of(view)), to_string(view.type));
}

/// The buffers that several layers or branches write, other than as phases of one tensor.
std::set<plan::BufferId> concat_buffers(const plan::Plan& plan) {
  std::map<plan::BufferId, const plan::Stage*> first_writers;
  std::set<plan::BufferId> shared;
  for (const plan::Layer& layer : plan.layers)
    for (const plan::Stage& branch : layer.stages)
      for (const plan::View& output : branch.outputs)
        if ((!output.phase || output.phase->first == plan::Spatial{}) &&
            first_writers.emplace(output.buffer, &branch).first->second != &branch)
          shared.insert(output.buffer);
  return shared;
}

Section section_of(const plan::Plan& plan, const plan::Layer& layer, const Quantizers& quantizers,
                   const std::set<plan::BufferId>& concats) {
  Section section{.reads = layer.operands(), .writes = layer.outputs()};
  add_lines(section.lines, describe_nodes(layer, quantizers), Line::Style::plain, kCardColumns);
  std::vector<std::string> read{describe_tensor(layer.input())};
  for (const plan::View& operand : layer.operands())
    if (plan.buffers[operand.buffer].role != plan::Buffer::Role::constant)
      read.push_back(describe_tensor(operand));
  std::map<plan::BufferId, std::vector<plan::View>> stores;
  for (const plan::View& output : layer.outputs()) stores[output.buffer].push_back(output);
  std::vector<std::string> written;
  for (const auto& [buffer, views] : stores)
    written.push_back(describe_tensor(views.front()) +
                      (views.size() > 1 ? formatted(" {} times", views.size()) : "") +
                      (concats.contains(buffer) ? " into a Concat" : ""));
  if (layer.stages.back().as<plan::PartialSums>()) written.back() += " sums";
  add_lines(section.lines, join(read, ", ") + " → " + join(written, ", "), Line::Style::strong,
            kCardColumns);
  return section;
}

Note make_note(std::string_view title, std::string_view reason, std::string_view remedy) {
  Note note{{std::string(title), Line::Style::strong}};
  add_lines(note, reason, Line::Style::plain, kNoteColumns);
  add_lines(note, formatted("remedy: {}", remedy), Line::Style::faint, kNoteColumns);
  return note;
}

Card layer_card(const plan::Program& program, std::size_t index, const Quantizers& quantizers,
                const std::set<plan::BufferId>& concats) {
  const plan::Layer& layer = program.plan().layers[index];
  Card card{.number = index + 1,
            .heading = std::string(kind_of(layer)),
            .precision = precision_of(layer),
            .kernel = program.kernel(index),
            .nodes = layer.nodes()};
  if (const std::string window = describe_window(layer); window != "-")
    card.heading += " " + window;
  if (plan::is_phase(layer.head()))
    card.heading += ", " + describe_phases(layer);
  else if (layer.is_side_by_side())
    card.heading += formatted(", {} merged", layer.stages.size());
  const std::string family = card.kernel.name.substr(0, card.kernel.name.find(' '));
  if (family != kind_of(layer)) card.heading += formatted(" ({})", family);
  for (const plan::Layer& branch :
       layer.is_side_by_side() ? plan::apart(layer.stages) : std::vector{layer})
    card.sections.push_back(section_of(program.plan(), branch, quantizers, concats));
  if (plan::is_phase(layer.head()))  // They would all read the same.
    card.sections = {{.lines = card.sections.front().lines,
                      .reads = layer.operands(),
                      .writes = layer.outputs()}};
  std::vector<plan::View>& reads = card.sections.front().reads;
  reads.insert(reads.begin(), layer.input());
  if (!card.kernel.note.empty())
    card.notes.push_back(make_note("General kernel", card.kernel.note, card.kernel.remedy));
  return card;
}

Card port_card(const plan::Port& port, bool is_input) {
  Section section;
  add_lines(section.lines,
            formatted("{} '{}', {} {}", is_input ? "input" : "output", port.name,
                      to_string(port.shape), to_string(port.type)),
            Line::Style::strong, kCardColumns);
  const plan::Axes whole{.channels = element_count(port.shape)};
  std::vector<plan::View>& views = is_input ? section.writes : section.reads;
  views.push_back(plan::View::channels_first(port.buffer, port.type, whole));
  return {.sections = {section}};
}

/// As the name does in "Transpose 'a'". Only operators are capitalised in a reason.
bool follows_operator(std::string_view reason, std::size_t at) {
  if (at < 2) return false;
  const char initial = reason[reason.rfind(' ', at - 2) + 1];
  return initial >= 'A' && initial <= 'Z';
}

/// Layers have long names and the picture has their numbers, so the reason uses those.
std::string with_numbers(std::string reason, const plan::Plan& plan) {
  for (std::size_t index = 0; index < plan.layers.size(); ++index) {
    const std::string quoted = "'" + plan.layers[index].name + "'";
    const std::string number = formatted("layer {}", index + 1);
    for (std::size_t at = reason.find(quoted); at != std::string::npos;
         at = reason.find(quoted, at)) {
      const std::string phrase = follows_operator(reason, at) ? "in " + number : number;
      reason.replace(at, quoted.size(), phrase);
    }
  }
  return reason;
}

/// Returns the notes that belong to no layer.
std::vector<Note> attach(const graph::Remarks& remarks, const plan::Plan& plan,
                         std::vector<Card>& layers) {
  std::map<std::string, std::vector<std::size_t>> layers_with;
  for (std::size_t index = 0; index < layers.size(); ++index)
    for (const std::string& node : layers[index].nodes) layers_with[node].push_back(index);

  std::vector<Note> unplaced;
  for (const graph::Remark& remark : remarks.all()) {
    std::map<std::size_t, int> counts;
    for (const std::string& node : remark.nodes)
      for (const std::size_t index : layers_with[node]) ++counts[index];
    const auto most =
        std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; });
    (counts.empty() ? unplaced : layers[most->first].notes)
        .push_back(make_note("Missed fusion", with_numbers(remark.reason, plan), remark.remedy));
  }
  return unplaced;
}

/// By buffer: the layer after its last writer, or without one, its first reader.
std::vector<std::size_t> port_places(const plan::Plan& plan) {
  std::vector<std::size_t> places(plan.buffers.size(), plan.layers.size());
  for (std::size_t index = plan.layers.size(); index-- > 0;) {
    places[plan.layers[index].input().buffer] = index;
    for (const plan::View& operand : plan.layers[index].operands()) places[operand.buffer] = index;
  }
  for (std::size_t index = 0; index < plan.layers.size(); ++index)
    for (const plan::View& output : plan.layers[index].outputs()) places[output.buffer] = index + 1;
  return places;
}

}  // namespace

std::vector<Card> cards_of(const plan::Program& program, const graph::Graph& imported,
                           const graph::Remarks& remarks) {
  const plan::Plan& plan = program.plan();
  const std::set<plan::BufferId> concats = concat_buffers(plan);
  const Quantizers quantizers = quantizers_of(imported);
  std::vector<Card> layers;
  for (std::size_t index = 0; index < plan.layers.size(); ++index)
    layers.push_back(layer_card(program, index, quantizers, concats));
  std::vector<Note> unplaced = attach(remarks, plan, layers);

  const std::vector<std::size_t> places = port_places(plan);
  std::vector<Card> cards;
  for (std::size_t index = 0; index <= layers.size(); ++index) {
    for (const plan::Port& port : plan.outputs)
      if (places[port.buffer] == index) cards.push_back(port_card(port, false));
    for (const plan::Port& port : plan.inputs)
      if (places[port.buffer] == index) cards.push_back(port_card(port, true));
    if (index < layers.size()) cards.push_back(std::move(layers[index]));
  }
  if (!unplaced.empty())
    cards.push_back({.sections = {{{{"nodes that are in no layer", Line::Style::faint}}}},
                     .notes = std::move(unplaced)});
  return cards;
}

}  // namespace qfuse::report
