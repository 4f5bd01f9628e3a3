#include <set>

#include "core/format.h"
#include "passes/pass_fixture.h"
#include "support/errors.h"

namespace qfuse::passes {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Pipeline : public PassTest {
 protected:
  /// A stem, a residual block and a classifier, with one Q/DQ pair for each reader.
  ValueId small_resnet() {
    const ConvOptions conv{
        .filters = 6, .kernel = {3, 3}, .pads = {1, 1, 1, 1}, .quantize_weights = true};
    const ValueId stem = b.batch_norm("norm", b.conv("stem", b.qdq("x", x), conv));
    const ValueId pool = b.max_pool("pool", b.relu("relu", stem), kPool);
    const ValueId branch = b.conv("branch", b.qdq("main", pool), conv);
    const ValueId sum = b.add("sum", branch, b.qdq("skip", pool));
    const ValueId mean = b.node("mean", GlobalAveragePool{}, {b.qdq("sum", sum)});
    const ValueId features = b.qdq("flat", b.node("flat", Flatten{}, {mean}), {.scale = 0.02F});
    return b.gemm("y", features, {.filters = 3, .quantize_weights = true});
  }
};

TEST_F(Pipeline, PutsEachQuantizeAfterALayerThatCanFuseIt) {
  EXPECT_EQ(run({small_resnet()}),
            "Q DQ DQ Conv BatchNormalization Relu Q MaxPool DQ DQ Conv Add Q DQ "
            "GlobalAveragePool Q Flatten DQ DQ Gemm");
  EXPECT_THAT(remarks.all(), IsEmpty());
}

TEST_F(Pipeline, AccountsForEveryNodeWhicheverPassIsDisabled) {
  const ValueId y = small_resnet();
  const auto covered = [](const Graph& graph) {
    std::set<std::string> names;
    for (const NodeId node : graph.nodes()) {
      names.insert(graph.node(node).name);
      names.insert(graph.node(node).absorbed.begin(), graph.node(node).absorbed.end());
    }
    return names;
  };
  for (const std::string_view pass : pass_names()) {
    SCOPED_TRACE(pass);
    run({y}, {std::string(pass)});
    EXPECT_EQ(covered(after), covered(b.finish({y})));
  }
}

TEST_F(Pipeline, ListsThePassesForAnUnknownName) {
  EXPECT_THAT(message_of([&] { run({x}, {"fold_parameters"}); }),
              HasSubstr("no pass 'fold_parameters' to disable; the passes are: remove_identities, "
                        "merge_casts, flatten_patches, rearrange_weight_codes, "));
}

TEST_F(Pipeline, TakesAVeryDeepGraph) {
  ValueId value = b.node("flat", Flatten{}, {x});
  for (int i = 0; i < 20000; ++i) value = b.node(formatted("n{}", i), Flatten{}, {value});
  after = b.finish({b.quantize("y", value)});
  optimize(after, {}, remarks);
  EXPECT_EQ(after.node(after.nodes().front()).name, "y");
}

}  // namespace
}  // namespace qfuse::passes
