#include "cuda/tune/tactic_verifier.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <numeric>
#include <random>
#include <set>
#include <utility>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/families/families.h"
#include "cuda/tune/agreement.h"
#include "plan/ir/transfer.h"
#include "plan/ir/walk.h"

namespace qfuse::cuda {
namespace {

// A larger layer runs on fewer samples, and only some of its pixels are compared.
constexpr std::int64_t kMostRunElements = 1 << 22;
constexpr std::int64_t kMostComparedElements = 1 << 18;
constexpr std::int64_t kComparedRuns = 64;

/// Numbers of the size that a layer usually meets. A prime count never repeats in step with a row.
Tensor random_pattern(DType type) {
  std::mt19937 random;
  const float reach = is_float8(type) ? 32 : 2;
  std::uniform_real_distribution<float> number(-reach, reach);
  std::uniform_int_distribution<int> code(code_range(type).lowest, code_range(type).highest);
  std::vector<float> values(16381);
  for (float& value : values)
    value = is_integer_code(type) ? static_cast<float>(code(random)) : number(random);
  return from_floats(type, {std::ssize(values)}, values);
}

const Tensor& pattern_of(DType type) {
  static std::mutex mutex;
  static std::map<DType, Tensor> patterns;
  const std::scoped_lock lock(mutex);
  if (!patterns.contains(type)) patterns.emplace(type, random_pattern(type));
  return patterns.at(type);
}

std::int64_t elements_of_a_sample(const plan::View& view) {
  return view.extent.channels * plan::volume(view.extent.spatial);
}

/// The part of a layer's batch that is run. Its stages may see a sample as different numbers of
/// rows.
struct BatchShare {
  explicit BatchShare(const plan::Layer& layer) {
    std::int64_t largest = 1;
    for (const plan::Stage& stage : layer.stages) {
      const plan::View& output = stage.outputs.front();
      samples = std::gcd(samples, output.extent.batch);
      largest = std::max(largest, output.extent.batch * elements_of_a_sample(output));
    }
    kept = std::clamp<std::int64_t>(kMostRunElements / (largest / samples), 1, samples);
  }

  std::int64_t rows(const plan::View& view) const { return view.extent.batch / samples * kept; }

  std::vector<plan::View> views_of(const std::vector<plan::Layer>& layers) const {
    std::vector<plan::View> views;
    for (const plan::Layer& layer : layers)
      plan::for_each_view(layer, [&](plan::View view) {
        view.extent.batch = rows(view);
        views.push_back(std::move(view));
      });
    return views;
  }

  std::int64_t samples = 0;
  std::int64_t kept = 0;
};

/// The buffers under some layers' views, for a few samples. Outputs start out random too, so an
/// element that is never written differs.
class RandomBuffers {
 public:
  RandomBuffers(const Device& device, const std::vector<plan::Layer>& layers, BatchShare share,
                Scratch& scratch)
      : device_(device),
        share_(share),
        placement_(share.views_of(layers)),
        memory_(scratch.reserve(device, placement_.bytes)) {
    for (const plan::View& view : share.views_of(layers)) types_[view.buffer] = view.type;
  }

  void reset() const {
    for (const auto& [id, type] : types_)
      device_.fill(address(id), placement_.sizes.at(id), pattern_of(type).bytes());
  }

  void run(const plan::Layer& layer, const LoadedLayer& kernel,
           Direction direction = Direction::forwards) const {
    const Device::Scope scope = device_.use();
    const KernelCall call = kernel.call(
        share_.rows(layer.input()), [&](plan::BufferId id) { return address(id); }, direction);
    launch_all({&call, 1}, Overlap::none, device_.stream());
    check(driver().cuStreamSynchronize(device_.stream()), "running a kernel");
  }

  /// All channels of pixels that are spread evenly over the view.
  std::vector<double> read(const plan::View& view) const {
    const std::int64_t pixels = share_.rows(view) * plan::volume(view.extent.spatial);
    const std::int64_t compared = ceil_div(kMostComparedElements, view.extent.channels);
    std::vector<double> values;
    if (pixels <= compared || view.stride.channels != 1 || compared < kComparedRuns) {
      const std::int64_t step = pixels / compared | 1;
      values.reserve(ceil_div(pixels, step) * view.extent.channels);
      read(view, 0, pixels, step, values);
      return values;
    }
    // Runs of neighbours can be fetched without all that lies between them.
    const std::int64_t length = ceil_div(compared, kComparedRuns);
    values.reserve(kComparedRuns * length * view.extent.channels);
    for (std::int64_t run = 0; run < kComparedRuns; ++run) {
      const std::int64_t first = (pixels - length) * run / (kComparedRuns - 1);
      read(view, first, first + length, 1, values);
    }
    return values;
  }

  /// Each sample's and channel's sum over all pixels.
  std::vector<double> totals(plan::View view) const {
    view.extent.batch = share_.rows(view);
    const std::vector<float> elements =
        to_floats(plan::gather(view, download(view.buffer, 0, placement_.sizes.at(view.buffer))));
    const std::int64_t pixels = plan::volume(view.extent.spatial);
    std::vector<double> sums(elements.size() / pixels);
    for (std::size_t i = 0; i < elements.size(); ++i) sums[i / pixels] += elements[i];
    return sums;
  }

 private:
  void read(const plan::View& view, std::int64_t first, std::int64_t end, std::int64_t step,
            std::vector<double>& values) const {
    const plan::Spatial& size = view.extent.spatial;
    const std::int64_t plane = size[1] * size[2];
    std::vector<std::int64_t> starts;
    for (std::int64_t pixel = first; pixel < end; pixel += step) {
      const plan::Spatial at{pixel / plane % size[0], pixel % plane / size[2], pixel % size[2]};
      starts.push_back(view.index(pixel / (size[0] * plane), 0, at));
    }
    const auto [lowest, highest] = std::ranges::minmax(starts);
    const std::int64_t count =
        highest - lowest + (view.extent.channels - 1) * view.stride.channels + 1;
    const std::vector<std::byte> bytes =
        download(view.buffer, lowest * size_of(view.type), count * size_of(view.type));
    for (const std::int64_t start : starts)
      for (std::int64_t channel = 0; channel < view.extent.channels; ++channel)
        values.push_back(
            read_element(bytes.data(), view.type, start - lowest + channel * view.stride.channels));
  }

  std::vector<std::byte> download(plan::BufferId id, std::int64_t first, std::int64_t count) const {
    std::vector<std::byte> bytes(count);
    device_.download(bytes, address(id) + first);
    return bytes;
  }

  std::byte* address(plan::BufferId id) const { return memory_ + placement_.offsets.at(id); }

  const Device& device_;
  BatchShare share_;
  Placement placement_;
  std::byte* memory_;
  std::map<plan::BufferId, DType> types_;
};

}  // namespace

TacticVerifier::TacticVerifier(const plan::Layer& layer, const Target& target) : layer_(layer) {
  for (const plan::Stage& stage : layer.stages)
    if (!plan::gives_parts(stage)) plain_layers_.emplace_back(stage);
  if (plain_tactic(layer, target)) plain_layers_ = {layer};
  for (const plan::Layer& plain : plain_layers_) {
    plain_tactics_.push_back(plain_tactic(plain, target));
    // For such a stage, the kernel that runs it alone serves.
    if (!plain_tactics_.back() && layer.stages.size() > 1)
      plain_tactics_.back() = find_candidates(plain, target).tactics.at(0);
  }
  if (std::ranges::count(plain_tactics_, nullptr) > 0) plain_tactics_.clear();
}

std::vector<std::string> TacticVerifier::sources() const {
  std::vector<std::string> texts;
  for (const auto& tactic : plain_tactics_)
    texts.push_back(tactic->source(plain_layers_[texts.size()]));
  return texts;
}

std::optional<std::string> TacticVerifier::find_fault(const Toolchain& toolchain,
                                                      const Device& device,
                                                      const LoadedLayer& kernel,
                                                      Scratch& scratch) const {
  if (plain_tactics_.empty()) return std::nullopt;
  std::vector<plan::Layer> all = plain_layers_;
  all.push_back(layer_);
  const RandomBuffers buffers(device, all, BatchShare(layer_), scratch);

  const std::vector<std::string> cubins =
      compile_all(sources(), toolchain.target, *toolchain.cache, nullptr);
  buffers.reset();
  for (std::size_t i = 0; i < cubins.size(); ++i)
    buffers.run(plain_layers_[i],
                LoadedLayer(device, plain_layers_[i], plain_tactics_[i], cubins[i]));
  std::vector<plan::View> outputs;
  std::vector<std::vector<double>> expected;
  for (const plan::Stage& stage : layer_.stages)
    for (const plan::View& output : stage.outputs) {
      if (!output.is_stored || plan::gives_parts(stage)) continue;
      outputs.push_back(output);
      expected.push_back(buffers.read(output));
    }
  // Partial sums are compared by their totals. Moments have no plain form.
  const plan::Stage& last = layer_.stages.back();
  const bool sums = last.as<plan::PartialSums>() != nullptr;
  if (sums) expected.push_back(buffers.totals(last.input));

  const Leeway leeway = leeway_of(layer_);
  for (const Direction direction :
       std::set{Direction::forwards, kernel.direction_after(Direction::forwards)}) {
    buffers.reset();
    buffers.run(layer_, kernel, direction);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      if (auto fault =
              find_difference(buffers.read(outputs[i]), expected[i], outputs[i].type, leeway))
        return fault;
    if (sums)
      if (auto fault = find_difference(buffers.totals(layer_.last_output()), expected.back(),
                                       DType::f32, leeway))
        return fault;
  }
  return std::nullopt;
}

}  // namespace qfuse::cuda
