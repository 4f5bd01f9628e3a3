#include "support/run_plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "core/elements.h"
#include "core/error.h"
#include "plan/memory/arena.h"

namespace qfuse::test {
namespace {

/// NaN as a half, 2e37 as a float, and neither zero nor saturated as a code.
constexpr std::byte kPoison{0x7d};
constexpr std::int64_t kGuardBytes = 16 * plan::kArenaAlignment;

/// The view through which a layer reads or writes a port.
plan::View view_of(const plan::Plan& plan, const plan::Port& port) {
  for (const plan::Layer& layer : plan.layers) {
    if (layer.input().buffer == port.buffer) return layer.input();
    for (const std::vector<plan::View>& views : {layer.operands(), layer.outputs()})
      for (const plan::View& view : views)
        if (view.buffer == port.buffer) return view;
  }
  bug("no layer uses a port of the test's plan");
}

/// Calls `use` with each element's index in the buffer, in N, C, D, H, W order.
template <class Use>
void for_each_index(const plan::View& view, std::int64_t batch, Use use) {
  const plan::Spatial& size = view.extent.spatial;
  for (std::int64_t sample = 0; sample < batch; ++sample)
    for (std::int64_t channel = 0; channel < view.extent.channels; ++channel)
      for (std::int64_t z = 0; z < size[0]; ++z)
        for (std::int64_t y = 0; y < size[1]; ++y)
          for (std::int64_t x = 0; x < size[2]; ++x) use(view.index(sample, channel, {z, y, x}));
}

/// A back end's memory with poison on both sides.
class GuardedMemory {
 public:
  GuardedMemory(const plan::Backend& backend, std::int64_t bytes,
                std::span<const std::byte> content = {})
      : backend_(&backend),
        image_(bytes + 2 * kGuardBytes, kPoison),
        memory_(backend.allocate(std::ssize(image_))) {
    std::copy(content.begin(), content.end(), image_.begin() + kGuardBytes);
    backend.upload(memory_.get(), image_);
  }

  void* data() const { return static_cast<std::byte*>(memory_.get()) + kGuardBytes; }

  /// The view's elements. Fails the test unless every other byte is still poison.
  Tensor take(const plan::View& view, std::int64_t batch) {
    backend_->download(image_, memory_.get());
    const plan::Spatial& size = view.extent.spatial;
    Tensor dense(view.type, {batch, view.extent.channels, size[0], size[1], size[2]});
    const std::int64_t width = size_of(view.type);
    std::byte* next = dense.bytes().data();
    for_each_index(view, batch, [&](std::int64_t index) {
      std::byte* element = &image_[kGuardBytes + index * width];
      next = std::copy_n(element, width, next);
      std::fill_n(element, width, kPoison);
    });
    if (view.padding > 0)
      for (std::int64_t pixel = 0; pixel < batch * plan::volume(size); ++pixel) {
        const std::int64_t end = view.offset + pixel * view.pixel_pitch() + view.extent.channels;
        std::fill_n(&image_[kGuardBytes + end * width], view.padding * width, kPoison);
      }
    const auto stray =
        std::find_if(image_.begin(), image_.end(), [](std::byte byte) { return byte != kPoison; });
    EXPECT_TRUE(stray == image_.end()) << "byte " << stray - image_.begin() - kGuardBytes
                                       << " was written, but is no element of " << view.value;
    return dense;
  }

 private:
  const plan::Backend* backend_;
  std::vector<std::byte> image_;
  plan::Memory memory_;
};

}  // namespace

std::vector<Tensor> random_inputs(const plan::Plan& plan, std::int64_t batch, std::uint32_t seed,
                                  Codes codes) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  std::vector<Tensor> inputs;
  for (const plan::Port& port : plan.inputs) {
    const Shape shape{batch, element_count(port.shape) / plan.batch};
    std::vector<float> values(element_count(shape), std::numeric_limits<float>::quiet_NaN());
    if (is_integer_code(port.type)) {
      for (float& value : values) {
        const auto code = codes == Codes::extreme ? random() % 2 * 255 : random() % 256;
        value = static_cast<float>(code_range(port.type).lowest + static_cast<std::int32_t>(code));
      }
    } else {
      const float deviation = is_float8(port.type) ? kFloat8Deviation : 1;
      for_each_index(view_of(plan, port), batch,
                     [&](std::int64_t index) { values[index] = deviation * normal(random); });
    }
    inputs.push_back(from_floats(port.type, shape, values));
  }
  return inputs;
}

std::vector<Tensor> run_program(const plan::Backend& backend, const plan::Program& program,
                                const std::vector<Tensor>& inputs) {
  const plan::Plan& plan = program.plan();
  plan::Bindings bindings{.batch = inputs.front().shape().front()};
  std::vector<GuardedMemory> input_memory;
  std::vector<GuardedMemory> output_memory;
  for (const Tensor& input : inputs) {
    input_memory.emplace_back(backend, std::ssize(input.bytes()), input.bytes());
    bindings.inputs.push_back(input_memory.back().data());
  }
  for (const plan::Port& port : plan.outputs) {
    output_memory.emplace_back(backend, plan.bytes(port.buffer, bindings.batch));
    bindings.outputs.push_back(output_memory.back().data());
  }

  const auto executor = program.make_executor(std::max(bindings.batch, plan.batch), nullptr);
  executor->enqueue(bindings, backend.stream());
  executor->wait();
  EXPECT_FALSE(executor->take_fault());

  std::vector<Tensor> outputs(plan.outputs.size());
  for (std::size_t index = 0; index < outputs.size(); ++index)
    outputs[index] = output_memory[index].take(view_of(plan, plan.outputs[index]), bindings.batch);
  return outputs;
}

std::vector<Tensor> run_plan(plan::Backend& backend, const plan::Plan& plan,
                             const std::vector<Tensor>& inputs) {
  return run_program(backend, *backend.compile(plan), inputs);
}

double relative_l2(const Tensor& actual, const Tensor& expected) {
  ensure(actual.shape() == expected.shape(), "relative_l2 needs tensors of one shape");
  const std::vector<float> found = to_floats(actual);
  const std::vector<float> wanted = to_floats(expected);
  double error = 0;
  double norm = 0;
  for (std::size_t index = 0; index < found.size(); ++index) {
    const double value = wanted[index];
    error += (found[index] - value) * (found[index] - value);
    norm += value * value;
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

std::string difference(const Tensor& actual, const Tensor& expected) {
  if (actual == expected) return "";
  if (actual.type() != expected.type() || actual.shape() != expected.shape())
    return formatted("{} {} instead of {} {}", to_string(actual.type()), to_string(actual.shape()),
                     to_string(expected.type()), to_string(expected.shape()));
  const std::int64_t width = size_of(actual.type());
  std::int64_t count = 0;
  std::int64_t first = 0;
  for (std::int64_t index = 0; index < actual.size(); ++index) {
    if (std::memcmp(&actual.bytes()[index * width], &expected.bytes()[index * width], width) == 0)
      continue;
    if (count++ == 0) first = index;
  }
  std::string place;
  std::int64_t inner = actual.size();
  for (const std::int64_t extent : actual.shape()) {
    inner /= extent;
    place += formatted("[{}]", first / inner % extent);
  }
  return formatted("{} of {} elements differ; the first is {}: {} instead of {}", count,
                   to_string(actual.shape()), place,
                   read_element(actual.bytes().data(), actual.type(), first),
                   read_element(expected.bytes().data(), expected.type(), first));
}

}  // namespace qfuse::test
