#include "plan/ir/conversion.h"

#include <span>

#include "core/elements.h"

namespace qfuse::plan {

std::optional<Conversion> as_conversion(const Stage& stage, const Convolution& conv) {
  if (!stage.as<Pointwise>() || !conv.channel_zero_points.empty()) return std::nullopt;
  std::span<const Step> steps = std::span(stage.epilogue.steps).subspan(1);
  if (is_quantized(stage.input.type) && (!steps.empty() || stage.input.type != conv.operand_type))
    return std::nullopt;
  Conversion conversion;
  if (steps.empty()) return conversion;
  if (const auto* cast = std::get_if<Round>(&steps.front()); cast && is_half(cast->type)) {
    if (steps.size() == 1)
      return conv.operand_type == cast->type ? std::optional(conversion) : std::nullopt;
    conversion.passes_through = cast->type;
    steps = steps.subspan(1);
  }
  if (steps.size() != 2) return std::nullopt;
  const auto* divide = std::get_if<Divide>(&steps.front());
  const auto* round = std::get_if<Round>(&steps.back());
  if (!divide || divide->divisor.size() != 1 || !round || round->type != conv.operand_type ||
      round->zero_point != conv.input_zero_point)
    return std::nullopt;
  conversion.scale = divide->divisor.front();
  return conversion;
}

}  // namespace qfuse::plan
