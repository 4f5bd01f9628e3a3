// Layers that go through each line along one axis in order: plan::Scatter, plan::CumSum,
// plan::Positions and plan::Suppress.

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <type_traits>

#include "core/elements.h"
#include "cpu/integers.h"
#include "cpu/pixels.h"
#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  float overlap(const Box& other) const {
    const auto common = [&](int axis) {
      return std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]),
                      0.0F);
    };
    const float shared = common(0) * common(1);
    return shared > 0 ? shared / (area() + other.area() - shared) : 0;
  }
};

struct Candidate {
  float score;
  std::int32_t index;
  Box box;
};

template <class Number>
Number updated(graph::Scatter::Reduction reduction, Number old, Number update) {
  using enum graph::Scatter::Reduction;
  // Only unsigned integers wrap around.
  using Wrapping = std::conditional_t<std::is_integral_v<Number>, std::uint64_t, Number>;
  if (reduction == add) return static_cast<Number>(static_cast<Wrapping>(old) + update);
  if (reduction == mul) return static_cast<Number>(static_cast<Wrapping>(old) * update);
  if (reduction == none) return update;
  return std::isnan(old) || (reduction == max ? old > update : old < update) ? old : update;
}

/// One line of a layer. Its elements are floats, or integers of any width.
class Line {
 public:
  Line(const plan::Stage& stage, const Frame& frame, plan::Axes place, plan::Axis axis)
      : stage_(stage), frame_(frame), place_(place), axis_(axis) {}

  void operator()(const auto& /*operation*/) const {}

  void operator()(const plan::Scatter& op) const {
    has_floats() ? scatter<float>(op) : scatter<std::int64_t>(op);
  }

  void operator()(const plan::CumSum& op) const {
    has_floats() ? add_up<float, double>(op) : add_up<std::int64_t, std::uint64_t>(op);
  }

  void operator()(const plan::Positions& /*op*/) const {
    const std::int64_t wanted = length(stage_.outputs.front());
    std::int64_t found = 0;
    for (std::int64_t i = 0; i < length(stage_.input) && found < wanted; ++i)
      if (read<std::int64_t>(stage_.input, i) > found) write(found++, i);
    while (found < wanted) write(found++, std::int64_t{0});
  }

  void operator()(const plan::Suppress& /*op*/) const {
    const std::span<Candidate> candidates = sorted_candidates();
    const auto most = read<float>(stage_.operands[1], 0);
    const std::int64_t limit = length(stage_.outputs.front());
    std::int64_t kept = 0;  // They move to the front.
    for (const Candidate& candidate : candidates) {
      if (kept == limit) break;
      const auto hides = [&](const Candidate& better) {
        return better.box.overlap(candidate.box) > most;
      };
      if (std::ranges::none_of(candidates.first(kept), hides)) candidates[kept++] = candidate;
    }
    for (std::int64_t i = 0; i < limit; ++i)
      write(i, std::int64_t{i < kept ? candidates[i].index : -1});
  }

 private:
  bool has_floats() const {
    return is_half_or_single(stage_.input.type) || is_float8(stage_.input.type);
  }

  std::int64_t length(const plan::View& view) const { return along(view.extent, axis_); }

  plan::Axes at(std::int64_t index) const {
    plan::Axes element = place_;
    along(element, axis_) = index;
    return element;
  }

  template <class Number>
  Number read(const plan::View& view, std::int64_t index) const {
    if constexpr (std::is_integral_v<Number>)
      return read_integer(frame_, view, at(index));
    else
      return read_float(frame_, view, at(index));
  }

  void write(std::int64_t index, std::int64_t value) const {
    write_outputs(frame_, stage_, at(index), value);
  }

  void write(std::int64_t index, float value) const {
    for (const plan::View& output : stage_.outputs) {
      if (plan::checks_overflow(output) && overflows_half(value))
        *frame_.fault = plan::Fault::overflow;
      write_element(frame_.buffers[output.buffer], output.type, index_in(output, at(index)), value);
    }
  }

  template <class Number>
  void scatter(const plan::Scatter& op) const {
    const std::int64_t extent = length(stage_.input);
    for (std::int64_t i = 0; i < extent; ++i) write(i, read<Number>(stage_.input, i));
    for (std::int64_t i = 0; i < length(stage_.operands[1]); ++i)
      if (const auto to = read<std::int64_t>(stage_.operands[0], i); to >= 0 && to < extent)
        write(to, updated(op.reduction, read<Number>(stage_.outputs.front(), to),
                          read<Number>(stage_.operands[1], i)));
  }

  template <class Number, class Sum>
  void add_up(const plan::CumSum& op) const {
    const std::int64_t extent = length(stage_.input);
    Sum sum = 0;
    for (std::int64_t step = 0; step < extent; ++step) {
      const std::int64_t i = op.reverse ? extent - 1 - step : step;
      const Sum before = sum;
      sum += read<Number>(stage_.input, i);
      write(i, static_cast<Number>(op.exclusive ? before : sum));
    }
  }

  std::span<Candidate> sorted_candidates() const {
    auto* first = reinterpret_cast<Candidate*>(frame_.scratch);
    Candidate* end = first;
    for (std::int64_t i = 0; i < length(stage_.input); ++i) {
      const auto score = read<float>(stage_.input, i);
      if (std::isnan(score)) continue;
      const auto side = [&](std::int64_t number) {
        return read_float(frame_, stage_.operands[0],
                          {place_.batch, place_.channels, {0, i, number}});
      };
      const std::array sides{side(0), side(1), side(2), side(3)};
      *end++ = {score,
                static_cast<std::int32_t>(i),
                {{std::min(sides[0], sides[2]), std::min(sides[1], sides[3])},
                 {std::max(sides[0], sides[2]), std::max(sides[1], sides[3])}}};
    }
    std::sort(first, end, [](const Candidate& a, const Candidate& b) {
      return a.score == b.score ? a.index < b.index : a.score > b.score;
    });
    return {first, end};
  }

  const plan::Stage& stage_;
  const Frame& frame_;
  plan::Axes place_;
  plan::Axis axis_;
};

class Lines final : public Routine {
 public:
  explicit Lines(const plan::Stage& stage) : stage_(stage), places_(stage.input.extent) {
    if (const auto* scatter = stage.as<plan::Scatter>()) axis_ = scatter->axis;
    if (const auto* sum = stage.as<plan::CumSum>()) axis_ = sum->axis;
    along(places_, axis_) = 1;
  }

  std::string_view family() const override { return "lines"; }

  std::int64_t scratch_bytes() const override {
    if (!stage_.as<plan::Suppress>()) return 0;
    return along(stage_.input.extent, axis_) * std::int64_t{sizeof(Candidate)};
  }

  void run(const Frame& frame) const override {
    const std::int64_t lines = frame.samples * plan::volume(places_.spatial) * places_.channels;
    frame.work->share(lines, frame.threads, [&](std::int64_t line) {
      const Pixel pixel(line / places_.channels, places_.spatial);
      std::visit(Line(stage_, frame, {pixel.sample, line % places_.channels, pixel.at}, axis_),
                 stage_.operation);
    });
  }

 private:
  const plan::Stage& stage_;
  plan::Axes places_;  ///< The input's extents, with 1 along the lines.
  plan::Axis axis_ = plan::kWidthAxis;
};

}  // namespace

std::unique_ptr<const Routine> make_lines(const plan::Stage& stage) {
  return std::make_unique<Lines>(stage);
}

}  // namespace qfuse::cpu
