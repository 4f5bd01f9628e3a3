#include "core/elements.h"
#include "core/math.h"
#include "cuda/kernels/common/run_per_thread.h"
#include "cuda/kernels/families.h"

namespace qfuse::cuda {
namespace {

const plan::Convolution& convolution_of(const plan::Layer& layer) {
  return std::get<plan::Convolution>(layer.operation);
}

std::int64_t reduction_length(const plan::Convolution& conv) {
  return conv.weights.size() / conv.filters();
}

class GeneralTactic final : public RunPerThreadTactic {
 public:
  GeneralTactic(const plan::Layer& layer, const Target& target, std::int64_t run)
      : RunPerThreadTactic(kGeneral.name, layer, target, run, 1,
                           reduction_length(convolution_of(layer))) {}

  std::string source(const plan::Layer& layer) const override {
    const plan::Convolution& conv = convolution_of(layer);
    return common_source(layer)
        .window("kWindow", conv.window)
        .integer("kGroups", conv.groups)
        .integer("kInputZeroPoint", conv.input_zero_point)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const plan::Convolution& conv = convolution_of(layer);
    const std::int64_t length = reduction_length(conv);
    const std::int64_t padded_filters = round_up(conv.filters(), run_);
    const std::vector<float> weights = to_floats(conv.weights);
    std::vector<float> transposed(length * padded_filters);
    for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
      const auto zero =
          static_cast<float>(conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter]);
      for (std::int64_t i = 0; i < length; ++i)
        transposed[i * padded_filters + filter] = weights[filter * length + i] - zero;
    }
    Constants constants = RunPerThreadTactic::pack(layer);
    constants.weights = from_floats(is_integer_code(conv.operand_type) ? DType::i32 : DType::f32,
                                    {length, padded_filters}, transposed);
    return constants;
  }
};

Verdict applies(const plan::Layer& layer, const Target&) {
  const plan::Convolution& conv = convolution_of(layer);
  if (conv.max_pool || layer.input.type != conv.operand_type)
    return Verdict::no("fuses no input conversion or max-pool");
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  return {std::make_shared<GeneralTactic>(layer, target, 4)};
}

}  // namespace

const Family kGeneral{"general", applies, tactics};

}  // namespace qfuse::cuda
