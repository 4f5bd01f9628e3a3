#include <algorithm>
#include <map>
#include <utility>

#include "core/format.h"
#include "plan/memory/arena.h"
#include "report/explain.h"
#include "report/findings.h"
#include "report/summary.h"
#include "report/text.h"

namespace qfuse::report {
namespace {

constexpr std::size_t kLineWidth = 100;

/// `first` starts the first line, and as many spaces each later one.
std::string paragraph(std::string first, std::string_view words) {
  std::string text;
  for (const std::string& line : wrap(printable(words), kLineWidth - first.size()))
    text += std::exchange(first, std::string(first.size(), ' ')) + line + '\n';
  return text;
}

std::string describe_ports(const std::string& role, const std::vector<plan::Port>& ports) {
  std::string text;
  for (const plan::Port& port : ports)
    text += paragraph(
        role, formatted("{}, {} {}", port.name, to_string(port.type), to_string(port.shape)));
  return text;
}

class Explanation {
 public:
  explicit Explanation(const plan::Program& program) : plan_(program.plan()) {
    for (std::size_t layer = 0; layer < plan_.layers.size(); ++layer) {
      kernels_.push_back(program.kernel(layer));
      total_us_ += kernels_.back().microseconds;
    }
  }

  std::string overview(std::string_view device) const {
    const plan::MemoryPlan memory = plan::plan_memory(plan_, plan_.batch);
    std::string run = formatted("{} launch{}", kernels_.size(), kernels_.size() == 1 ? "" : "es");
    if (has_times())
      run += formatted(", which add up to {:.1f} us {}", total_us_,
                       kernels_.front().timed ? "when each is timed alone" : "by the cost model");
    if (!plan_.prerequisites.empty())
      run += "\n        Independent layers run side by side, which may enlarge the arena.";
    return formatted("Device: {}\n", device) + describe_ports("Input:  ", plan_.inputs) +
           describe_ports("Output: ", plan_.outputs) +
           formatted("Batch:  {}, {}\n", plan_.batch,
                     plan_.batch_is_dynamic ? "and any other size with the same layers" : "fixed") +
           formatted("Arena:  {}, for at most {} of tensors alive at once\n",
                     describe_bytes(memory.arena_bytes), describe_bytes(memory.peak_live_bytes)) +
           formatted("Run:    {}\n", run);
  }

  std::string shares() const {
    struct Share {
      double microseconds = 0;
      std::size_t launches = 0;
      Row label;

      auto operator<=>(const Share&) const = default;
    };
    std::map<Row, Share> by_label;
    for (std::size_t i = 0; i < kernels_.size(); ++i) {
      const Row label{std::string(kind_of(plan_.layers[i])), precision_of(plan_.layers[i])};
      Share& share = by_label[label];
      share = {share.microseconds + kernels_[i].microseconds, share.launches + 1, label};
    }
    std::vector<Share> shares;
    for (const auto& [label, share] : by_label) shares.push_back(share);
    std::sort(shares.rbegin(), shares.rend());

    std::vector<Row> rows{{"kind", "precision", "launches"}};
    if (has_times()) rows.front().insert(rows.front().end(), {"     us", "share"});
    for (const Share& share : shares) {
      Row& row = rows.emplace_back(share.label);
      row.push_back(formatted("{:8}", share.launches));
      if (has_times())
        row.insert(row.end(), {time(share.microseconds),
                               formatted("{:4.0f}%", 100 * share.microseconds / total_us_)});
    }
    return table(rows);
  }

  std::string findings(const std::vector<Finding>& all) const {
    std::string text;
    for (const Finding& finding : all) {
      std::string heading =
          has_times() ? formatted("{:.1f} us at stake", finding.microseconds) : "";
      if (!finding.layers.empty())
        heading += formatted("{} {}", heading.empty() ? "In" : " in", describe_layers(finding));
      if (finding.count > 1)
        heading += formatted("{}{} alike, such as", heading.empty() ? "" : "; ", finding.count);
      text += heading.empty() ? paragraph("- ", finding.reason)
                              : paragraph("- ", heading + ":") + paragraph("  ", finding.reason);
      if (!finding.remedy.empty()) text += paragraph("  remedy: ", finding.remedy);
    }
    return text.empty() ? "none\n" : text;
  }

  std::string layers() const {
    constexpr std::size_t kWidestKind = 34;
    constexpr std::size_t kWidestShape = 20;
    std::vector<Row> rows{{"#", "     us", "kind", "precision", "output", ""}};
    for (const plan::Layer& layer : plan_.layers)
      rows.push_back({std::to_string(rows.size()), time(kernels_[rows.size() - 1].microseconds),
                      describe_work(layer).substr(0, kWidestKind), precision_of(layer),
                      shortened(to_string(shape_of(layer.first_output())), kWidestShape), ""});
    if (!has_times())
      for (Row& row : rows) row.erase(row.begin() + 1);

    const std::size_t room = kLineWidth - table(rows).find('\n');
    rows.front().back() = "name";
    for (std::size_t i = 0; i < plan_.layers.size(); ++i)
      rows[i + 1].back() = name_within(plan_.layers[i], room);
    return table(rows);
  }

 private:
  /// The CPU has none.
  bool has_times() const { return total_us_ > 0; }

  static std::string time(double microseconds) { return formatted("{:7.1f}", microseconds); }

  static std::string describe_layers(const Finding& finding) {
    constexpr std::size_t kMostNumbers = 8;
    std::vector<std::string> numbers;
    for (const std::size_t layer : finding.layers)
      if (numbers.size() < kMostNumbers) numbers.push_back(std::to_string(layer + 1));
    const std::size_t more = finding.layers.size() - numbers.size();
    return formatted("layer{} {}{}", numbers.size() == 1 ? "" : "s", join(numbers, ", "),
                     more > 0 ? formatted(" and {} more", more) : "");
  }

  static std::string describe_work(const plan::Layer& layer) {
    const std::string window = describe_window(layer);
    return formatted("{}{}{}", kind_of(layer), window == "-" ? "" : " ",
                     window == "-" ? "" : window);
  }

  /// If all of it does not fit, that of its first named node.
  static std::string name_within(const plan::Layer& layer, std::size_t room) {
    std::string whole = printable(layer.name);
    if (shortened(whole, room) == whole) return whole;
    const auto first = std::ranges::find_if(layer.stages, [&](const plan::Stage& stage) {
      return !stage.head.empty() && layer.name.starts_with(stage.head);
    });
    if (first == layer.stages.end() || first->head == layer.name) return shortened(whole, room);
    return shortened(printable(first->head) + (layer.is_side_by_side() ? " || ..." : " + ..."),
                     room);
  }

  const plan::Plan& plan_;
  std::vector<plan::KernelInfo> kernels_;
  double total_us_ = 0;
};

std::string priced_fusions(const graph::Remarks& remarks) {
  const auto slower = std::ranges::count_if(remarks.all(), &graph::Remark::was_slower);
  if (slower == 0 && remarks.decisions().empty()) return "";
  return formatted("\nFusions that were priced: {} faster and in use, {} slower and left out.\n",
                   remarks.decisions().size(), slower);
}

}  // namespace

std::string explain_text(const plan::Program& program, const graph::Remarks& remarks,
                         std::string_view device) {
  const Explanation explanation(program);
  return formatted(
      "{}\n{}\nMissed fusions and slow kernels:\n{}{}\n{}:\n{}\n"
      "The JSON form also has each layer's kernel, tensors and ONNX nodes, and every remark in "
      "full.\n",
      explanation.overview(device), explanation.shares(),
      explanation.findings(findings_of(program, remarks)), priced_fusions(remarks),
      count_of(program.plan().layers.size(), "layer"), explanation.layers());
}

}  // namespace qfuse::report
