#pragma once

#include <gmock/gmock.h>

#include "passes/pipeline.h"
#include "support/graph_builder.h"

namespace qfuse::passes {

using namespace graph;
using namespace test;

inline const WindowAttributes kPool{.kernel = {3, 3}, .strides = {2, 2}, .pads = {1, 1, 1, 1}};

class PassTest : public ::testing::Test {
 protected:
  /// Optimizes, checks that every surviving name holds the value that it held before, and returns
  /// the operators, with Q and DQ abbreviated.
  std::string run(const std::vector<ValueId>& outputs,
                  const std::vector<std::string>& disabled = {}) {
    const Graph before = b.finish(outputs);
    after = before;
    optimize(after, disabled, remarks);

    std::vector<std::string> survivors;
    for (std::size_t i = 0; i < before.value_limit(); ++i) {
      const std::string& name = before.name(static_cast<ValueId>(i));
      if (after.find_value(name)) survivors.push_back(name);
    }
    const Tensors inputs = random_inputs(before, Seed{8});
    EXPECT_TRUE(interpret(after, inputs) == interpret(before, inputs));
    EXPECT_TRUE(interpret(after, inputs, survivors) == interpret(before, inputs, survivors));

    std::string ops;
    for (const NodeId node : after.nodes()) {
      const Op& op = after.node(node).op;
      ops += ops.empty() ? "" : " ";
      ops += is<Quantize>(op) ? "Q" : is<Dequantize>(op) ? "DQ" : signature(op).name;
    }
    return ops;
  }

  /// The same, with one optional pass alone.
  std::string run_only(std::string_view pass, const std::vector<ValueId>& outputs) {
    std::vector<std::string> others;
    for (const std::string_view name : pass_names())
      if (name != pass) others.emplace_back(name);
    return run(outputs, others);
  }

  const Node& producer(ValueId value) const { return after.node(*after.producer(value)); }

  GraphBuilder b{Seed{7}};
  ValueId x = b.batched_input("x", DType::f32, {2, 5, 9, 11});
  Graph after;
  Remarks remarks;
};

}  // namespace qfuse::passes
