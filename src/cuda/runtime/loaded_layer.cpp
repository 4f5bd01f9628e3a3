#include "cuda/runtime/loaded_layer.h"

#include <algorithm>
#include <span>
#include <utility>

#include "core/math.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/runtime/launch_size.h"
#include "cuda/runtime/limits.h"

namespace qfuse::cuda {
namespace {

CUtensorMap encode(const InputMap& map, DType type, const void* input) {
  // The TF32 type rounds on the way in, where the tensor cores would truncate.
  const CUtensorMapDataType element = type == DType::f32    ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                                      : type == DType::f16  ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                      : type == DType::bf16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16
                                                            : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  const std::int64_t row_bytes = map.box.front() * size_of(type);
  const CUtensorMapSwizzle swizzle = row_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                     : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                       : CU_TENSOR_MAP_SWIZZLE_32B;
  const std::vector<cuuint64_t> extents(map.extents.begin(), map.extents.end());
  const std::vector<cuuint64_t> strides(map.byte_strides.begin(), map.byte_strides.end());
  const std::vector<cuuint32_t> box(map.box.begin(), map.box.end());
  std::vector<cuuint32_t> steps(extents.size(), 1);
  void* address = const_cast<void*>(input);

  CUtensorMap encoded{};
  if (map.walk.empty()) {
    check(driver().cuTensorMapEncodeTiled(
              &encoded, element, extents.size(), address, extents.data(), strides.data(),
              box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
              CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
          "describing a tensor");
    return encoded;
  }
  std::vector<int> lower;
  std::vector<int> upper;
  for (const InputMap::Walk& axis : map.walk) {
    lower.push_back(static_cast<int>(axis.lower));
    upper.push_back(static_cast<int>(axis.upper));
    steps[lower.size()] = axis.step;
  }
  check(driver().cuTensorMapEncodeIm2col(
            &encoded, element, extents.size(), address, extents.data(), strides.data(),
            lower.data(), upper.data(), box[0], box[1], steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
            swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
        "describing a tensor");
  return encoded;
}

template <class T>
void append(std::vector<std::byte>& bytes, const T& value) {
  const auto added = std::as_bytes(std::span(&value, 1));
  bytes.insert(bytes.end(), added.begin(), added.end());
}

KernelCall call_of_user(const plan::Layer& layer, const auto& address_of) {
  std::vector<const void*> inputs{address_of(layer.input())};
  for (const plan::View& view : layer.operands()) inputs.push_back(address_of(view));
  std::vector<void*> outputs;
  for (const plan::View& view : layer.outputs())
    outputs.push_back(const_cast<void*>(address_of(view)));
  return {
      .launch = [instance = layer.as<plan::Custom>()->instance, inputs, outputs](CUstream stream) {
        instance->op->launch(instance->node, {inputs, outputs}, stream);
      }};
}

}  // namespace

LoadedKernel::LoadedKernel(const Device& device, const plan::Layer& layer, const Tactic& tactic,
                           const std::string& cubin)
    : function(device.load_kernel(cubin, std::string(tactic.family()),
                                  tactic.grid(layer, 1).shared_bytes)),
      cubin_bytes(std::ssize(cubin)) {}

LoadedLayer::LoadedLayer(const Device& device, const plan::Layer& layer,
                         std::shared_ptr<const Tactic> tactic, const std::string& cubin)
    : layer_(layer),
      tactic_(std::move(tactic)),
      kernel_(device, layer, *tactic_, cubin),
      constants_(load_unshared(device, layer, tactic_->pack(layer))),
      scalars_(scalars_of(layer)) {}

LoadedLayer::LoadedLayer(const plan::Layer& layer, std::shared_ptr<const Tactic> tactic,
                         LoadedKernel kernel, LoadedConstants constants, std::vector<float> scalars,
                         std::vector<std::int64_t> launch_sizes)
    : layer_(layer),
      tactic_(std::move(tactic)),
      kernel_(std::move(kernel)),
      constants_(std::move(constants)),
      launch_sizes_(std::move(launch_sizes)),
      scalars_(std::move(scalars)) {}

bool LoadedLayer::launches_itself() const {
  const auto* custom = layer_.as<plan::Custom>();
  return custom && custom->instance->op->launch;
}

Direction LoadedLayer::direction_after(Direction previous) const {
  const bool turns = previous == Direction::forwards && tactic_->can_run_backwards(layer_);
  return turns ? Direction::backwards : Direction::forwards;
}

KernelCall LoadedLayer::call(std::int64_t samples,
                             const std::function<const void*(plan::BufferId)>& address_of,
                             Direction direction, plan::Fault* fault) const {
  require_countable(layer_, samples);
  const auto first_element = [&](const plan::View& view) -> const void* {
    return static_cast<const std::byte*>(address_of(view.buffer)) +
           view.offset * size_of(view.type);
  };
  if (launches_itself()) return call_of_user(layer_, first_element);
  const std::optional<InputMap> map = tactic_->input_map(layer_, samples);

  // The layout of Arguments in device/common/launch.cuh.
  std::vector<std::byte> arguments;
  append(arguments,
         map ? encode(*map, layer_.input().type, first_element(layer_.input())) : CUtensorMap{});
  for (const std::int64_t size : launch_sizes_) append(arguments, LaunchSize(size));
  append(arguments, first_element(layer_.input()));
  for (const plan::Memory* constants :
       {&constants_.weights, &constants_.tables, &constants_.corrections, &constants_.lookups})
    append(arguments, constants->get());
  append(arguments, fault);
  const std::vector<plan::View> operands = layer_.operands();
  for (const plan::View& operand : operands) append(arguments, first_element(operand));
  for (const plan::View& output : layer_.outputs()) append(arguments, first_element(output));
  append(arguments, static_cast<std::int32_t>(samples));
  append(arguments, static_cast<std::int32_t>(direction == Direction::backwards));
  for (const float scalar : scalars_) append(arguments, scalar);
  if (scalars_.empty()) append(arguments, 0.0F);
  arguments.resize(round_up(std::ssize(arguments), 64));
  if (const std::optional<InputMap> second = tactic_->operand_map(layer_, samples))
    append(arguments, encode(*second, operands.front().type, first_element(operands.front())));
  return {kernel_.function.get(), tactic_->grid(layer_, samples), std::move(arguments)};
}

}  // namespace qfuse::cuda
