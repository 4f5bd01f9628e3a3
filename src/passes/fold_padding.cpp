#include "passes/fold_padding.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>

#include "core/elements.h"
#include "core/format.h"
#include "graph/movement.h"
#include "graph/patch.h"
#include "graph/quantization.h"
#include "graph/window.h"
#include "passes/commute.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// No element of `value` is below this.
double least_element(const Graph& graph, ValueId value) {
  if (graph.producer<Relu>(value)) return 0;
  if (!is_quantized(graph.type(value))) return -HUGE_VAL;
  const std::optional<NodeId> quantize = graph.producer<Quantize>(value);
  if (quantize && graph.producer<Relu>(graph.input(*quantize, 0)))
    if (const Quantization codes = quantization_of(graph, *quantize);
        codes.per_tensor() && codes.scales.front() > 0)
      return codes.zero_points.front();
  return is_float8(graph.type(value)) ? -HUGE_VAL : code_range(graph.type(value)).lowest;
}

/// One convolution or pool, and the Pad before it.
class PaddedWindow {
 public:
  PaddedWindow(const Graph& graph, NodeId pad, std::optional<NodeId> dequantize, NodeId reader)
      : graph_(graph),
        pad_(pad),
        dequantize_(dequantize),
        reader_(reader),
        pads_(pads_of(operands_of(graph, graph.node(pad).inputs))),
        window_(window_of(graph, reader)) {
    for (std::size_t i = 0; i < window_.size(); ++i) {
      const PadAxis& axis = pads_[i + 2];
      pads_itself_ = pads_itself_ || window_[i].pad_before + window_[i].pad_after > 0;
      window_[i].input = axis.input;
      window_[i].pad_before += axis.before;
      window_[i].pad_after += axis.after;
    }
  }

  /// Empty if there is none.
  std::string_view obstacle() const {
    const Op& op = graph_.node(reader_).op;
    std::optional<Tensor> fill = fill_of(graph_, pad_);
    if (!fill) return "it repeats elements";
    for (std::size_t i = 0; i < pads_.size(); ++i) {
      const auto [least, most] = std::minmax(pads_[i].before, pads_[i].after);
      if (least < 0 || (i < 2 && most > 0)) return "it crops, or pads the batch or the channels";
    }
    if (dequantize_ && (is<MaxPool>(op) || !quantization_of(graph_, *dequantize_).per_tensor()))
      return "the DequantizeLinear between them cannot move";
    if (dequantize_) fill = converted(graph_, *dequantize_, *fill);
    const float number = to_floats(*fill).front();
    if (is<MaxPool>(op) && !(number <= least_element(graph_, graph_.input(pad_, 0))))
      return "its value could be the largest in a window";
    if (!is<MaxPool>(op) && number != 0) return "its value is not zero";
    if (is<Conv>(op)) return {};

    const auto* average = std::get_if<AveragePool>(&op);
    if (average && pads_itself_ && !average->count_padding)
      return "the average counts its elements, but not the pool's own padding";
    return std::ranges::any_of(window_, has_empty_window) ? "a window holds only padding" : "";
  }

  Patch fold() const {
    Op op = graph_.node(reader_).op;
    std::visit(
        [&](auto& kind) {
          if constexpr (requires { kind.count_padding; }) kind.count_padding = true;
          if constexpr (requires { kind.window; }) {
            kind.window.auto_pad = AutoPad::none;
            kind.window.pads.clear();
            for (const WindowAxis& axis : window_) kind.window.pads.push_back(axis.pad_before);
            for (const WindowAxis& axis : window_) kind.window.pads.push_back(axis.pad_after);
          }
        },
        op);

    Patch patch(graph_, "fold_padding");
    std::vector<ValueId> inputs = graph_.node(reader_).inputs;
    inputs.front() = graph_.input(pad_, 0);
    if (dequantize_) inputs.front() = patch.add_copy(*dequantize_, inputs.front());
    const ValueId result = patch.add(reader_, op, inputs);
    patch.absorb(pad_, result);
    patch.replace(graph_.output(reader_), result);
    patch.remove(reader_);
    for (const std::optional<NodeId> node : {dequantize_, std::optional(pad_)}) {
      if (!node) continue;
      const ValueId value = graph_.output(*node);
      if (graph_.use_count(value) > 1 || graph_.is_output(value)) break;
      patch.remove(*node);
    }
    return patch;
  }

 private:
  const Graph& graph_;
  NodeId pad_;
  std::optional<NodeId> dequantize_;
  NodeId reader_;
  std::vector<PadAxis> pads_;
  Window window_;  ///< With both paddings.
  bool pads_itself_ = false;
};

}  // namespace

void fold_padding(Graph& graph, Remarks& remarks) {
  for (const NodeId reader : graph.find_all<Conv, MaxPool, AveragePool>()) {
    const ValueId input = graph.input(reader, 0);
    const std::optional<NodeId> dequantize = graph.producer<Dequantize>(input);
    const std::optional<NodeId> pad =
        graph.producer<Pad>(dequantize ? graph.input(*dequantize, 0) : input);
    if (!pad) continue;
    const PaddedWindow padded(graph, *pad, dequantize, reader);
    if (const std::string_view obstacle = padded.obstacle(); obstacle.empty())
      graph.apply(padded.fold());
    else
      remarks.missed({{graph.node(*pad).name, graph.node(reader).name},
                      formatted("{} is not folded into {}: {}", graph.describe(*pad),
                                graph.describe(reader), obstacle),
                      "use that node's own pads attribute, if the model allows"});
  }
}

}  // namespace qfuse::passes
