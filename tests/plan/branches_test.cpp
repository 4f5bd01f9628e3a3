#include "plan/memory/branches.h"

#include <gmock/gmock.h>

#include "plan/memory/arena.h"

namespace qfuse::plan {
namespace {

constexpr std::int64_t kBranchBytes = 1024;

View plane_of(BufferId buffer) {
  return View::channels_last(buffer, DType::i8, {1, 16, {1, 8, 8}}, 16);
}

/// Layers 0 and 1 are one branch from the input, 2 and 3 are another, and 4 joins them.
Plan two_branches() {
  Plan plan{.buffers = std::vector(6, Buffer{Buffer::Role::arena, kBranchBytes})};
  plan.buffers.front().role = Buffer::Role::input;
  plan.buffers.back().role = Buffer::Role::output;
  for (const auto& [from, to] : {std::pair{0, 1}, {1, 2}, {0, 3}, {3, 4}, {4, 5}})
    plan.layers.emplace_back(Stage{.input = plane_of(from), .outputs = {plane_of(to)}});
  plan.layers.back().stages[0].operands = {plane_of(2)};
  return plan;
}

TEST(Branches, ALayerWaitsOnlyForWhatItReads) {
  const Branches found = find_branches(two_branches(), std::vector{1.0, 5.0, 2.0, 2.0, 1.0}, 10);
  EXPECT_EQ(found.prerequisites, (Prerequisites{{}, {0}, {}, {2}, {1, 3}}));
  EXPECT_EQ(found.critical_path_us, 7);
}

TEST(Branches, LongLayersKeepTheirOrder) {
  const Branches found = find_branches(two_branches(), std::vector{1.0, 20.0, 2.0, 20.0, 1.0}, 10);
  EXPECT_EQ(found.prerequisites, (Prerequisites{{}, {0}, {}, {1, 2}, {3}}));
}

TEST(Branches, AJoinAlsoWaitsForLayersThatHaveLongEnded) {
  Plan plan = two_branches();
  plan.buffers.push_back({Buffer::Role::output, kBranchBytes});
  plan.layers.emplace(plan.layers.begin(), Stage{.input = plane_of(0), .outputs = {plane_of(6)}});
  const auto of_join = [&](double each_us) {
    const std::vector microseconds{1.0, each_us, each_us, 1.0, 1.0, 1.0};
    return find_branches(plan, microseconds, 10).prerequisites.back();
  };
  EXPECT_THAT(of_join(3), testing::ElementsAre(2, 4));
  EXPECT_THAT(of_join(9), testing::ElementsAre(2, 4, 0));
}

TEST(Branches, ALayerThatOverwritesItsResidualWaitsForItsOtherReaders) {
  Plan plan = two_branches();
  Stage& last_reader = plan.layers[3].stages[0];
  last_reader.operation = Convolution{};
  last_reader.operands = {plane_of(1)};
  const Branches found = find_branches(plan, std::vector(5, 1.0), 10);
  EXPECT_THAT(found.prerequisites[3], testing::UnorderedElementsAre(1, 2));
}

TEST(Branches, ShareNoMemory) {
  Plan plan = two_branches();
  EXPECT_EQ(plan_memory(plan, 1).arena_bytes, 3 * kBranchBytes);
  plan.prerequisites = find_branches(plan, std::vector(5, 1.0), 10).prerequisites;
  EXPECT_EQ(plan_memory(plan, 1).arena_bytes, 4 * kBranchBytes);
}

TEST(Branches, TakeNoMemoryAtALargerBatchThanWasTimed) {
  Plan plan = two_branches();
  plan.batch_is_dynamic = true;
  plan.prerequisites = find_branches(plan, std::vector(5, 1.0), 10).prerequisites;
  EXPECT_THAT(plan.prerequisites_at(2), testing::IsEmpty());
  EXPECT_EQ(plan_memory(plan, 2).arena_bytes, 2 * (3 * kBranchBytes));
}

}  // namespace
}  // namespace qfuse::plan
