#include "pool.h"

#include <gtest/gtest.h>

#include <thread>
#include <utility>

#include "qfuse/error.h"

namespace qfuse::ort {
namespace {

constexpr std::int64_t kMegabyte = 1 << 20;

/// A device that counts what it has handed out.
struct CountingDevice {
  std::int64_t capacity = 1024 * kMegabyte;
  std::int64_t held = 0;
  int allocations = 0;

  Pool::Source source() {
    return [this](std::int64_t bytes) {
      if (held + bytes > capacity) throw Error("out of memory");
      held += bytes;
      ++allocations;
      return std::shared_ptr<void>(new char, [this, bytes](const char* memory) {
        held -= bytes;
        delete memory;
      });
    };
  }
};

TEST(Pool, RunsAfterTheFirstAllocateNothing) {
  CountingDevice device;
  Pool pool(device.source());
  for (int run = 0; run < 10; ++run) {
    void* input = pool.allocate(602'112);
    void* first = pool.allocate(4000);
    void* second = pool.allocate(4000 + run);
    EXPECT_NE(first, second);
    for (void* block : {input, first, second}) pool.free(block);
  }
  EXPECT_EQ(device.allocations, 3);
}

TEST(Pool, AChainOfShrinkingTensorsReusesItsFirstBlocks) {
  CountingDevice device;
  Pool pool(device.source());
  for (int run = 0; run < 3; ++run) {
    void* last = nullptr;
    for (std::int64_t megabytes = 16; megabytes > 10; --megabytes)
      pool.free(std::exchange(last, pool.allocate(megabytes * kMegabyte)));
    pool.free(last);
  }
  EXPECT_EQ(device.allocations, 2);
}

TEST(Pool, AnotherThreadGetsAnotherBlock) {
  CountingDevice device;
  Pool pool(device.source());
  void* own = pool.allocate(4000);
  pool.free(own);
  std::thread([&] { EXPECT_NE(pool.allocate(4000), own); }).join();
  EXPECT_EQ(pool.allocate(4000), own);
}

TEST(Pool, ANewBlockIsAtMostAnEighthLargerThanTheRequest) {
  for (const std::int64_t bytes : {4097, 602'112, 1 << 20, (1 << 20) + 1}) {
    CountingDevice device;
    Pool pool(device.source());
    pool.allocate(bytes);
    EXPECT_GE(device.held, bytes);
    EXPECT_LE(device.held, bytes + bytes / 8);
  }
}

TEST(Pool, EverNewSizesDoNotPileUp) {
  CountingDevice device;
  {
    Pool pool(device.source());
    for (std::int64_t batch = 1; batch <= 64; ++batch) pool.free(pool.allocate(batch * kMegabyte));
    EXPECT_LE(device.held, 128 * kMegabyte);
  }
  EXPECT_EQ(device.held, 0);
}

TEST(Pool, IdleBlocksMakeRoomWhenTheDeviceIsFull) {
  CountingDevice device{.capacity = 10 * kMegabyte};
  Pool pool(device.source());
  pool.free(pool.allocate(6 * kMegabyte));
  EXPECT_NE(pool.allocate(8 * kMegabyte), nullptr);
  EXPECT_THROW(pool.allocate(8 * kMegabyte), Error);
}

}  // namespace
}  // namespace qfuse::ort
