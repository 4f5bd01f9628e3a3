#include <set>

#include "cuda/device/convolution_stages.h"
#include "cuda/device/cost.h"
#include "cuda/device/sweep/sweep_search.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

bool gathers_sums(const plan::Layer& layer) { return layer.stages.back().as<plan::PartialSums>(); }

/// Among the convolution's outputs; any, if it gathers no sums.
std::int64_t summed_output(const plan::Layer& layer) {
  return gathers_sums(layer) ? plan::index_among(layer.head().outputs, layer.stages.back().input)
                             : 0;
}

/// CodeSums::kBytes in sums.cuh.
std::int64_t sum_bytes(const PlaneSweep& sweep, const plan::Layer& layer) {
  if (!gathers_sums(layer)) return 0;
  return (sweeps_through_samples(geometry_of(layer).window) ? sweep.depth : 1) * sweep.slice * 4;
}

/// On the tensor cores, spare teams would add the last team's codes again.
bool can_gather_sums(const PlaneSweep& sweep, const plan::Layer& layer) {
  const plan::Window& window = geometry_of(layer).window;
  const std::int64_t parts =
      ceil_div(window.output[0], sweeps_through_samples(window) ? 1 : sweep.depth) *
      ceil_div(window.output[1], sweep.height()) * ceil_div(window.output[2], sweep.width());
  return !sweep.diagonal && parts <= layer.last_output().extent.spatial[2];
}

class DepthwiseTactic final : public Tactic {
 public:
  explicit DepthwiseTactic(const PricedSweep& priced)
      : Tactic(kDepthwise.name, priced.sweep.name(), priced.microseconds), sweep_(priced.sweep) {}

  bool is_variant() const override { return sweep_.diagonal; }

  std::string source(const plan::Layer& layer) const override {
    KernelSource source(layer);
    sweep_.define(source, layer);
    return source.integer("kSharedBytes", shared_bytes(layer))
        .flag("kGathersSums", gathers_sums(layer))
        .integer("kSummedOutput", summed_output(layer))
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    return {.weights = sweep_.pack(geometry_of(layer),
                                   translate_epilogue(branches_of(layer).front()).tables)};
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = sweep_.blocks(geometry_of(layer), samples),
            .threads = sweep_.threads,
            .shared_bytes = shared_bytes(layer)};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer, const Target&) const override {
    if (gathers_sums(layer) && !can_gather_sums(sweep_, layer)) return nullptr;
    return std::make_shared<DepthwiseTactic>(*this);
  }

 private:
  std::int64_t shared_bytes(const plan::Layer& layer) const {
    return sweep_.shared_bytes(geometry_of(layer)) + sum_bytes(sweep_, layer);
  }

  PlaneSweep sweep_;
};

bool takes(const plan::Layer& layer, const Target&) {
  const std::optional<ConvolutionStages> stages = as_convolution(layer);
  return stages && stages->branches.size() == 1 && !stages->gathers_moments;
}

Verdict applies(const plan::Layer& layer, const Target&) { return sweep_applies(layer); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::Convolution& conv = geometry_of(layer);
  std::set<std::int64_t> slices;
  for (const std::int64_t bytes : {32, 64, 128, 256, 512}) slices.insert(slice_of(conv, bytes));
  SweepProblem problem{
      layer, conv, branches_of(layer).front().epilogue, target, {slices.begin(), slices.end()}};
  if (gathers_sums(layer)) {
    problem.admits = [&](const PlaneSweep& sweep) { return can_gather_sums(sweep, layer); };
    problem.tail = [&](const PlaneSweep& sweep) {
      return SweepTailCost{
          .instructions = real(sweep.threads / 32 * (4 * sweep.rows * sweep.columns + 16)),
          .shared_bytes = sum_bytes(sweep, layer),
          .registers = 4};
    };
  }
  Tactics found;
  for (const PricedSweep& priced : search_sweeps(problem))
    found.push_back(std::make_shared<DepthwiseTactic>(priced));
  return found;
}

}  // namespace

const Family kDepthwise{"depthwise", takes, applies, tactics};

}  // namespace qfuse::cuda
