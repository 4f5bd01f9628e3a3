#include "quantize/errors.h"

#include <cmath>

#include "passes/builders.h"
#include "quantize/progress.h"
#include "quantize/roles.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

/// One graph that holds the float values and their quantized twins. It sums their squares over the
/// channels itself, so that the values need not all be in memory at once.
class Comparison {
 public:
  explicit Comparison(const Graph& source)
      : source_(source), rewriter_(source), exact_(rewriter_.add_all({})) {}

  Rewriter& rewriter() { return rewriter_; }
  const Copies& exact() const { return exact_; }

  void compare(ValueId value, ValueId twin) {
    const ValueId exact = rewriter_.as_type(DType::f32, exact_.at(value));
    const std::string& name = source_.name(value);
    const ValueId difference =
        rewriter_.add_node(name, Sub{}, {rewriter_.as_type(DType::f32, twin), exact});
    sums_.try_emplace(value, Sum{add_squares(value, exact)}, Sum{add_squares(value, difference)});
  }

  Errors measure(const Dataset& data, std::string_view stage, const Machine& machine) {
    if (sums_.empty()) return {};
    Runner runner(rewriter_.graph(), machine.device);
    Progress progress(machine.options, stage, static_cast<std::int64_t>(data.batches()));
    for (std::size_t number = 0; number < data.batches(); ++number, progress.step()) {
      const NamedTensors outputs = runner.run(data.batch(number).inputs);
      for (auto& [value, sums] : sums_)
        for (Sum* sum : {&sums.first, &sums.second})
          for (const float part : outputs.at(sum->output).values<float>()) sum->total += part;
    }
    Errors errors;
    for (const auto& [value, sums] : sums_) {
      const auto& [signal, noise] = sums;
      errors[value] = noise.total == 0 ? 0 : std::sqrt(noise.total / signal.total);
    }
    return errors;
  }

 private:
  struct Sum {
    std::string output;
    double total = 0;
  };

  /// Returns the name of the output that holds them.
  std::string add_squares(ValueId original, ValueId value) {
    const std::string& name = source_.name(original);
    const std::int64_t channels = is<MatMul>(source_.node(*source_.producer(original)).op) ? -1 : 1;
    const ValueId axes = rewriter_.add_constant(name, passes::integers({channels}));
    const ValueId squares =
        rewriter_.add_node(name, Reduce{Reduce::Kind::sum_square}, {value, axes});
    rewriter_.graph().add_output(squares);
    return rewriter_.graph().name(squares);
  }

  const Graph& source_;
  Rewriter rewriter_;
  Copies exact_;
  std::map<ValueId, std::pair<Sum, Sum>> sums_;  ///< Of the value, and of its error.
};

}  // namespace

Errors errors_alone(const Graph& graph, Scheme scheme, const Dataset& data,
                    const Machine& machine) {
  scheme.outputs.clear();
  Comparison comparison(graph);
  for (const NodeId node : graph.nodes())
    if (scheme.quantizes(graph, node))
      comparison.compare(graph.output(node),
                         comparison.rewriter().add_copy(node, comparison.exact(), scheme));
  return comparison.measure(data, "measuring each layer", machine);
}

Errors accumulated_errors(const Graph& graph, const Scheme& scheme, const Dataset& data,
                          const Machine& machine) {
  Comparison comparison(graph);
  const Copies twins = comparison.rewriter().add_all(scheme);
  for (const NodeId node : graph.nodes())
    if (is_layer(graph, node)) comparison.compare(graph.output(node), twins.at(graph.output(node)));
  return comparison.measure(data, "measuring the quantized model", machine);
}

}  // namespace qfuse::quantizer
