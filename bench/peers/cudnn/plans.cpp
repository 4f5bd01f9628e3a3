#include "plans.h"

#include <optional>

namespace peer {
namespace {

constexpr size_t kPlansPerForm = 10;
constexpr int kConfigurationsAsked = 64;

/// Tensors from kConvolved on are virtual: they exist only inside the fused kernel.
enum TensorId : int64_t {
  kInput = 1,
  kWeights,
  kOutput,
  kScale,
  kBias,
  kConvolved,
  kScaled,
  kBiased
};

Descriptor channels_last_tensor(TensorId id, const Dims& shape, cudnnDataType_t type) {
  Dims strides(shape.size(), 1);
  int64_t inner = shape[1];
  for (size_t axis = shape.size() - 1; axis > 1; --axis) {
    strides[axis] = inner;
    inner *= shape[axis];
  }
  strides[0] = inner;
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, id)
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, id >= kConvolved)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, type)
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{128})
      .finalize();
}

Descriptor convolve(const Form& form, const Descriptor& result) {
  const Convolution& conv = form.convolution;
  const Descriptor geometry =
      Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
          .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
               CUDNN_CROSS_CORRELATION)
          .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, form.precision.accumulator)
          .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::ssize(conv.image))
          .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, conv.stride)
          .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, Dims(conv.image.size(), 1))
          .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, conv.padding())
          .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, conv.padding())
          .finalize();
  return Descriptor(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, geometry)
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
            channels_last_tensor(kInput, conv.input_shape(), form.precision.tensor))
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
            channels_last_tensor(kWeights, conv.weight_shape(), form.precision.tensor))
      .link(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, result)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
      .finalize();
}

Descriptor pointwise(cudnnPointwiseMode_t mode, const Descriptor& left,
                     const std::optional<Descriptor>& right, const Descriptor& result) {
  const Descriptor function =
      Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
          .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
          .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
          .finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.link(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, left)
      .link(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result);
  if (right) operation.link(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *right);
  return operation.finalize();
}

std::vector<Descriptor> operations_of(const Form& form) {
  const Dims shape = form.convolution.output_shape();
  const Descriptor output = channels_last_tensor(kOutput, shape, form.precision.tensor);
  if (form.epilogue == Epilogue::kNone) return {convolve(form, output)};

  Descriptor value = channels_last_tensor(kConvolved, shape, CUDNN_DATA_FLOAT);
  std::vector<Descriptor> operations{convolve(form, value)};
  const auto per_channel = [&](cudnnPointwiseMode_t mode, TensorId operand, TensorId result) {
    const Descriptor next = channels_last_tensor(result, shape, CUDNN_DATA_FLOAT);
    operations.push_back(pointwise(
        mode, value,
        channels_last_tensor(operand, form.convolution.bias_shape(), form.precision.bias), next));
    value = next;
  };
  if (form.epilogue == Epilogue::kScaleBiasRelu) per_channel(CUDNN_POINTWISE_MUL, kScale, kScaled);
  per_channel(CUDNN_POINTWISE_ADD, kBias, kBiased);
  operations.push_back(pointwise(CUDNN_POINTWISE_RELU_FWD, value, std::nullopt, output));
  return operations;
}

std::vector<Descriptor> configurations_of(cudnnHandle_t cudnn, const Form& form,
                                          cudnnBackendHeurMode_t heuristic) {
  try {
    const Descriptor graph = Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
                                 .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, cudnn)
                                 .link(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations_of(form))
                                 .finalize();
    return Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
        .link(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, heuristic)
        .finalize()
        .results(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                 kConfigurationsAsked);
  } catch (const CudnnError&) {
    return {};  // cuDNN declines the form
  }
}

}  // namespace

std::vector<Descriptor> build_plans(cudnnHandle_t cudnn, const Form& form) {
  std::vector<Descriptor> plans;
  for (cudnnBackendHeurMode_t heuristic : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& configuration : configurations_of(cudnn, form, heuristic)) {
      try {
        plans.push_back(Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                            .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, cudnn)
                            .link(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
                            .finalize());
      } catch (const CudnnError&) {
        continue;  // this engine declines the form
      }
      if (plans.size() == kPlansPerForm) break;
    }
    if (!plans.empty()) break;
  }
  return plans;
}

cudnnStatus_t execute(cudnnHandle_t cudnn, const Form& form, const Descriptor& plan,
                      const Operands& operands) {
  Dims ids{kInput, kWeights, kOutput};
  std::vector<void*> pointers{operands.input, operands.weights, operands.output};
  if (form.epilogue == Epilogue::kScaleBiasRelu) ids.push_back(kScale);
  if (form.epilogue != Epilogue::kNone) ids.push_back(kBias);
  pointers.resize(ids.size(), operands.per_channel);
  const Descriptor pack =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, ids)
          .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
          .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, operands.workspace)
          .finalize();
  return cudnnBackendExecute(cudnn, plan.handle(), pack.handle());
}

}  // namespace peer
