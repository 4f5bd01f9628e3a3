#include <algorithm>
#include <iterator>
#include <span>

#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostBins = 32;  // A thread holds them in registers.

/// As in box_decode.cuh.
enum class From : std::uint8_t { memory, result, expectation };

std::span<const plan::Stage> elementwise_stages(const plan::Layer& layer) {
  return std::span(layer.stages).subspan(layer.head().as<plan::Reduction>() ? 1 : 0);
}

/// The stages' outputs are numbered in a row. These come before those of `stage`.
std::int64_t results_before(const plan::Stage& stage, const plan::Layer& layer) {
  std::int64_t count = 0;
  for (const plan::Stage* earlier = &layer.head(); earlier != &stage; ++earlier)
    count += std::ssize(earlier->outputs);
  return count;
}

void add_reads(const plan::Stage& stage, const plan::Layer& layer, KernelSource& source) {
  std::vector<plan::View> reads{stage.input};
  std::ranges::copy(stage.operands, std::back_inserter(reads));
  std::vector<std::int64_t> from;
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets;
  const auto add = [&](From place, std::int64_t index, std::int64_t offset = 0) {
    from.push_back(static_cast<std::int64_t>(place));
    indices.push_back(index);
    offsets.push_back(offset);
  };
  for (const plan::View& read : reads) {
    const plan::Stage* producer = layer.producer_of(read, stage);
    if (producer == nullptr)
      add(From::memory, plan::index_among(layer.operands(), read));
    else if (producer->as<plan::Reduction>())
      add(From::expectation, 0, read.offset - producer->outputs.front().offset);
    else
      add(From::result,
          results_before(*producer, layer) + plan::index_among(producer->outputs, read));
  }
  source.view("kInput", stage.input)
      .integers("kFrom", from)
      .integers("kIndices", indices)
      .offsets("kOffsets", offsets)
      .integer("kFirstResult", results_before(stage, layer));
}

double estimate(const plan::Layer& layer, const Target& target) {
  constexpr double kInstructionsOfABin = 8;
  constexpr double kInstructionsOfARead = 8;
  const plan::View& result = layer.last_output();
  double instructions = 0;
  for (const plan::Stage& stage : elementwise_stages(layer))
    instructions += cost::instructions(stage.epilogue) +
                    kInstructionsOfARead * real(1 + std::ssize(stage.operands));
  if (layer.head().as<plan::Reduction>())
    instructions += kInstructionsOfABin * real(elements_per_sample(layer.input())) /
                    real(elements_per_sample(result));
  const std::int64_t turns = ceil_div(result.extent.batch * elements_per_sample(result),
                                      cost::kLanes * target.multiprocessors);
  return cost::microseconds(
      layer, instructions * real(std::max(cost::kLoneWarpCyclesPerInstruction, turns)));
}

class BoxDecodeTactic final : public Tactic {
 public:
  BoxDecodeTactic(const plan::Layer& layer, const Target& target)
      : Tactic(kBoxDecode.name, formatted("threads={}", kElementThreads), estimate(layer, target)) {
  }

  std::string source(const plan::Layer& layer) const override {
    const plan::Stage& last = layer.stages.back();
    KernelSource source(layer);
    source.integer("kThreads", kElementThreads)
        .integer("kFirstStage", elementwise_stages(layer).data() - layer.stages.data())
        .integer("kStageCount", std::ssize(layer.stages))
        .integer("kResultCount", results_before(last, layer) + std::ssize(last.outputs))
        .function("template <int> struct Reads;\n");
    std::int64_t entries = 0;
    for (const plan::Stage& stage : layer.stages) {
      source.begin(formatted("template <> struct Reads<{}>", &stage - layer.stages.data()));
      add_reads(stage, layer, source);
      source.integer("kFirstEntry", entries).end();
      entries += std::ssize(padded_tables(stage, 1));
    }
    return source.include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const auto* expectation = layer.head().as<plan::Reduction>();
    const plan::Decoding decoding = expectation ? expectation->decoding : plan::Decoding{};
    const std::array numbers{decoding.scale, static_cast<float>(decoding.zero_point)};
    Constants constants{.weights = from_floats(DType::f32, {std::ssize(numbers)}, numbers)};
    for (const plan::Stage& stage : layer.stages)
      std::ranges::copy(padded_tables(stage, 1), std::back_inserter(constants.tables));
    return constants;
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = ceil_div(samples * elements_per_sample(layer.last_output()), kElementThreads),
            .threads = kElementThreads};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<BoxDecodeTactic>(*this);
  }
};

bool takes(const plan::Layer& layer, const Target&) {
  const auto* rows = layer.head().as<plan::Reduction>();
  return layer.stages.size() > 1 &&
         (!rows || rows->kind == plan::Reduction::Kind::expected_index) &&
         !layer.is_side_by_side() &&
         std::ranges::all_of(elementwise_stages(layer), &plan::Stage::as<plan::Pointwise>);
}

Verdict applies(const plan::Layer& layer, const Target&) {
  const std::int64_t bins = layer.input().extent.channels;
  if (layer.head().as<plan::Reduction>() && bins > kMostBins)
    return Verdict::no("needs at most {} bins; got {}", kMostBins, bins);
  return Verdict::yes();
}

}  // namespace

const Family kBoxDecode{"box_decode", takes, applies, only_tactic<BoxDecodeTactic>};

}  // namespace qfuse::cuda
