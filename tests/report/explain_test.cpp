#include "report/explain.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "cpu/backend.h"
#include "support/random_layers.h"

namespace qfuse::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// A conversion, a convolution that is named `name`, and a max-pool.
std::shared_ptr<const plan::Program> stem(const std::string& name) {
  plan::Plan plan = without_optional_fusions(
      random_convolution({.batch = 2,
                          .channels = 3,
                          .filters = 16,
                          .size = {1, 17, 15},
                          .window = {.kernel = {1, 3, 3}, .stride = {1, 2, 2}},
                          .converts_from = DType::f32,
                          .max_pool = WindowCase{.kernel = {1, 2, 2}}}));
  plan.layers.at(1).name = name;
  plan.layers.at(1).stages.front().nodes = {name, "relu"};
  return cpu::make_backend()->compile(plan);
}

graph::Remarks one_remark(const std::string& node) {
  graph::Remarks remarks;
  remarks.missed({{node}, node + " stays apart", "move it"});
  return remarks;
}

TEST(Explain, TextShowsDeviceLayersNodesAndMissedFusions) {
  const auto program = stem("conv");
  const std::string text = report::explain_text(*program, one_remark("pool"), "Some GPU");
  EXPECT_THAT(text, HasSubstr("Device: Some GPU\n"));
  EXPECT_THAT(text, HasSubstr("3 layers:\n"));
  EXPECT_THAT(text,
              ContainsRegex("\n2 +convolution +int8 +3x3/2 +2x3x17x15 +2x16x8x7 int8 .*conv\n"));
  EXPECT_THAT(text, HasSubstr(program->kernel(1).name));
  EXPECT_THAT(text, HasSubstr(" conv, relu\n"));
  EXPECT_THAT(text, HasSubstr("- pool stays apart\n  remedy: move it\n"));
  EXPECT_THAT(text, ContainsRegex("Arena: +[0-9.]+ KiB"));
  EXPECT_THAT(report::explain_text(*program, {}, ""), HasSubstr("Missed fusions:\nnone\n"));
}

TEST(Explain, JsonHasTheDocumentedKeys) {
  const auto program = stem("conv");
  const auto json =
      nlohmann::json::parse(report::explain_json(*program, one_remark("pool"), "GPU"));
  ASSERT_EQ(json.at("layers").size(), 3U);
  EXPECT_EQ(json["layers"][0]["precision"], "fp32");
  EXPECT_EQ(json["layers"][2]["kind"], "max_pool");
  const nlohmann::json& layer = json["layers"][1];
  EXPECT_EQ(layer.at("name"), "conv");
  EXPECT_EQ(layer.at("kind"), "convolution");
  EXPECT_EQ(layer.at("precision"), "int8");
  EXPECT_EQ(layer.at("kernel"), program->kernel(1).name);
  EXPECT_EQ(layer.at("nodes"), nlohmann::json::array({"conv", "relu"}));
  EXPECT_EQ(json.at("missed").at(0).at("nodes"), nlohmann::json::array({"pool"}));
  EXPECT_EQ(json["missed"][0].at("reason"), "pool stays apart");
  EXPECT_GE(json.at("arena_bytes"), json.at("peak_live_bytes"));
  EXPECT_GT(json["peak_live_bytes"], 0);
}

TEST(Explain, NamesStayTextWhateverTheyHold) {
  const std::string name = "\"{}\\\n\x1b[2J é\xff";
  const auto program = stem(name);
  const auto json = nlohmann::json::parse(report::explain_json(*program, one_remark(name), "GPU"));
  EXPECT_EQ(json["layers"][1]["name"], "\"{}\\\n\x1b[2J é\uFFFD");

  const std::string text = report::explain_text(*program, one_remark(name), "GPU");
  EXPECT_THAT(text, HasSubstr("\"{}\\\\x0a\\x1b[2J é"));
  EXPECT_THAT(text, Not(HasSubstr("\x1b")));
}

}  // namespace
}  // namespace qfuse::test
