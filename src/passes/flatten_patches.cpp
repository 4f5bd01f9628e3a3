#include "passes/flatten_patches.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/patch.h"
#include "graph/permutation.h"
#include "graph/reshapes.h"
#include "graph/window.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// The fast kernels take smaller ones as they are: any with such a stride, or as a stem.
bool has_large_patches(const Graph& graph, NodeId conv) {
  constexpr std::int64_t kLargestStride = 8;
  constexpr std::int64_t kMostStemChannels = 4;
  constexpr std::int64_t kLargestStemPatch = 64;
  const Shape& weights = graph.shape(graph.input(conv, 1));
  const Window window = window_of(graph, conv);
  const auto tiles = [](const WindowAxis& axis) {
    return axis.kernel == axis.stride && axis.dilation == 1 && axis.pad_before == 0 &&
           axis.output * axis.stride <= axis.input;
  };
  const auto is_long = [](const WindowAxis& axis) { return axis.stride > kLargestStride; };
  return graph.op<Conv>(conv).groups == 1 && std::ranges::all_of(window, tiles) &&
         (std::ranges::any_of(window, is_long) ||
          (weights[1] <= kMostStemChannels &&
           element_count(weights) > kLargestStemPatch * weights[0]));
}

/// The Q and the DQ that lead from a model input to `value`, if nothing else needs them.
std::vector<NodeId> pair_after_input(const Graph& graph, ValueId value) {
  const std::optional<NodeId> dequantize = graph.producer<Dequantize>(value);
  if (!dequantize || !has_one_reader(graph, value)) return {};
  const ValueId codes = graph.input(*dequantize, 0);
  const std::optional<NodeId> quantize = graph.producer<Quantize>(codes);
  const auto has_one_scale = [&](NodeId node) {
    return element_count(graph.shape(graph.input(node, 1))) == 1;
  };
  if (!quantize || !has_one_reader(graph, codes) || !has_one_scale(*quantize) ||
      !has_one_scale(*dequantize) || !is_model_input(graph, graph.input(*quantize, 0)))
    return {};
  return {*quantize, *dequantize};
}

void flatten(Graph& graph, NodeId conv) {
  Patch patch(graph, "flatten_patches");
  std::vector<ValueId> inputs = graph.node(conv).inputs;
  const Shape& image = graph.shape(inputs[0]);
  Shape weights = graph.shape(inputs[1]);
  Shape patches = graph.shape(graph.output(conv));
  patches[1] = element_count(weights) / weights[0];

  Shape covered;
  Shape parts{image[0], image[1]};
  Permutation axes{0, 1};
  Permutation places;
  for (std::size_t axis = 2; axis < image.size(); ++axis) {
    covered.push_back(patches[axis] * weights[axis]);
    places.push_back(parts.size());
    axes.push_back(parts.size() + 1);
    parts.insert(parts.end(), {patches[axis], std::exchange(weights[axis], 1)});
  }
  axes.insert(axes.end(), places.begin(), places.end());
  weights[1] = patches[1];

  const bool covers_all = element_count(parts) == element_count(image);
  // After the Transpose, a Q joins its layer. Before it, it would take one of its own.
  const std::vector<NodeId> pair =
      covers_all ? pair_after_input(graph, inputs[0]) : std::vector<NodeId>{};
  const ValueId source = pair.empty() ? inputs[0] : graph.input(pair.front(), 0);
  ValueId x = source;
  if (!covers_all) {
    Shape spatial(covered.size());
    std::iota(spatial.begin(), spatial.end(), 2);
    x = patch.add(conv, Slice{},
                  {x, add_integers(patch, Shape(covered.size())), add_integers(patch, covered),
                   add_integers(patch, spatial)});
  }
  x = patch.add(conv, transpose_by(axes), {add_reshape(patch, conv, x, parts)});
  if (covers_all) patch.set_origin(x, {graph.name(source), parts, transpose_by(axes).permutation});
  inputs[0] = add_reshape(patch, conv, x, patches);
  for (const NodeId node : pair) {
    inputs[0] = patch.add_copy(node, inputs[0]);
    patch.remove(node);
  }
  inputs[1] = add_reshape(patch, conv, inputs[1], weights);
  patch.replace(graph.output(conv), patch.add(conv, Conv{}, inputs));
  patch.remove(conv);
  graph.apply(std::move(patch));
}

}  // namespace

void flatten_patches(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId conv : graph.find_all<Conv>()) {
    const ValueId weights = graph.input(conv, 1);
    // Shared codes could not follow the reshape.
    if (graph.is_run_time(graph.output(conv)) && has_large_patches(graph, conv) &&
        (graph.constant(weights) || has_one_reader(graph, weights)))
      flatten(graph, conv);
  }
}

}  // namespace qfuse::passes
