#include "plan/memory/arena.h"

#include <gmock/gmock.h>

#include <random>

#include "plan/ir/transfer.h"
#include "support/graph_builder.h"

namespace qfuse::plan {
namespace {

/// Layer i writes buffer i + 1 from buffer i and, as a skip, from buffer skips[i].
Plan chain(const std::vector<std::int64_t>& bytes, const std::vector<BufferId>& skips) {
  Plan plan{.buffers = {{Buffer::Role::input, 1000}}};
  for (BufferId i = 0; i < std::ssize(bytes); ++i) {
    plan.buffers.push_back({Buffer::Role::arena, bytes[i]});
    plan.layers.emplace_back(Stage{.input = {i}, .operands = {{skips[i]}}, .outputs = {{i + 1}}});
  }
  return plan;
}

TEST(Memory, ReusesWhatIsNoLongerNeeded) {
  const MemoryPlan memory = plan_memory(chain({1024, 512, 256, 1024, 256}, {0, 0, 1, 0, 0}), 1);
  EXPECT_EQ(memory.peak_live_bytes, 1024 + 512 + 256);
  EXPECT_EQ(memory.arena_bytes, memory.peak_live_bytes);
}

TEST(Memory, GrowsWithADynamicBatch) {
  Plan plan = chain({1024, 512}, {0, 0});
  plan.batch = 2;
  plan.batch_is_dynamic = true;
  EXPECT_EQ(plan_memory(plan, 6).arena_bytes, 3 * (1024 + 512));
}

TEST(Memory, BuffersThatAreAliveTogetherNeverOverlap) {
  constexpr int kLayers = 300;
  std::mt19937 random(1);
  std::vector<std::int64_t> bytes;
  std::vector<BufferId> skips;
  std::vector<int> last_use(kLayers + 1);
  for (int i = 0; i < kLayers; ++i) {
    bytes.push_back(1 + static_cast<std::int64_t>(random() % 5000));
    skips.push_back(std::max(0, i - static_cast<int>(random() % 20)));
    last_use[i] = last_use[i + 1] = last_use[skips.back()] = i;
  }
  const Plan plan = chain(bytes, skips);
  const MemoryPlan memory = plan_memory(plan, 1);

  const auto end_of = [&](int id) { return memory.offsets[id] + plan.buffers[id].bytes; };
  for (int a = 1; a <= kLayers; ++a) {
    EXPECT_EQ(memory.offsets[a] % kArenaAlignment, 0);
    EXPECT_LE(end_of(a), memory.arena_bytes);
    for (int b = a + 1; b <= last_use[a] + 1; ++b)
      EXPECT_TRUE(end_of(a) <= memory.offsets[b] || end_of(b) <= memory.offsets[a])
          << a << ' ' << b;
  }
}

/// Buffer 1 is the residual of the third layer, which writes buffer 3.
Plan residual_block() {
  const auto view = [](BufferId buffer) {
    return View::channels_last(buffer, DType::i8, {1, 16, {1, 8, 8}}, 16);
  };
  Plan plan{.buffers = std::vector(5, Buffer{Buffer::Role::arena, 1024})};
  for (BufferId i = 0; i < 4; ++i)
    plan.layers.emplace_back(
        Stage{.operation = Convolution{}, .input = view(i), .outputs = {view(i + 1)}});
  plan.layers[2].stages[0].operands = {view(1)};
  return plan;
}

TEST(Memory, AResultOverwritesItsResidual) {
  const MemoryPlan memory = plan_memory(residual_block(), 1);
  EXPECT_EQ(memory.offsets[3], memory.offsets[1]);
  EXPECT_NE(memory.offsets[3], memory.offsets[4]);
  EXPECT_EQ(memory.arena_bytes, 2 * 1024);
}

TEST(Memory, AResidualStaysIfItIsReadElsewhereOrLiesOtherwise) {
  const std::vector<void (*)(Plan&)> changes{
      [](Plan& plan) { plan.layers[3].stages[0].operands = plan.layers[2].stages[0].operands; },
      [](Plan& plan) { plan.layers[2].stages[0].input = plan.layers[2].stages[0].operands[0]; },
      [](Plan& plan) { plan.layers[2].stages[0].operands[0].stride.batch = 0; },
      [](Plan& plan) { plan.layers[2].stages[0].operands[0].type = DType::f16; },
      [](Plan& plan) {
        plan.layers[1].stages[0].outputs.push_back(plan.layers[2].stages[0].outputs[0]);
      },
      [](Plan& plan) { plan.layers[2].stages.front().operation = Pooling{}; }};
  for (const auto& change : changes) {
    Plan plan = residual_block();
    change(plan);
    const MemoryPlan memory = plan_memory(plan, 1);
    EXPECT_NE(memory.offsets[3], memory.offsets[1]) << &change - changes.data();
  }
}

TEST(Transfer, MovesAViewsElementsAndNoOthers) {
  View view = View::channels_last(0, DType::u8, {1, 2, {1, 1, 3}}, 4);
  view.offset = 1;
  const Tensor elements = test::tensor_of(DType::u8, {1, 2, 1, 1, 3}, {1, 2, 3, 4, 5, 6});
  Tensor buffer = test::tensor_of(DType::u8, {12}, std::vector<float>(12, 9));

  scatter(elements, view, buffer.bytes());
  EXPECT_THAT(buffer.values<std::uint8_t>(),
              testing::ElementsAre(9, 1, 4, 9, 9, 2, 5, 9, 9, 3, 6, 9));
  EXPECT_EQ(gather(view, buffer.bytes()), elements);
}

}  // namespace
}  // namespace qfuse::plan
