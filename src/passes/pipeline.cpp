#include "passes/pipeline.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/interrupt.h"
#include "graph/verify.h"
#include "passes/cancel_requantize.h"
#include "passes/cancel_transposes.h"
#include "passes/expand_integer_products.h"
#include "passes/flatten_patches.h"
#include "passes/fold_constants.h"
#include "passes/fold_empty_tensors.h"
#include "passes/fold_padding.h"
#include "passes/fold_parameters.h"
#include "passes/halve_wide_weights.h"
#include "passes/keep_rows_reordered.h"
#include "passes/merge_activations.h"
#include "passes/merge_attention.h"
#include "passes/merge_casts.h"
#include "passes/merge_deformable_attention.h"
#include "passes/merge_duplicate_qdq.h"
#include "passes/merge_linear_attention.h"
#include "passes/merge_pixel_moves.h"
#include "passes/merge_row_moves.h"
#include "passes/merge_transposes.h"
#include "passes/move_dequantize_down.h"
#include "passes/move_elementwise_into_parts.h"
#include "passes/move_quantize_up.h"
#include "passes/rearrange_weight_codes.h"
#include "passes/rejoin_slices.h"
#include "passes/remove_dead_nodes.h"
#include "passes/remove_identities.h"
#include "passes/simplify_operators.h"
#include "passes/skip_expands.h"
#include "passes/slice_gathers.h"
#include "passes/split_before_transposes.h"
#include "passes/transpose_means.h"

namespace qfuse::passes {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(graph::Graph&, graph::Remarks&);
  bool optional = true;
};

constexpr std::array kPipeline{
    Pass{"fold_empty_tensors", fold_empty_tensors, false},
    Pass{"remove_identities", remove_identities},
    Pass{"expand_integer_products", expand_integer_products, false},
    Pass{"simplify_operators", simplify_operators, false},
    Pass{"merge_casts", merge_casts},
    Pass{"flatten_patches", flatten_patches},
    Pass{"rearrange_weight_codes", rearrange_weight_codes},
    Pass{"fold_parameters", fold_parameters, false},
    Pass{"skip_expands", skip_expands},
    Pass{"slice_gathers", slice_gathers},
    Pass{"fold_constants", fold_constants},
    Pass{"remove_dead_nodes", remove_dead_nodes},
    Pass{"split_before_transposes", split_before_transposes},
    Pass{"merge_attention", merge_attention},
    Pass{"merge_linear_attention", merge_linear_attention},
    Pass{"merge_deformable_attention", merge_deformable_attention},
    Pass{"merge_row_moves", merge_row_moves},
    Pass{"merge_pixel_moves", merge_pixel_moves},
    Pass{"keep_rows_reordered", keep_rows_reordered},
    Pass{"transpose_means", transpose_means, false},
    Pass{"merge_transposes", merge_transposes},
    Pass{"cancel_transposes", cancel_transposes},
    Pass{"merge_activations", merge_activations},
    Pass{"merge_duplicate_qdq", merge_duplicate_qdq},
    Pass{"rejoin_slices", rejoin_slices},
    Pass{"move_elementwise_into_parts", move_elementwise_into_parts},
    Pass{"move_dequantize_down", move_dequantize_down},
    Pass{"cancel_requantize", cancel_requantize},
    Pass{"move_quantize_up", move_quantize_up},
    Pass{"cancel_requantize", cancel_requantize},
    Pass{"fold_padding", fold_padding},
    Pass{"merge_duplicate_qdq", merge_duplicate_qdq},
    Pass{"halve_wide_weights", halve_wide_weights},
};

template <class Names>
bool contains(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

void check_pass_name(std::string_view name) {
  const std::vector<std::string_view> names = pass_names();
  if (contains(names, name)) return;
  std::string valid;
  for (const std::string_view known : names)
    valid += formatted("{}{}", valid.empty() ? "" : ", ", known);
  fail("there is no pass '{}' to disable; the passes are: {}", name, valid);
}

}  // namespace

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPipeline)
    if (pass.optional && !contains(names, pass.name)) names.push_back(pass.name);
  return names;
}

void optimize(graph::Graph& graph, const std::vector<std::string>& disabled,
              graph::Remarks& remarks, Verify when) {
  ensure(graph.has_shapes(), "the passes need a graph with shapes");
  for (const std::string& name : disabled) check_pass_name(name);
  for (const Pass& pass : kPipeline) {
    if (contains(disabled, pass.name)) continue;
    poll_interrupt();
    pass.run(graph, remarks);
    if (when == Verify::after_each_pass) graph::verify(graph, pass.name);
  }
  if (when == Verify::at_the_end) graph::verify(graph, "the passes");
}

}  // namespace qfuse::passes
