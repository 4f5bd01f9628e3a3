#include "cuda/jit/source.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "core/format.h"
#include "core/overloaded.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/lookups.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

std::string literal(const plan::Spatial& value) {
  return formatted("{{{}, {}, {}}}", value[0], value[1], value[2]);
}

std::string size_list(std::span<const std::int64_t> values) {
  std::string list;
  for (const std::int64_t value : values)
    list.append(list.empty() ? "" : ", ").append(kSizeMark).append(std::to_string(value));
  return list;
}

std::string literal(const plan::View& view) {
  const plan::Axes& stride = view.stride;
  const std::array strides{stride.batch, stride.channels, stride.spatial[0], stride.spatial[1],
                           stride.spatial[2]};
  return formatted("{{{}, {}, {{{}}}, {}, {}, {}{}, {}}}", kernel_type(view.type),
                   view.extent.channels, size_list(view.extent.spatial), size_list(strides),
                   view.has_pixel_pitch() ? view.pixel_pitch() : 0, kFactorMark,
                   row_alignment(view), view.padding);
}

/// C++ has no empty arrays, so an empty list gets one unused entry.
std::string literal(const std::vector<plan::View>& views) {
  std::string entries = views.empty() ? "{}" : "";
  for (const plan::View& view : views) entries += literal(view) + ", ";
  return formatted("{{{}}}", entries);
}

void describe_operation(const plan::Operation& operation, KernelSource& shape) {
  shape.integer("operation", static_cast<int>(operation.index()));
  const Overloaded describe{
      [&](const plan::Convolution& conv) {
        shape.window("convolution", conv.window)
            .spatial("kernel", conv.window.kernel)
            .integer("groups", conv.groups)
            .type("operands", conv.operand_type)
            .type("weights", conv.weights.type())
            .flag("tf32", conv.allow_tf32)
            .flag("input_zero_point", conv.input_zero_point != 0)
            .flag("channel_zero_points", !conv.channel_zero_points.empty())
            .flag("weight_zero_points", !conv.weight_zero_points.empty());
      },
      [&](const plan::Pooling& pool) {
        shape.window("pool", pool.window).flag("maximum", pool.kind == plan::Pooling::Kind::max);
      },
      [&](const plan::Reduction& rows) {
        shape.integer("reduction", static_cast<int>(rows.kind));
        for (const bool is_reduced : rows.axes) shape.flag("along", is_reduced);
      },
      [&](const plan::Ranking& rows) { shape.integer("ranking", static_cast<int>(rows.axis)); },
      [&](const plan::Scatter& lines) { shape.integer("scatter", static_cast<int>(lines.axis)); },
      [&](const plan::CumSum& lines) { shape.integer("cumsum", static_cast<int>(lines.axis)); },
      [&](const plan::MatrixProduct& product) {
        shape.integer("product", static_cast<int>(product.row_axis));
      },
      [&](const plan::Attention& attention) { shape.flag("bias", attention.has_bias); },
      [&](const plan::Resampling& resampling) {
        for (const plan::Resampling::Axis& axis : resampling.axes)
          shape.integer("taps", axis.table.empty() ? 0 : axis.taps);
      },
      [&](const plan::Custom& custom) {
        shape.flag("has_code", custom.instance->op->kernel || custom.instance->op->launch);
      },
      [](const auto&) {}};
  std::visit(describe, operation);
}

}  // namespace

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
  const std::vector<plan::View> operands = layer.operands();
  const std::vector<plan::View> outputs = layer.outputs();
  view("kInput", layer.input());
  define("View", "kOperands[]", literal(operands));
  define("View", "kOutputs[]", literal(outputs));
  integer("kOperandCount", std::ssize(operands));
  integer("kOutputCount", std::ssize(outputs));
  define_epilogues(layer);
}

void KernelSource::define_epilogues(const plan::Layer& layer) {
  text_ += "template <int> struct Epilogue;\n";
  std::int64_t operands = 0;
  std::int64_t most_operands = 0;
  std::int64_t outputs = 0;
  std::int64_t scalars = 0;
  std::int64_t lookup_bytes = 0;
  std::int64_t most_tables = 0;
  for (const plan::Stage& stage : layer.stages) {
    const EpilogueCode code = translate_epilogue(stage);
    const std::int64_t index = &stage - layer.stages.data();
    std::vector<std::int64_t> stored_as;
    for (const plan::View& output : stage.outputs)
      stored_as.push_back(output.is_stored ? outputs++ : -1);
    // In the order of Layer::operands().
    if (!plan::same_elements(stage.input, layer.input()) && !layer.source_of(stage)) ++operands;
    std::vector<std::int64_t> loaded_as;
    for (const plan::View& operand : stage.operands)
      loaded_as.push_back(layer.producer_of(operand, stage) ? -1 : operands++);
    if (loaded_as.empty()) loaded_as = {-1};  // C++ has no empty arrays.
    begin(formatted("template <> struct Epilogue<{}>", index))
        .integer("kStage", index)
        .define("View", "kOutputs[]", literal(stage.outputs))
        .integers("kStoredAs", stored_as)
        .integer("kOutputCount", std::ssize(stage.outputs))
        .integer("kChannels", stage.outputs.front().extent.channels)
        .type("kType", stage.outputs.front().type)
        .define("View", "kOperands[]", literal(stage.operands))
        .integers("kLoadedAs", loaded_as)
        .integer("kOperandCount", std::ssize(stage.operands))
        .integer("kTableCount", std::ssize(code.tables))
        .integer("kFirstScalar", scalars)
        .integer("kLookupsAt", lookup_bytes)
        .integers("kIsCode", code.is_code)
        .flag("kChecksHalves", code.checks_halves)
        .flag("kChecksSigned", code.checks_signed)
        .function(code.function)
        .end();
    most_operands = std::max(most_operands, std::ssize(stage.operands));
    scalars += std::ssize(code.scalars);
    lookup_bytes += code.lookup_bytes;
    most_tables = std::max(most_tables, std::ssize(code.tables));
  }
  integer("kScalarCount", scalars);
  integer("kMostTables", most_tables);
  integer("kMostOperands", most_operands);
}

KernelSource& KernelSource::define(std::string_view type, std::string_view name,
                                   std::string_view value) {
  text_ +=
      formatted("{}constexpr {} {} = {};\n", is_in_struct_ ? "static " : "", type, name, value);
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

KernelSource& KernelSource::size(std::string_view name, std::int64_t value) {
  return define("Size", name, size_list({&value, 1}));
}

KernelSource& KernelSource::sizes(std::string_view name, const plan::Spatial& value) {
  return define("Spatial", name, formatted("{{{}}}", size_list(value)));
}

KernelSource& KernelSource::offsets(std::string_view name, std::span<const std::int64_t> values) {
  return define("Stride", formatted("{}[]", name), formatted("{{{}}}", size_list(values)));
}

KernelSource& KernelSource::factor(std::string_view name, std::int64_t value) {
  return define("int", name, formatted("{}{}", kFactorMark, value));
}

KernelSource& KernelSource::view(std::string_view name, const plan::View& value) {
  return define("View", name, literal(value));
}

KernelSource& KernelSource::window(std::string_view name, const plan::Window& value) {
  // The kernel of a global pool is a size too.
  return define(
      "Window", name,
      formatted("{{{{{}}}, {{{}}}, {{{}}}, {}, {}, {{{}}}, {{{}}}}}", size_list(value.input),
                size_list(value.output), size_list(value.kernel), literal(value.stride),
                literal(value.dilation), size_list(value.pad_before), size_list(value.pad_after)));
}

KernelSource& KernelSource::lookups_in_shared_memory(const plan::Layer& layer) {
  if (const std::int64_t bytes = shared_bytes_for_lookups(layer); bytes > 0)
    text_ += formatted("#define QFUSE_SHARED_LOOKUP_BYTES {}\n", bytes);
  return *this;
}

KernelSource& KernelSource::function(std::string_view definition) {
  if (is_in_struct_) text_ += "static ";
  text_ += definition;
  return *this;
}

KernelSource& KernelSource::begin(std::string_view declaration) {
  text_ += formatted("{} {{\n", declaration);
  is_in_struct_ = true;
  return *this;
}

KernelSource& KernelSource::end() {
  text_ += "};\n";
  is_in_struct_ = false;
  return *this;
}

KernelSource& KernelSource::header(std::string_view path) {
  headers_ += formatted("#include \"{}\"\n", path);
  return *this;
}

std::string KernelSource::include(std::string_view family) const {
  return formatted("{0}{1}#include \"families/{2}/{2}.cuh\"\n", text_, headers_, family);
}

std::string describe_shape(const plan::Layer& layer) {
  return formatted("{}batch {}\n", describe_sample(layer), layer.input().extent.batch);
}

std::string describe_sample(const plan::Layer& layer) {
  KernelSource shape(layer);
  for (const plan::Stage& stage : layer.stages) {
    describe_operation(stage.operation, shape);
    if (const plan::Stage* source = layer.source_of(stage))
      shape.integer("source", source - layer.stages.data())
          .integer("output", plan::index_among(source->outputs, stage.input));
  }
  return shape.constants();
}

}  // namespace qfuse::cuda
