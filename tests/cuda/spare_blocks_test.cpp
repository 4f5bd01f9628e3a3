#include "cuda/runtime/spare_blocks.h"

#include <gtest/gtest.h>

#include <optional>
#include <vector>

namespace qfuse::cuda {
namespace {

class SpareBlocksTest : public testing::Test {
 protected:
  plan::Memory take(std::int64_t wanted) {
    return spares_.value().take(wanted, [&](std::int64_t bytes) {
      EXPECT_GE(bytes, wanted);
      ++allocations_;
      held_bytes_ += bytes;
      return plan::Memory(new char, [this, bytes](const char* block) {
        held_bytes_ -= bytes;
        delete block;
      });
    });
  }

  int allocations_ = 0;
  std::int64_t held_bytes_ = 0;
  std::optional<SpareBlocks> spares_{std::in_place};
};

TEST_F(SpareBlocksTest, ReusesOnlyABlockThatWasLetGoAndIsLargeEnough) {
  plan::Memory first = take(5000);
  const void* address = first.get();
  const plan::Memory second = take(5000);
  EXPECT_NE(second.get(), address);
  first.reset();
  EXPECT_NE(take(9000).get(), address);
  EXPECT_EQ(take(6000).get(), address);
  EXPECT_EQ(allocations_, 3);
}

TEST_F(SpareBlocksTest, KeepsNoLargeBlockAndNoMoreThanItsLimit) {
  take(SpareBlocks::kLargestBlock + 1);
  EXPECT_EQ(held_bytes_, 0);
  std::vector<plan::Memory> blocks(40);
  for (plan::Memory& block : blocks) block = take(SpareBlocks::kLargestBlock);
  blocks.clear();
  EXPECT_EQ(held_bytes_, SpareBlocks::kMostSpareBytes);
}

TEST_F(SpareBlocksTest, FreesAllOnceItAndItsBlocksAreGone) {
  plan::Memory late = take(1);
  const std::weak_ptr<void> watcher = late;
  take(1);
  spares_.reset();
  EXPECT_GT(held_bytes_, 0);
  late.reset();
  EXPECT_TRUE(watcher.expired());
  EXPECT_EQ(held_bytes_, 0);
}

}  // namespace
}  // namespace qfuse::cuda
