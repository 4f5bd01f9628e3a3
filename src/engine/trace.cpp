#include "engine/trace.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>

#include "core/error.h"
#include "core/interrupt.h"
#include "engine/device.h"
#include "engine/inputs.h"
#include "engine/real_shapes.h"
#include "engine/staging.h"

namespace qfuse::engine {
namespace {

using plan::Timeline;

/// Enough that the device never waits for the host to read a run's times.
constexpr std::size_t kRunsInFlight = 4;
constexpr int kMostStreams = 256;

/// Counts from one moment on both the host and the device.
class Clocks {
 public:
  explicit Clocks(Timeline& timeline) : origin_(timeline.add_mark()) {
    timeline.record(origin_, timeline.add_stream());
    timeline.milliseconds(origin_, origin_);
    start_ = std::chrono::steady_clock::now();
  }

  Timeline::Mark origin() const { return origin_; }

  double host_ms() const {
    const auto elapsed = std::chrono::steady_clock::now() - start_;
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

 private:
  Timeline::Mark origin_;
  std::chrono::steady_clock::time_point start_;
};

/// One context, with a stream for its computation and one for the copies each way. All its runs
/// have the same data, so a copy may overlap another run's use of that memory.
class Lane {
 public:
  Lane(const Built& built, Timeline& timeline, const graph::Tensors& inputs, bool transfers)
      : timeline_(timeline),
        transfers_(transfers),
        staging_(*built.backend, built.program->plan()),
        bindings_(staging_.upload(inputs)),
        upload_stream_(timeline.add_stream()),
        compute_stream_(timeline.add_stream()),
        download_stream_(timeline.add_stream()),
        executor_(built.program->make_executor(bindings_.batch, nullptr)) {
    const auto span = [&] { return Span{timeline.add_mark(), timeline.add_mark()}; };
    for (std::size_t i = 0; i < kRunsInFlight; ++i) slots_.push_back({span(), span(), span()});
    if (transfers) prepare_copies(built.program->plan(), inputs);

    // The first run pays for what happens once.
    const Timeline::Mark done = timeline.add_mark();
    executor_->enqueue(bindings_, compute_stream_);
    timeline.record(done, compute_stream_);
    timeline.milliseconds(done, done);
  }

  /// Queues a run, once an earlier one has made room.
  void launch(const Clocks& clocks, bool is_measured, Trace& trace) {
    Slot& slot = slots_[launched_++ % kRunsInFlight];
    poll_interrupt();
    collect(slot, clocks, trace);
    if (transfers_) {
      queue_copies(uploads_, slot.upload, upload_stream_);
      timeline_.wait_for(slot.upload.end, compute_stream_);
    }
    timeline_.record(slot.compute.start, compute_stream_);
    slot.enqueue.start_ms = clocks.host_ms();
    executor_->enqueue(bindings_, compute_stream_);
    slot.enqueue.end_ms = clocks.host_ms();
    timeline_.record(slot.compute.end, compute_stream_);
    if (transfers_) {
      timeline_.wait_for(slot.compute.end, download_stream_);
      queue_copies(downloads_, slot.download, download_stream_);
    }
    slot.is_pending = true;
    slot.is_measured = is_measured;
  }

  void finish(const Clocks& clocks, Trace& trace) {
    for (Slot& slot : slots_) collect(slot, clocks, trace);
  }

  std::optional<plan::LayerFault> take_fault() { return executor_->take_fault(); }
  graph::Tensors outputs() const { return staging_.download(); }

 private:
  struct Span {
    Timeline::Mark start = 0;
    Timeline::Mark end = 0;
  };
  struct Slot {
    Span upload;
    Span compute;
    Span download;
    Interval enqueue;
    bool is_pending = false;
    bool is_measured = false;
  };
  struct Copy {
    void* destination;
    const void* source;
    std::int64_t bytes;
  };

  void prepare_copies(const plan::Plan& plan, const graph::Tensors& inputs) {
    const auto on_host = [&](std::int64_t bytes) {
      return host_memory_.emplace_back(timeline_.allocate_host(bytes)).get();
    };
    for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
      const std::span<const std::byte> data = inputs.at(plan.inputs[i].name).bytes();
      void* host = std::memcpy(on_host(std::ssize(data)), data.data(), data.size());
      uploads_.push_back({const_cast<void*>(bindings_.inputs[i]), host, std::ssize(data)});
    }
    for (std::size_t i = 0; i < plan.outputs.size(); ++i)
      if (const std::int64_t bytes = plan.bytes(plan.outputs[i].buffer, bindings_.batch); bytes > 0)
        downloads_.push_back({on_host(bytes), bindings_.outputs[i], bytes});
  }

  void queue_copies(const std::vector<Copy>& copies, Span span, plan::Stream stream) {
    timeline_.record(span.start, stream);
    for (const auto& [destination, source, bytes] : copies)
      timeline_.copy(destination, source, bytes, stream);
    timeline_.record(span.end, stream);
  }

  void collect(Slot& slot, const Clocks& clocks, Trace& trace) {
    if (!std::exchange(slot.is_pending, false)) return;
    // A GPU's times are floats, so the length is finer if it is not a difference of two.
    const auto interval = [&](Span span) {
      const double start = timeline_.milliseconds(clocks.origin(), span.start);
      return Interval{start, start + timeline_.milliseconds(span.start, span.end)};
    };
    const Interval compute = interval(slot.compute);
    const TracedRun run{
        slot.enqueue,
        transfers_ ? interval(slot.upload) : Interval{compute.start_ms, compute.start_ms}, compute,
        transfers_ ? interval(slot.download) : Interval{compute.end_ms, compute.end_ms}};
    if (slot.is_measured)
      trace.runs.push_back(run);
    else
      ++trace.warm_up_runs;
  }

  Timeline& timeline_;
  bool transfers_;
  Staging staging_;
  const plan::Bindings& bindings_;
  plan::Stream upload_stream_;
  plan::Stream compute_stream_;
  plan::Stream download_stream_;
  std::vector<plan::Memory> host_memory_;
  std::vector<Copy> uploads_;
  std::vector<Copy> downloads_;
  std::vector<Slot> slots_;
  std::size_t launched_ = 0;
  std::unique_ptr<plan::Executor> executor_;  ///< Last, as its end waits for the device.
};

}  // namespace

Trace trace(const Built& built, const TraceOptions& options) {
  for (const double seconds : {options.warm_up_seconds, options.seconds})
    if (!(seconds >= 0)) fail("a trace cannot take {} seconds; expected 0 or more", seconds);
  if (options.streams < 1 || options.streams > kMostStreams)
    fail("a trace cannot use {} streams; expected 1 to {}", options.streams, kMostStreams);
  const graph::Tensors inputs = or_samples(built.program->plan(), options.inputs);
  const std::unique_ptr<Timeline> timeline = open_timeline(built.device);
  std::deque<Lane> lanes;
  for (int i = 0; i < options.streams; ++i)
    lanes.emplace_back(built, *timeline, inputs, options.transfers);

  Trace result;
  const Clocks clocks(*timeline);
  const auto run_for = [&](double seconds, std::int64_t fewest, bool is_measured) {
    const double end_ms = clocks.host_ms() + 1000 * seconds;
    for (std::int64_t runs = 0; runs < fewest || clocks.host_ms() < end_ms; ++runs)
      for (Lane& lane : lanes) lane.launch(clocks, is_measured, result);
  };
  run_for(options.warm_up_seconds, 0, false);
  run_for(options.seconds, std::max<std::int64_t>(options.fewest_runs, 1), true);
  for (Lane& lane : lanes) lane.finish(clocks, result);

  std::ranges::sort(result.runs, {}, [](const TracedRun& run) { return run.upload.start_ms; });
  if (const auto fault = lanes.front().take_fault())
    result.fault = plan::describe(built.plan(), *fault);
  result.outputs = with_real_shapes(built, lanes.front().outputs());
  return result;
}

}  // namespace qfuse::engine
