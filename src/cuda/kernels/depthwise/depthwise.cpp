#include <set>

#include "cuda/kernels/cost.h"
#include "cuda/kernels/depthwise/march_search.h"
#include "cuda/kernels/epilogue_code.h"
#include "cuda/kernels/families.h"

namespace qfuse::cuda {
namespace {

const plan::Convolution& convolution_of(const plan::Layer& layer) {
  return std::get<plan::Convolution>(layer.operation);
}

/// CodeSums::kBytes in sums.cuh.
std::int64_t sum_bytes(const March& march, const plan::Convolution& conv) {
  if (!conv.gathers_sums) return 0;
  return (marches_through_samples(conv.window) ? march.depth : 1) * march.slice * 4;
}

/// On the tensor cores, spare teams would add the last team's codes again.
bool can_gather_sums(const March& march, const plan::Layer& layer) {
  const plan::Window& window = convolution_of(layer).window;
  const std::int64_t parts =
      ceil_div(window.output[0], marches_through_samples(window) ? 1 : march.depth) *
      ceil_div(window.output[1], march.height()) * ceil_div(window.output[2], march.width());
  return !march.diagonal && parts <= layer.outputs.back().extent.spatial[2];
}

class DepthwiseTactic final : public Tactic {
 public:
  explicit DepthwiseTactic(const PricedMarch& priced)
      : Tactic(kDepthwise.name, priced.march.name(), priced.microseconds), march_(priced.march) {}

  bool changes_cores() const override { return march_.diagonal; }

  std::string source(const plan::Layer& layer) const override {
    KernelSource source(layer);
    march_.add_constants(source, layer.input, convolution_of(layer));
    return source.integer("kSharedBytes", shared_bytes(layer))
        .flag("kGathersSums", convolution_of(layer).gathers_sums)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    return {.weights = march_.pack(convolution_of(layer), translate_epilogue(layer).tables)};
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = march_.blocks(convolution_of(layer), samples),
            .threads = march_.threads,
            .shared_bytes = shared_bytes(layer)};
  }

 private:
  std::int64_t shared_bytes(const plan::Layer& layer) const {
    return march_.shared_bytes(convolution_of(layer)) + sum_bytes(march_, convolution_of(layer));
  }

  March march_;
};

Verdict applies(const plan::Layer& layer, const Target&) {
  return march_applies(layer.input, convolution_of(layer));
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::Convolution& conv = convolution_of(layer);
  std::set<std::int64_t> slices;
  for (const std::int64_t bytes : {32, 64, 128, 256, 512}) slices.insert(slice_of(conv, bytes));
  MarchProblem problem{layer, conv, layer.epilogue, target, {slices.begin(), slices.end()}};
  if (conv.gathers_sums) {
    problem.admits = [&](const March& march) { return can_gather_sums(march, layer); };
    problem.sequel = [&](const March& march) {
      return Sequel{
          .instructions = real(march.threads / 32 * (4 * march.rows * march.columns + 16)),
          .shared_bytes = sum_bytes(march, conv),
          .registers = 4};
    };
  }
  Tactics found;
  for (const PricedMarch& priced : search_marches(problem))
    found.push_back(std::make_shared<DepthwiseTactic>(priced));
  return found;
}

}  // namespace

const Family kDepthwise{"depthwise", applies, tactics};

}  // namespace qfuse::cuda
