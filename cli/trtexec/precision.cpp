#include "trtexec/precision.h"

#include <algorithm>

#include "arguments.h"
#include "qfuse/error.h"
#include "qfuse/quantize.h"
#include "trtexec/lists.h"
#include "trtexec/log.h"

namespace qfuse::cli::trtexec {
namespace {

constexpr std::string_view kMadeUpRanges =
    "THIS ENGINE IS FOR TIMING ONLY: ITS OUTPUTS ARE MEANINGLESS. Its INT8 ranges are made up, as "
    "--int8 or --best was given a float model and no --calib.\n"
    "  help: calibrate the model with qfuse quantize";

DType type_of(const Entry& entry) {
  const PortFormat format = parse_format(entry.value);
  if (!format.type)
    throw UsageError("--layerPrecisions gives '" + entry.name + "' the type '" + entry.value +
                     "'; expected fp32, fp16, bf16, int8 or fp8");
  return *format.type;
}

std::vector<Entry> precision_entries(const Flags& flags, const Model& model) {
  const std::vector<Entry> entries = split_entries("--layerPrecisions", flags.layer_precisions);
  std::ranges::for_each(entries, type_of);
  if (!entries.empty() && !flags.obeys_precisions) {
    log(Level::warning, "--layerPrecisions has no effect without --precisionConstraints=obey");
    return {};
  }
  const std::vector<std::string> nodes = model.node_names();
  for (const Entry& entry : entries)
    if (std::ranges::none_of(nodes, [&](const std::string& node) { return entry.matches(node); }))
      log(Level::warning, "--layerPrecisions names '" + entry.name + "', which matches no node");
  return entries;
}

/// The nodes whose entry asks for float32, float16 or bfloat16: the last with the exact name, or
/// else the last that matches.
std::vector<LayerPrecision> float_nodes(const std::vector<Entry>& entries, const Model& model) {
  std::vector<LayerPrecision> found;
  for (const std::string& node : model.node_names()) {
    auto last = std::find_if(entries.rbegin(), entries.rend(),
                             [&](const Entry& entry) { return entry.name == node; });
    if (last == entries.rend())
      last = std::find_if(entries.rbegin(), entries.rend(),
                          [&](const Entry& entry) { return entry.matches(node); });
    if (last != entries.rend() && is_wide_float(type_of(*last)))
      found.push_back({node, type_of(*last)});
  }
  return found;
}

/// Says why flags that could have quantized the model do not.
bool should_quantize(const Flags& flags, const Model& model) {
  const bool has_cache = !flags.calibration_cache.empty();
  if (model.is_quantized()) {
    if (has_cache) log(Level::warning, "--calib has no effect: the model has its own Q/DQ nodes");
    return false;
  }
  if (flags.int8 || flags.best) {
    if (flags.fp8) log(Level::warning, "--fp8 has no effect: the model is quantized to INT8");
    return true;
  }
  if (flags.fp8 && !has_cache)
    log(Level::warning,
        "--fp8 has no effect: the model has no Q/DQ nodes, and there is no --calib");
  if (has_cache && !flags.fp8)
    log(Level::warning, "--calib has no effect without --int8, --best or --fp8");
  return flags.fp8 && has_cache;
}

/// The flags allow INT8 and do not demand it, so a model without convolutions still builds.
Model with_made_up_ranges(const Model& model, const QuantizeOptions& how, Options& options) {
  try {
    Model result = quantize(model, how).model;
    if (result.is_quantized()) options.caveat = kMadeUpRanges;
    return result;
  } catch (const Error& error) {
    log(Level::warning, std::string("INT8 is not used: ") + error.what());
    return model;
  }
}

Model quantized(const Flags& flags, const Model& model, const std::vector<Entry>& entries,
                Options& options) {
  using Format = QuantizeOptions::Format;
  QuantizeOptions how{.format = flags.int8 || flags.best ? Format::int8 : Format::fp8,
                      .codes = QuantizeOptions::Codes::symmetric,
                      .read_cache = flags.calibration_cache,
                      .placeholder_ranges = flags.calibration_cache.empty()};
  for (const LayerPrecision& kept : float_nodes(entries, model))
    how.keep_float.push_back(kept.nodes);
  for (const PortInfo& output : model.outputs()) {
    const auto format = options.formats.find(output.name);
    if (format != options.formats.end() && format->second.type == DType::i8 &&
        !format->second.scale && is_wide_float(output.type))
      how.quantized_outputs.push_back(output.name);
  }
  if (how.placeholder_ranges) return with_made_up_ranges(model, how, options);
  how.run.on_message = options.on_message;  // Of tensors that the cache lacks.
  return quantize(model, how).model;
}

}  // namespace

Model apply_precision(const Flags& flags, const Model& model, Options& options) {
  options.tf32 = !flags.no_tf32;
  if (flags.strongly_typed) {
    if (flags.fp16 || flags.bf16 || flags.int8 || flags.fp8 || flags.best ||
        !flags.calibration_cache.empty() || !flags.layer_precisions.empty())
      log(Level::warning,
          "The precision flags have no effect: --stronglyTyped keeps the model's types");
    return model;
  }

  const DType usual = flags.fp16 || flags.best ? DType::f16 : flags.bf16 ? DType::bf16 : DType::f32;
  if (flags.bf16 && usual != DType::bf16)
    log(Level::warning, "--bf16 has no effect: FP16 is allowed too, and is as fast");
  options.fp16 = usual == DType::f16;
  options.bf16 = usual == DType::bf16;

  const std::vector<Entry> entries = precision_entries(flags, model);
  Model built = should_quantize(flags, model) ? quantized(flags, model, entries, options) : model;
  options.layer_precisions = float_nodes(entries, built);
  std::erase_if(options.layer_precisions,
                [&](const LayerPrecision& entry) { return entry.type == usual; });
  return built;
}

}  // namespace qfuse::cli::trtexec
