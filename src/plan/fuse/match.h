#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/remarks.h"
#include "plan/ir/plan.h"
#include "plan/options.h"

namespace qfuse::plan {

/// A fusion that a back end may refuse, or find slower.
struct OptionalFusion {
  std::vector<std::string> nodes;
  std::string when_missed;  ///< "'pool' is not fused into 'stem'"
  std::string when_kept;    ///< "'pool' is fused into 'stem'"
  /// If it is kept: the nodes whose earlier remarks no longer hold, and another of the match's
  /// fusions that is then not missed.
  std::vector<std::string> settles;
  std::optional<std::size_t> replaces;
  /// If it is kept: the nodes that can no longer fuse with any other.
  std::vector<std::string> absorbs;
};

/// Layers that do the same work as those of a match.
struct Form {
  std::vector<Layer> layers;
  std::vector<std::size_t> fusions;  ///< Indices into Match::fusions.
};

/// Some layers of a plan, and the forms that they could take. Matches may overlap.
struct Match {
  std::vector<std::size_t> layers;
  std::size_t position = 0;  ///< The one of `layers` in whose place a fused form can run.
  std::vector<OptionalFusion> fusions;
  std::vector<Form> forms;  ///< The first is the layers as they are.
  /// Nodes whose remark from lowering gives way to this match's own.
  std::vector<std::string> reconsiders;
  /// Whether it only puts off work of its first layer until `position`, which is safe however the
  /// layers between are fused. A form's last layer goes there, and any other in the first's place.
  bool only_delays = false;

  /// Doubles the forms: `extend` adds the layer `neighbour` to one copy of each, and fuses it in
  /// the other.
  void offer(std::size_t neighbour, OptionalFusion fusion,
             const std::function<void(Form& apart, Form& fused)>& extend);
};

/// Which layers use a buffer.
struct Traffic {
  std::optional<std::size_t> writer;  ///< If there is only one.
  std::vector<std::size_t> writers;   ///< Several fill the parts of a Concat.
  std::vector<std::size_t> readers;   ///< Once for each view.
};

/// What a pattern looks at, and where it says why it declines a fusion.
class Survey {
 public:
  Survey(Plan& plan, const Options& options, graph::Remarks& remarks);

  /// Lets the next pattern, which sees the same layers, say elsewhere why it declines.
  void report_to(graph::Remarks& remarks) { remarks_ = &remarks; }

  /// The matches that `match_at` finds, given each layer's position in order.
  std::vector<Match> at_each_layer(
      const std::function<std::optional<Match>(std::size_t)>& match_at) const;

  /// Whether the layer has one output, and one view of one other layer is all that needs it.
  bool has_one_reader(const Layer& layer) const;

  std::nullopt_t decline(const OptionalFusion& fusion, std::string_view reason,
                         std::string remedy) const;
  std::nullopt_t decline_disabled(const OptionalFusion& fusion, std::string_view name) const;

  /// For a form that needs a tensor which the plan lacks.
  BufferId add_buffer(std::int64_t bytes) const;

  const Plan& plan;
  const Options& options;
  std::vector<Traffic> traffic;  ///< By buffer.

 private:
  std::vector<Buffer>& buffers_;
  graph::Remarks* remarks_;
};

/// Finds all the places where one kind of fusion could apply.
using Pattern = std::vector<Match> (*)(const Survey&);

/// The names of `first`, then the new ones of `second`.
std::vector<std::string> joined(std::vector<std::string> first,
                                const std::vector<std::string>& second);

/// The nodes that the layers are named after, where a missed fusion is marked.
std::vector<std::string> heads_of(const std::vector<const Layer*>& layers);

/// The stages of all these layers in one, which is called "a + b" and still stores every output.
Layer in_sequence(std::vector<Layer> layers, std::string_view kind = {});

/// The same, where each layer's outputs only feed the next, and so stay on the chip.
Layer in_pipeline(std::vector<Layer> layers, std::string_view kind = {});

/// Null unless the layer is one convolution over all the pixels of its result.
const Convolution* whole_convolution(const Layer& layer);

/// Whether any tensor that the layer reads or writes holds long integers.
bool has_long_integers(const Layer& layer);

/// Whether `read` finds each element where `written` puts it. Equal extents do not show that, since
/// either view may hold a Transpose.
bool reads_as_written(const View& read, const View& written);

/// Whether an output of `writer` may hold elements that `user` reads or writes.
bool writes_into(const Layer& writer, const Layer& user);

}  // namespace qfuse::plan
