#include "cpu/backend.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>

#include "cpu/reference.h"
#include "plan/ir/transfer.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::test {
namespace {

using testing::HasSubstr;

/// A conversion from channels-first floats, a convolution and a max-pool in one layer.
ConvCase stem() {
  return {.batch = 2,
          .channels = 3,
          .filters = 10,
          .size = {1, 9, 70},
          .window = {.kernel = {1, 3, 3}, .stride = {1, 2, 2}, .padding = {0, 1, 1}},
          .input = {DType::u8, 120, {.channels_first = true}},
          .converts_from = DType::f32,
          .max_pool = WindowCase{.kernel = {1, 2, 2}, .stride = {1, 2, 2}},
          .dynamic_batch = true};
}

plan::Plan three_layers() { return without_optional_fusions(random_convolution(stem())); }

std::shared_ptr<plan::Backend> on_threads(int threads) {
  return cpu::make_backend(cpu::available_instruction_sets().back(), threads);
}

TEST(CpuBackend, NamesItsInstructionSetAndThreads) {
  const auto backend = cpu::make_backend(cpu::available_instruction_sets().front(), 3);
  EXPECT_EQ(backend->device_name(), "CPU (portable, 3 threads)");
  EXPECT_EQ(backend->compile(three_layers())->kernel(1).name, "gemm portable");
}

TEST(CpuBackend, RefusesOnlyTheOptionalFusions) {
  ConvCase converting = stem();
  converting.max_pool.reset();
  ConvCase pooling = stem();
  pooling.converts_from.reset();
  const std::vector<plan::Price> prices = cpu::make_backend()->price(
      std::vector{random_convolution(converting).layers, random_convolution(pooling).layers,
                  three_layers().layers});
  EXPECT_THAT(prices.at(0).refusal, HasSubstr("between two stages"));
  EXPECT_THAT(prices.at(1).refusal, HasSubstr("between two stages"));
  EXPECT_EQ(prices.at(2).refusal, "");
  EXPECT_GT(prices.at(2).microseconds, 0);
}

TEST(CpuBackend, RunsOneProgramAtSeveralBatchSizes) {
  const auto backend = on_threads(2);
  const auto program = backend->compile(three_layers());
  for (const std::int64_t batch : {1, 2, 5}) {
    const std::vector<Tensor> inputs = random_inputs(program->plan(), batch);
    EXPECT_EQ(difference(run_program(*backend, *program, inputs)[0],
                         run_reference(program->plan(), inputs)[0]),
              "");
  }
}

TEST(CpuBackend, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const DType type : {DType::i8, DType::f32}) {
    const plan::Plan plan = random_convolution({.channels = 42,
                                                .filters = 260,
                                                .groups = 2,
                                                .size = {1, 13, 17},
                                                .window = {.kernel = {1, 3, 3}},
                                                .input = {type},
                                                .weight_zero_points = type == DType::i8,
                                                .epilogue = {.outputs = {{DType::f32}}}});
    const std::vector<Tensor> inputs = random_inputs(plan, 1);
    const Tensor expected = run_plan(*on_threads(1), plan, inputs)[0];
    for (const int threads : {2, 7, 16})
      EXPECT_EQ(difference(run_plan(*on_threads(threads), plan, inputs)[0], expected), "");
  }
}

TEST(CpuBackend, RunsSeveralExecutorsOfOneProgramAtOnce) {
  const auto backend = on_threads(2);
  const auto program = backend->compile(three_layers());
  std::vector<std::jthread> callers;
  for (std::uint32_t seed = 0; seed < 3; ++seed)
    callers.emplace_back([&, seed] {
      const std::vector<Tensor> inputs = random_inputs(program->plan(), 2, seed);
      const Tensor expected = run_reference(program->plan(), inputs)[0];
      for (int run = 0; run < 10; ++run)
        EXPECT_EQ(difference(run_program(*backend, *program, inputs)[0], expected), "");
    });
}

TEST(CpuBackend, RunsLayerByLayerAfterItsProgramIsReleased) {
  const plan::Plan plan = three_layers();
  const auto executor = on_threads(2)->compile(plan)->make_executor(2, nullptr);
  const std::vector<Tensor> inputs = random_inputs(plan, 2);
  Tensor output(plan.outputs[0].type, plan.outputs[0].shape);
  const plan::Bindings bindings{{inputs[0].bytes().data()}, {output.bytes().data()}, 2};

  plan::Plan so_far = plan;
  so_far.layers.clear();
  for (const plan::Layer& layer : plan.layers) {
    executor->enqueue_layer(so_far.layers.size(), bindings, nullptr);
    so_far.layers.push_back(layer);
    const plan::View& view = layer.first_output();
    const std::span bytes(static_cast<const std::byte*>(executor->address(view.buffer)),
                          plan.bytes(view.buffer, 2));
    EXPECT_EQ(difference(plan::gather(view, bytes), run_reference(so_far, inputs)[0]), "");
  }
}

TEST(RandomLayers, SpreadTheirOutputsOverTheCodes) {
  const plan::Plan plan = random_convolution({.channels = 32,
                                              .filters = 32,
                                              .size = {1, 12, 12},
                                              .window = {.kernel = {1, 3, 3}},
                                              .input = {DType::u8, 10},
                                              .weight_zero_points = true});
  const Tensor output = run_plan(*on_threads(1), plan, random_inputs(plan, 1))[0];
  std::vector<std::int64_t> counts(256);
  for (const std::int8_t code : output.values<std::int8_t>()) ++counts[code + 128];
  EXPECT_LT(std::count(counts.begin(), counts.end(), 0), 10);
  EXPECT_THAT(counts.front() + counts.back(),
              testing::AllOf(testing::Gt(output.size() / 200), testing::Lt(output.size() / 10)));
}

}  // namespace
}  // namespace qfuse::test
