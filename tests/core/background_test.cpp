#include "core/background.h"

#include <gmock/gmock.h>

#include <future>
#include <stdexcept>

#include "core/interrupt.h"

namespace qfuse {
namespace {

TEST(Background, RunsJobsInOrderAndGoesOnAfterOneThatThrows) {
  std::vector<int> done;
  Background background;
  background.add([&] { done.push_back(1); });
  background.add([] { throw std::runtime_error("no compiler"); });
  background.add([&] { done.push_back(2); });
  background.wait();
  background.add([&] { done.push_back(3); });
  background.wait();
  EXPECT_THAT(done, testing::ElementsAre(1, 2, 3));
}

TEST(Background, ItsEndInterruptsTheRunningJobAndDropsTheOthers) {
  std::promise<void> started;
  bool second_ran = false;
  {
    Background background;
    background.add([&] {
      started.set_value();
      for (;;) poll_interrupt();
    });
    background.add([&] { second_ran = true; });
    started.get_future().wait();
  }
  EXPECT_FALSE(second_ran);
}

}  // namespace
}  // namespace qfuse
