#include "cuda/flexible/layer_keys.h"

#include <gtest/gtest.h>

namespace qfuse::cuda {
namespace {

plan::Layer product_with(const Tensor& weights, float last_bias = 0) {
  plan::Stage stage{.operation = plan::Convolution{.weights = weights}, .outputs = {{}}};
  stage.epilogue.results = {stage.epilogue.add(plan::Affine{0, {1}, {1, last_bias}})};
  return stage;
}

TEST(ConstantKeys, FollowTheElementsWhetherOrNotTheWeightsAreRemembered) {
  const Shape shape{2, 1, 1, 1, 3};
  const Tensor weights(DType::f32, shape);
  Tensor others(DType::f32, shape);
  others.values<float>().back() = 1;
  ConstantKeys keys;
  const std::optional<std::string> key = keys.of(product_with(weights));
  ASSERT_TRUE(key);

  keys.remember_weights(product_with(weights));
  EXPECT_EQ(keys.of(product_with(weights)), key);
  EXPECT_EQ(keys.of(product_with(Tensor(DType::f32, shape))), key);
  EXPECT_NE(keys.of(product_with(others)), key);
  EXPECT_NE(keys.of(product_with(weights, 2)), key);
}

}  // namespace
}  // namespace qfuse::cuda
