#include "cuda/runtime/timeline.h"

#include <algorithm>
#include <vector>

#include "cuda/runtime/device.h"

namespace qfuse::cuda {
namespace {

class EventTimeline final : public plan::Timeline {
 public:
  explicit EventTimeline(int ordinal) : device_(ordinal) {}

  plan::Stream add_stream() override { return streams_.emplace_back(device_.make_stream()).get(); }

  Mark add_mark() override {
    events_.push_back(device_.make_event());
    return events_.size() - 1;
  }

  plan::Memory allocate_host(std::int64_t bytes) override {
    const Device::Scope scope = device_.use();
    void* memory = nullptr;
    check(driver().cuMemAllocHost(&memory, std::max<std::int64_t>(bytes, 1)),
          formatted("allocating {} bytes of page-locked memory", bytes));
    return device_.own(memory, driver().cuMemFreeHost);
  }

  void copy(void* destination, const void* source, std::int64_t bytes,
            plan::Stream stream) override {
    const Device::Scope scope = device_.use();
    check(driver().cuMemcpyAsync(device_address(destination), device_address(source), bytes,
                                 static_cast<CUstream>(stream)),
          "copying between the host and the device");
  }

  void record(Mark mark, plan::Stream stream) override {
    const Device::Scope scope = device_.use();
    check(driver().cuEventRecord(events_[mark].get(), static_cast<CUstream>(stream)),
          "recording an event");
  }

  void wait_for(Mark mark, plan::Stream stream) override {
    const Device::Scope scope = device_.use();
    check(driver().cuStreamWaitEvent(static_cast<CUstream>(stream), events_[mark].get(), 0),
          "ordering streams");
  }

  double milliseconds(Mark from, Mark to) override {
    const Device::Scope scope = device_.use();
    check(driver().cuEventSynchronize(events_[to].get()), "running kernels");
    float elapsed = 0;
    check(driver().cuEventElapsedTime(&elapsed, events_[from].get(), events_[to].get()), "timing");
    return elapsed;
  }

 private:
  Device device_;
  std::vector<std::shared_ptr<CUstream_st>> streams_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
};

}  // namespace

std::unique_ptr<plan::Timeline> make_timeline(int device) {
  return std::make_unique<EventTimeline>(device);
}

}  // namespace qfuse::cuda
