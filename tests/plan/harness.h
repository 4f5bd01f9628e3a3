#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "check/check.h"
#include "plan/lower/lower.h"
#include "support/graph_builder.h"

namespace qfuse::test {

using graph::ValueId;

/// A graph after the passes and lowering, before any alternative is chosen.
struct Lowered {
  graph::Graph imported;
  graph::Graph optimized;
  plan::Plan plan;
  graph::Remarks remarks;
};

/// `options.disabled` may name passes too. TF32 is off, so that floats get FP32's tight bound.
Lowered lower(const GraphBuilder& builder, const std::vector<ValueId>& outputs,
              plan::Options options = {});

/// Seeded inputs, for `batch` if it is not 0.
graph::Tensors inputs_for(const plan::Plan& plan, std::int64_t batch = 0);

/// On the CPU back end.
check::CheckReport check_on_cpu(const Lowered& lowered, std::int64_t batch = 0);

/// Runs the whole plan on the CPU back end.
graph::Tensors run_on_cpu(const plan::Plan& plan, const graph::Tensors& inputs);

/// Whether the plan keeps its promises to back ends, passes `check`, and judges every output.
testing::AssertionResult is_right(const Lowered& lowered, std::int64_t batch = 0);

/// "Source Affine Round".
std::string steps_of(const plan::Layer& layer);

/// "pointwise convolution max_pool".
std::string kinds_of(const plan::Plan& plan);

const plan::Convolution& convolution_of(const plan::Layer& layer);

/// A 3x3 convolution that keeps the size, with quantized weights.
ConvOptions int8_3x3(std::int64_t filters);

}  // namespace qfuse::test
