#include "qfuse/c.h"

#include <gmock/gmock.h>

#include <array>
#include <memory>

#include "qfuse/qfuse.h"

namespace qfuse {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// y = Relu(x + 1), for any batch of four numbers.
class CInterface : public testing::Test {
 protected:
  void SetUp() override {
    Tensor one(DType::f32, {1});
    one.values<float>()[0] = 1;
    ModelBuilder builder;
    const auto x = builder.input("x", DType::f32, {kAnyExtent, 4});
    builder.output("y", builder.relu(builder.add(x, builder.constant(one))));
    file = Engine::build(builder.finish(), {.device = Device::cpu()}).to_bytes();
    ASSERT_EQ(qfuse_options_create(&options), QFUSE_OK);
    ASSERT_EQ(qfuse_options_set_integer(options, QFUSE_OPTION_DEVICE, QFUSE_CPU), QFUSE_OK);
  }

  void TearDown() override {
    qfuse_engine_destroy(engine);
    qfuse_context_destroy(context);
    qfuse_options_destroy(options);
  }

  qfuse_status open() {
    const qfuse_status status = qfuse_engine_from_bytes(file.data(), file.size(), options, &engine);
    return status == QFUSE_OK ? qfuse_context_create(engine, &context) : status;
  }

  std::string file;
  qfuse_options* options = nullptr;
  qfuse_engine* engine = nullptr;
  qfuse_context* context = nullptr;
};

TEST_F(CInterface, BindsAndEnqueuesAtAnotherShapeAfterItsEngineIsGone) {
  ASSERT_EQ(open(), QFUSE_OK);
  qfuse_engine_destroy(std::exchange(engine, nullptr));
  qfuse_tensor tensor{};
  ASSERT_EQ(qfuse_context_input(context, 0, &tensor), QFUSE_OK);
  tensor.extents[0] = 2;
  ASSERT_EQ(qfuse_context_set_shapes(context, &tensor, 1), QFUSE_OK);

  alignas(16) const std::array<float, 8> x{-3, -1, 0, 1, 2, 3, -9, 5};
  alignas(16) std::array<float, 8> y{};
  ASSERT_EQ(qfuse_context_bind_input(context, tensor.name, x.data()), QFUSE_OK);
  ASSERT_EQ(qfuse_context_bind_output(context, "y", y.data()), QFUSE_OK);
  ASSERT_EQ(qfuse_context_enqueue(context, nullptr), QFUSE_OK);
  ASSERT_EQ(qfuse_context_synchronize(context), QFUSE_OK);
  EXPECT_THAT(y, ElementsAre(0, 0, 1, 2, 3, 4, 0, 6));
  ASSERT_EQ(qfuse_context_result(context, 0, &tensor), QFUSE_OK);
  EXPECT_STREQ(tensor.name, "y");
  EXPECT_EQ(std::tuple(tensor.rank, tensor.extents[0], tensor.bytes), std::tuple(2, 2, sizeof y));
}

TEST_F(CInterface, TakesOptionsAndRunsOnTheHostsArrays) {
  std::string said;
  const auto listen = [](void* user, std::int32_t, const char* message) {
    *static_cast<std::string*>(user) += message;
  };
  const std::array<std::int64_t, 2> shape{1, 4};
  ASSERT_EQ(qfuse_options_set_message_function(options, listen, &said), QFUSE_OK);
  ASSERT_EQ(qfuse_options_set_shape(options, "x", shape.data(), shape.size()), QFUSE_OK);
  ASSERT_EQ(qfuse_options_set_format(options, "x", "uint8:chw:0.5:10"), QFUSE_OK);
  ASSERT_EQ(open(), QFUSE_OK);
  EXPECT_THAT(said, HasSubstr("CPU"));

  qfuse_tensor input{};
  ASSERT_EQ(qfuse_context_input(context, 0, &input), QFUSE_OK);
  EXPECT_EQ(std::tuple(input.type, input.scale, input.zero_point),
            std::tuple(QFUSE_UINT8, 0.5, 10));
  const std::array<std::uint8_t, 4> codes{0, 10, 11, 20};
  std::array<float, 4> y{};
  const void* inputs = codes.data();
  void* outputs = y.data();
  ASSERT_EQ(qfuse_context_run(context, &inputs, &outputs), QFUSE_OK);
  EXPECT_THAT(y, ElementsAre(0, 1, 1.5, 6));

  char* text = nullptr;
  ASSERT_EQ(qfuse_engine_explain(engine, 1, &text), QFUSE_OK);
  EXPECT_THAT(text, HasSubstr("\"layers\""));
  qfuse_free(text);
}

TEST_F(CInterface, TakesTheOptionsOfOtherSizes) {
  const std::array<std::int64_t, 2> smallest{1, 4};
  const std::array<std::int64_t, 2> too_wide{8, 5};
  ASSERT_EQ(qfuse_options_set_shape_range(options, "x", smallest.data(), too_wide.data(), 2),
            QFUSE_OK);
  EXPECT_EQ(open(), QFUSE_ERROR);
  EXPECT_THAT(qfuse_last_error(), HasSubstr("8x5"));

  ASSERT_EQ(qfuse_options_set_shape_range(options, "x", smallest.data(), smallest.data(), 2),
            QFUSE_OK);
  ASSERT_EQ(qfuse_options_set_integer(options, QFUSE_OPTION_FLEXIBLE, 0), QFUSE_OK);
  ASSERT_EQ(qfuse_options_set_integer(options, QFUSE_OPTION_SPECIALIZE_AFTER, 0), QFUSE_OK);
  ASSERT_EQ(open(), QFUSE_OK);
  EXPECT_EQ(qfuse_engine_wait_for_specializations(engine), QFUSE_OK);
}

TEST_F(CInterface, TellsBadArgumentsFromBadFiles) {
  EXPECT_EQ(qfuse_engine_load("missing.qfe", options, &engine), QFUSE_ERROR);
  EXPECT_THAT(qfuse_last_error(), HasSubstr("missing.qfe"));
  EXPECT_EQ(qfuse_engine_from_bytes(file.data(), file.size() / 2, options, &engine), QFUSE_ERROR);
  EXPECT_EQ(engine, nullptr);
  EXPECT_EQ(qfuse_context_create(engine, &context), QFUSE_INVALID_ARGUMENT);
  EXPECT_STREQ(qfuse_last_error(), "'engine' is null");
  EXPECT_EQ(qfuse_options_set_integer(options, QFUSE_OPTION_CACHE_FOLDER, 1),
            QFUSE_INVALID_ARGUMENT);

  ASSERT_EQ(open(), QFUSE_OK);
  qfuse_tensor tensor{.name = "x", .rank = 2, .extents = {1, 5}};
  EXPECT_EQ(qfuse_context_set_shapes(context, &tensor, 1), QFUSE_ERROR);
  EXPECT_THAT(qfuse_last_error(), HasSubstr("1x5"));
  EXPECT_EQ(qfuse_context_output(context, 1, &tensor), QFUSE_INVALID_ARGUMENT);
  EXPECT_EQ(qfuse_context_enqueue(context, nullptr), QFUSE_ERROR);
  EXPECT_THAT(qfuse_last_error(), HasSubstr("'x' is not bound"));
}

}  // namespace
}  // namespace qfuse
