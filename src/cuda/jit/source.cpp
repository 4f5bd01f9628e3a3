#include "cuda/jit/source.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/format.h"
#include "core/overloaded.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/branches.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

std::string literal(const plan::Spatial& value) {
  return formatted("{{{}, {}, {}}}", value[0], value[1], value[2]);
}

std::string literal(const plan::View& view) {
  const plan::Axes& stride = view.stride;
  return formatted("{{{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}}}", kernel_type(view.type),
                   view.extent.channels, literal(view.extent.spatial), stride.batch,
                   stride.channels, stride.spatial[0], stride.spatial[1], stride.spatial[2],
                   view.has_pixel_pitch() ? view.pixel_pitch() : 0, row_alignment(view),
                   view.padding);
}

/// C++ has no empty arrays, so an empty list gets one unused entry.
std::string literal(const std::vector<plan::View>& views) {
  std::string entries = views.empty() ? "{}" : "";
  for (const plan::View& view : views) entries += literal(view) + ", ";
  return formatted("{{{}}}", entries);
}

bool has_members(const plan::Layer& layer) {
  return plan::is_parallel(layer) || plan::is_chain(layer);
}

bool narrows_its_input(const plan::Layer& layer) {
  const auto* conv = std::get_if<plan::Convolution>(&layer.operation);
  return conv != nullptr && conv->operand_type == DType::f16 && layer.input.type != DType::f16 &&
         layer.input.is_narrowed;
}

}  // namespace

std::vector<plan::View> computed_outputs(const plan::Layer& layer) {
  std::vector<plan::View> all;
  if (!plan::is_chain(layer)) {
    all = layer.outputs;
    if (plan::gathers_sums(layer)) all.back().type = plan::summed_type(layer);
    return all;
  }
  for (const plan::Layer& part : layer.parts)
    all.insert(all.end(), part.outputs.begin(), part.outputs.end());
  return all;
}

std::int64_t row_alignment(const plan::View& view) {
  const bool channels_inside = view.stride.channels == 1 && view.extent.channels > 1;
  std::int64_t elements = std::gcd(view.offset, view.stride.batch);
  if (!channels_inside && view.extent.channels > 1)
    elements = std::gcd(elements, view.stride.channels);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const bool innermost = axis == 2 && !channels_inside && view.stride.spatial[axis] == 1;
    if (!innermost && view.extent.spatial[axis] > 1)
      elements = std::gcd(elements, view.stride.spatial[axis]);
  }
  return std::gcd(elements * size_of(view.type), std::int64_t{16});
}

std::int64_t pixel_alignment(const plan::View& view) {
  return std::gcd(std::gcd(view.offset, view.pixel_pitch()) * size_of(view.type), std::int64_t{16});
}

bool has_aligned_pixels(const plan::View& view) {
  return view.has_pixel_pitch() && pixel_alignment(view) == 16;
}

KernelSource::KernelSource(const plan::Layer& layer)
    : text_("#include \"device/common/arithmetic.cuh\"\n") {
  const EpilogueCode epilogue = translate_epilogue(layer);
  define("View", "kInput", literal(layer.input));
  define("View", "kOperands[]", literal(layer.operands));
  define("View", "kOutputs[]", literal(computed_outputs(layer)));
  integer("kOperandCount", std::ssize(layer.operands));
  integer("kMomentCount", plan::gathers_moments(layer) ? 2 : 0);
  integer("kOutputCount", plan::gathers_moments(layer) ? 1 : std::ssize(layer.outputs));
  integer("kTableCount", most_tables(layer));
  flag("kChecksHalves", epilogue.checks_halves);
  flag("kChecksInput", narrows_its_input(layer));
  if (const auto* pair = std::get_if<plan::Separable>(&layer.operation))
    inner_source_ = plan::range_of(pair->depthwise);
  is_narrowed_inside_ = std::ranges::any_of(
      layer.parts, [](const plan::Layer& part) { return part.outputs.front().is_narrowed; });
  scalars_ = std::ssize(epilogue.scalars);
  function(epilogue.function);
  define_branches(layer);
}

void KernelSource::define_branches(const plan::Layer& layer) {
  integer("kBranchCount", std::ssize(plan::branches_of(layer)));
  text_ += "template <int> struct Branch;\n";
  if (!has_members(layer)) return;
  std::size_t operands = 0;
  std::size_t outputs = 0;
  for (std::size_t index = 0; index < layer.parts.size(); ++index) {
    const plan::Layer& branch = layer.parts[index];
    const EpilogueCode code = translate_epilogue(branch);
    text_ += formatted(
        "template <> struct Branch<{}> {{\n"
        "static constexpr int kFirstOperand = {}, kOperandCount = {};\n"
        "static constexpr int kFirstOutput = {}, kOutputCount = {};\n"
        "static constexpr int kChannels = {}, kTableCount = {}, kFirstScalar = {};\n"
        "static constexpr bool kChecksHalves = {};\n"
        "static {}}};\n",
        index, operands, branch.operands.size(), outputs, branch.outputs.size(),
        branch.outputs.front().extent.channels, code.tables.size(), scalars_, code.checks_halves,
        code.function);
    operands += branch.operands.size();
    outputs += branch.outputs.size();
    scalars_ += std::ssize(code.scalars);
  }
}

KernelSource& KernelSource::define(std::string_view type, std::string_view name,
                                   std::string_view value) {
  text_ += formatted("constexpr {} {} = {};\n", type, name, value);
  return *this;
}

KernelSource& KernelSource::integer(std::string_view name, std::int64_t value) {
  return define("int", name, std::to_string(value));
}

KernelSource& KernelSource::integers(std::string_view name, std::span<const std::int64_t> values) {
  std::string entries;
  for (const std::int64_t value : values) entries += formatted("{}, ", value);
  return define("i64", formatted("{}[]", name), formatted("{{{}}}", entries));
}

KernelSource& KernelSource::flag(std::string_view name, bool value) {
  return define("bool", name, value ? "true" : "false");
}

KernelSource& KernelSource::real(std::string_view name, float value) {
  return define("float", name, formatted("{:.8e}f", value));
}

KernelSource& KernelSource::type(std::string_view name, DType value) {
  return define("Type", name, kernel_type(value));
}

KernelSource& KernelSource::spatial(std::string_view name, const plan::Spatial& value) {
  return define("Spatial", name, literal(value));
}

KernelSource& KernelSource::window(std::string_view name, const plan::Window& value) {
  return define(
      "Window", name,
      formatted("{{{}, {}, {}, {}, {}, {}, {}}}", literal(value.input), literal(value.output),
                literal(value.kernel), literal(value.stride), literal(value.dilation),
                literal(value.pad_before), literal(value.pad_after)));
}

KernelSource& KernelSource::function(std::string_view definition) {
  text_ += definition;
  return *this;
}

KernelSource& KernelSource::inner_epilogue(std::string_view name, const plan::Epilogue& epilogue,
                                           DType type) {
  const EpilogueCode code =
      translate_inner_epilogue(epilogue, type, inner_source_, is_narrowed_inside_);
  text_ += formatted("struct {} {{\n", name);
  text_ += formatted("static constexpr Type kType = {};\n", kernel_type(type));
  text_ += formatted("static constexpr int kTables = {}, kFirstScalar = {};\n", code.tables.size(),
                     scalars_);
  text_ += formatted("static constexpr bool kChecksHalves = {};\n", code.checks_halves);
  text_ += formatted("static {}}};\n", code.function);
  scalars_ += std::ssize(code.scalars);
  return *this;
}

KernelSource& KernelSource::header(std::string_view path) {
  headers_ += formatted("#include \"{}\"\n", path);
  return *this;
}

std::string KernelSource::include(std::string_view family) const {
  return formatted("{0}constexpr int kScalarCount = {1};\n{2}#include \"families/{3}/{3}.cuh\"\n",
                   text_, scalars_, headers_, family);
}

std::int64_t most_tables(const plan::Layer& layer) {
  std::int64_t most = 0;
  for (const plan::Layer& branch : plan::members_of(layer))
    most = std::max(most, count_tables(branch.epilogue));
  return most;
}

std::vector<float> branch_scalars(const plan::Layer& layer) {
  std::vector<float> all;
  if (!has_members(layer)) return all;
  for (const plan::Layer& branch : layer.parts) {
    const std::vector<float> scalars = translate_epilogue(branch).scalars;
    all.insert(all.end(), scalars.begin(), scalars.end());
  }
  return all;
}

std::string describe_shape(const plan::Layer& layer) {
  KernelSource shape(layer);
  shape.integer("batch", layer.input.extent.batch);
  const auto convolution = [&](const plan::Convolution& conv) {
    shape.window("convolution", conv.window)
        .window("max_pool", conv.max_pool.value_or(plan::Window{}))
        .integer("groups", conv.groups)
        .type("operands", conv.operand_type)
        .type("weights", conv.weights.type())
        .flag("tf32", conv.allow_tf32)
        .flag("input_zero_point", conv.input_zero_point != 0)
        .flag("channel_zero_points", !conv.channel_zero_points.empty())
        .flag("weight_zero_points", !conv.weight_zero_points.empty())
        .type("passes_through", conv.input_passes_through)
        .real("input_scale", conv.input_scale)
        .flag("sums", conv.gathers_sums);
  };
  std::visit(Overloaded{convolution,
                        [&](const plan::Parallel&) {
                          for (const plan::Layer& branch : layer.parts)
                            convolution(plan::geometry_of(branch));
                        },
                        [&](const plan::Chain&) {
                          const std::vector<plan::View> outputs = computed_outputs(layer);
                          for (const plan::Layer& part : plan::convolutions_of(layer)) {
                            shape.integer("source", plan::index_among(outputs, part.input));
                            convolution(plan::geometry_of(part));
                          }
                          for (const plan::View& output : layer.outputs)
                            shape.integer("stored", plan::index_among(outputs, output));
                        },
                        [&](const plan::Separable& pair) {
                          convolution(pair.depthwise);
                          shape.inner_epilogue("Middle", pair.middle, pair.pointwise.operand_type);
                          convolution(pair.pointwise);
                        },
                        [&](const plan::Excitation& block) {
                          shape.flag("pools", block.pool.has_value())
                              .integer("hidden", block.reduce.filters())
                              .inner_epilogue("Pooled", block.pooled, block.reduce.operand_type)
                              .inner_epilogue("Hidden", block.hidden, block.expand.operand_type)
                              .inner_epilogue("Gate", block.gate, block.gate_type);
                          convolution(block.reduce);
                          convolution(block.expand);
                        },
                        [&](const plan::Pooling& pool) {
                          shape.window("pool", pool.window)
                              .flag("maximum", pool.kind == plan::Pooling::Kind::max);
                        },
                        [&](const plan::Reduction& rows) {
                          shape.integer("reduction", static_cast<int>(rows.kind));
                          for (const bool is_reduced : rows.axes) shape.flag("along", is_reduced);
                        },
                        [&](const plan::Ranking& rows) {
                          shape.integer("ranking", static_cast<int>(rows.axis));
                        },
                        [&](const plan::MatrixProduct& product) {
                          shape.integer("product", static_cast<int>(product.row_axis));
                        },
                        [&](const plan::Gather&) { shape.flag("gather", true); },
                        [&](const plan::Integers&) { shape.flag("integers", true); },
                        [&](const plan::Pyramid& pyramid) {
                          for (const plan::Spatial& reach : pyramid.reaches)
                            shape.spatial("reach", reach);
                        },
                        [&](const plan::Resampling& resampling) {
                          for (const plan::Resampling::Axis& axis : resampling.axes)
                            shape.integer("taps", axis.table.empty() ? 0 : axis.taps);
                        },
                        [](const plan::Pointwise&) {}},
             layer.operation);
  return shape.constants();
}

}  // namespace qfuse::cuda
