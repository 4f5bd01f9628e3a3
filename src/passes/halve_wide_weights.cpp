#include "passes/halve_wide_weights.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/elements.h"
#include "core/format.h"
#include "graph/infer.h"
#include "graph/interpreter.h"
#include "graph/patch.h"
#include "graph/quantization.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// The axes that a product sums over.
struct SummedAxes {
  std::int64_t input = 1;
  std::int64_t weights = 1;
};

SummedAxes summed_axes(const Op& op) {
  if (const auto* gemm = std::get_if<Gemm>(&op))
    return {gemm->transpose_a ? 0 : 1, gemm->transpose_b ? 1 : 0};
  if (is<ConvTranspose>(op)) return {1, 0};
  return is<MatMul>(op) ? SummedAxes{-1, 0} : SummedAxes{};
}

bool has_groups(const Op& op) {
  const auto* conv = std::get_if<Conv>(&op);
  const auto* transposed = std::get_if<ConvTranspose>(&op);
  return (conv && conv->groups > 1) || (transposed && transposed->groups > 1);
}

/// Int8 codes, twice as many along `axis`. Nothing if there is no need, or if two do not suffice.
std::optional<Tensor> halved_codes(const Tensor& codes, const Quantization& parameters,
                                   std::int64_t axis) {
  const std::vector<std::int32_t>& zeros = parameters.zero_points;
  const std::int32_t middle = codes.type() == DType::i8 ? 0 : 128;
  if (std::ranges::count(zeros, middle) == std::ssize(zeros)) return std::nullopt;
  const std::int64_t run =
      codes.size() / std::ssize(zeros) / (parameters.axis == 1 ? codes.shape().front() : 1);
  std::vector<std::int64_t> weights = integers_of(codes);
  for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= zeros[i / run % zeros.size()];
  const auto [least, most] = std::ranges::minmax(weights);
  if ((least >= INT8_MIN && most <= INT8_MAX) || most > 2 * std::int64_t{INT8_MAX})
    return std::nullopt;

  std::vector halves{Tensor(DType::i8, codes.shape()), Tensor(DType::i8, codes.shape())};
  std::ranges::transform(weights, halves[0].values<std::int8_t>().begin(),
                         [](std::int64_t w) { return static_cast<std::int8_t>(w / 2); });
  std::ranges::transform(weights, halves[1].values<std::int8_t>().begin(),
                         [](std::int64_t w) { return static_cast<std::int8_t>(w - w / 2); });
  return evaluate(Concat{axis}, halves);
}

}  // namespace

void halve_wide_weights(Graph& graph, Remarks& remarks) {
  // By input and axis, so that siblings still read one tensor.
  std::map<std::pair<ValueId, std::int64_t>, ValueId> doubled;
  for (const NodeId id : graph.find_all<Conv, ConvTranspose, Gemm, MatMul>()) {
    const Node product = graph.node(id);
    const std::optional<NodeId> input = graph.producer<Dequantize>(product.inputs[0]);
    const std::optional<NodeId> weights = graph.producer<Dequantize>(product.inputs[1]);
    if (!input || !weights || has_groups(product.op) || !graph.is_run_time(product.inputs[0]) ||
        !quantization_of(graph, *input).per_tensor())
      continue;
    const SummedAxes axes = summed_axes(product.op);
    const Quantization parameters = quantization_of(graph, *weights);
    if (is_float8(parameters.code_type) || is_float8(graph.type(graph.input(*input, 0)))) continue;
    if (parameters.axis && std::cmp_not_equal(*parameters.axis, 1 - axes.weights)) continue;
    const std::optional<Tensor> codes =
        halved_codes(*graph.constant(graph.input(*weights, 0)), parameters, axes.weights);
    if (!codes) continue;
    remarks.missed({{product.name},
                    formatted("{} does twice the work, because its weights do not fit int8 once "
                              "their zero point is taken off",
                              graph.describe(id)),
                    "quantize the weights symmetrically"});

    Patch patch(graph, "halve_wide_weights");
    std::vector<ValueId> inputs = product.inputs;
    const std::pair key(inputs[0], axes.input);
    if (doubled.contains(key)) {
      inputs[0] = doubled.at(key);
    } else {
      const ValueId once = graph.input(*input, 0);
      inputs[0] = patch.add_copy(*input, patch.add(*input, Concat{axes.input}, {once, once}));
      doubled.emplace(key, inputs[0]);
    }
    inputs[1] = patch.add(*weights, graph.node(*weights).op,
                          {patch.add_constant(*codes), graph.input(*weights, 1)});
    patch.replace(graph.output(id), patch.add(id, product.op, inputs));
    patch.remove(id);
    for (const NodeId dequantize : {*input, *weights}) {
      const ValueId floats = graph.output(dequantize);
      if (graph.use_count(floats) == 1 && !graph.is_output(floats)) patch.remove(dequantize);
    }
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
