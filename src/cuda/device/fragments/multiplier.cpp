#include "cuda/device/fragments/multiplier.h"

#include <cstring>

#include "core/elements.h"
#include "cuda/device/fragments/filter_tiles.h"

namespace qfuse::cuda {

bool runs_on_tensor_cores(const plan::Convolution& conv, const Target& target) {
  if (!target.tensor_cores) return false;
  if (conv.operand_type == DType::f32) return conv.allow_tf32 && target.sm >= 80;
  return conv.operand_type != DType::bf16 || target.sm >= 80;
}

Multiplier::Multiplier(const plan::Convolution& conv, const Target& target)
    : type_(conv.operand_type),
      on_tensor_cores_(runs_on_tensor_cores(conv, target)),
      widens_(on_tensor_cores_ && is_float8(type_) && !target.has_float8_mma()),
      promotes_(on_tensor_cores_ && is_float8(type_) && !widens_ &&
                conv.weights.size() / conv.filters() > kMostFloat8Terms) {}

std::string Multiplier::settings() const {
  if (!on_tensor_cores_) return is_integer_code(type_) ? " dp4a" : " fma";
  if (widens_) return " as_fp16";
  return promotes_ ? " promoted" : "";
}

void Multiplier::add_constants(KernelSource& source) const {
  source.flag("kOnTensorCores", on_tensor_cores_).flag("kPromotesSums", promotes_);
}

std::int64_t Multiplier::expansion() const {
  return on_tensor_cores_ || is_integer_code(type_) ? 1 : 4 / size_of(type_);
}

Tensor Multiplier::weights_of(const plan::Convolution& conv) const {
  if (on_tensor_cores_) return as_multiplied(conv.weights);
  if (expansion() == 1) return conv.weights;
  return from_floats(DType::f32, conv.weights.shape(), to_floats(conv.weights));
}

void Multiplier::pack_column(std::span<const std::byte> weights, std::int64_t column,
                             std::int64_t tile_filters, std::byte* steps) const {
  const auto place_of = [&](std::int64_t byte) {
    if (!on_tensor_cores_) return (byte / 16 * tile_filters + column) * 16 + byte % 16;
    const std::int64_t pair = (byte / kStepBytes * tile_filters + column) / 16;
    const std::int64_t lane = column % 8 * 4 + byte % 16 / 4;
    return (pair * 32 + lane) * 16 + column % 16 / 8 * 8 + byte % kStepBytes / 16 * 4;
  };
  for (std::int64_t byte = 0; byte < std::ssize(weights); byte += 4)
    std::memcpy(steps + place_of(byte), &weights[byte], 4);
}

Multiplier::Cost Multiplier::cost(std::int64_t fragments, std::int64_t tile_filters) const {
  const auto rows = static_cast<double>(2 * fragments);
  const auto columns = static_cast<double>(tile_filters) / 4;
  if (on_tensor_cores_) {
    constexpr double kMatrixProductCycles = 6;
    constexpr double kWideningInstructions = 12;
    constexpr double kTf32RoundingInstructions = 4;
    constexpr double kPromotedProductInstructions = 5;
    const double products = rows * columns / (widens_ ? 2 : 4);
    const double conversions = widens_               ? kWideningInstructions * (2 * rows + columns)
                               : type_ == DType::f32 ? kTf32RoundingInstructions * rows
                                                     : 0;
    return {.product_cycles = kMatrixProductCycles * products,
            .shared_cycles = 2 * rows + columns,
            .instructions = products * (promotes_ ? kPromotedProductInstructions : 1) +
                            conversions + rows + columns / 4,
            .registers = (widens_ ? 12 : 6) * fragments + (widens_ || promotes_ ? 28 : 12)};
  }
  // Each load feeds four products. dp4a issues at half the rate of FMA.
  const auto units = static_cast<double>(2 * expansion());
  const double products = 4 * units * rows * columns;
  const double conversions =
      expansion() > 1 ? units * rows * 2 * static_cast<double>(expansion()) : 0;
  const double others = conversions + units * (2 * rows + columns) + 10;
  return {.product_cycles = is_integer_code(type_) ? 2 * products + others / 2 : products,
          .shared_cycles = units * (2 * rows + 3 * columns),
          .instructions = products + others,
          .registers = 12 * fragments + 16};
}

}  // namespace qfuse::cuda
