#include "report/findings.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <optional>

#include "core/format.h"

namespace qfuse::report {
namespace {

/// Without what stands between quotes, and without digits. An apostrophe inside a word is no quote.
std::string wording_of(std::string_view text) {
  std::string wording;
  bool is_quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool opens = i == 0 || text[i - 1] == ' ';
    if (text[i] == '\'' && (is_quoted || opens))
      is_quoted = !is_quoted;
    else if (!is_quoted && std::isdigit(static_cast<unsigned char>(text[i])) == 0)
      wording += text[i];
  }
  return wording;
}

class Findings {
 public:
  explicit Findings(const plan::Program& program) {
    for (const plan::Layer& layer : program.plan().layers) {
      for (const std::string& node : layer.nodes()) layers_with_[node].push_back(times_.size());
      times_.push_back(program.kernel(times_.size()).microseconds);
    }
  }

  std::optional<std::size_t> shortest_layer(const std::vector<std::string>& nodes) {
    std::optional<std::size_t> shortest;
    for (const std::string& node : nodes)
      for (const std::size_t layer : layers_with_[node])
        if (!shortest || times_[layer] < times_[*shortest]) shortest = layer;
    return shortest;
  }

  void add(const std::string& reason, const std::string& remedy, std::optional<std::size_t> layer) {
    const auto [entry, is_new] =
        places_.try_emplace(wording_of(reason) + wording_of(remedy), all_.size());
    if (is_new) all_.push_back({reason, remedy});
    Finding& finding = all_[entry->second];
    ++finding.count;
    if (!layer || finding.layers.contains(*layer)) return;
    const auto is_shorter = [&](std::size_t other) { return times_[other] < times_[*layer]; };
    if (std::ranges::all_of(finding.layers, is_shorter)) {
      finding.reason = reason;
      finding.remedy = remedy;
    }
    finding.layers.insert(*layer);
    finding.microseconds += times_[*layer];
  }

  std::vector<Finding> ranked() && {
    std::ranges::stable_sort(all_, std::greater{}, &Finding::microseconds);
    return std::move(all_);
  }

 private:
  std::vector<double> times_;                                    ///< By layer.
  std::map<std::string, std::vector<std::size_t>> layers_with_;  ///< By node.
  std::map<std::string, std::size_t> places_;                    ///< In all_, by wording.
  std::vector<Finding> all_;
};

}  // namespace

std::vector<Finding> findings_of(const plan::Program& program, const graph::Remarks& remarks) {
  Findings findings(program);
  const std::vector<plan::Layer>& layers = program.plan().layers;
  for (std::size_t layer = 0; layer < layers.size(); ++layer)
    if (const plan::KernelInfo kernel = program.kernel(layer); !kernel.note.empty())
      findings.add(formatted("'{}' runs on a general kernel: {}", layers[layer].name, kernel.note),
                   kernel.remedy, layer);
  for (const graph::Remark& remark : remarks.all())
    if (!remark.was_slower)
      findings.add(remark.reason, remark.remedy, findings.shortest_layer(remark.nodes));
  return std::move(findings).ranked();
}

}  // namespace qfuse::report
