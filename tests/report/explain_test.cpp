#include "report/explain.h"

#include <gmock/gmock.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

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

/// Layer i takes 10^i microseconds.
class TimedProgram final : public plan::Program {
 public:
  explicit TimedProgram(plan::Plan plan) : plan_(std::move(plan)) {}

  const plan::Plan& plan() const override { return plan_; }
  plan::KernelInfo kernel(std::size_t layer) const override {
    return {.name = "kernel", .microseconds = std::pow(10.0, layer), .timed = true};
  }
  plan::KernelArchive archive() const override { return {}; }
  std::unique_ptr<plan::Executor> make_executor(std::int64_t, plan::Memory) const override {
    return nullptr;
  }

 private:
  plan::Plan plan_;
};

TimedProgram timed_stem(const std::string& name) {
  plan::Plan plan = stem(name)->plan();
  plan.layers.front().stages.front().nodes = {"convert"};
  plan.layers.back().stages.front().nodes = {"pool"};
  return TimedProgram(std::move(plan));
}

TEST(Explain, TextShowsDeviceLayersAndMissedFusions) {
  const auto program = stem("conv");
  const std::string text = report::explain_text(*program, one_remark("pool"), "Some GPU");
  EXPECT_THAT(text, HasSubstr("Device: Some GPU\n"));
  EXPECT_THAT(text, HasSubstr("Run:    3 launches\n"));
  EXPECT_THAT(text, ContainsRegex("\n2 +convolution 3x3/2 +int8 +2x16x8x7 +conv\n"));
  EXPECT_THAT(text, HasSubstr("- pool stays apart\n  remedy: move it\n"));
  EXPECT_THAT(text, ContainsRegex("Arena: +[0-9.]+ KiB"));
  EXPECT_THAT(report::explain_text(*program, {}, ""), HasSubstr("slow kernels:\nnone\n"));
}

TEST(Explain, TextBeginsWithWhereTheTimeGoes) {
  const std::string text = report::explain_text(timed_stem("conv"), {}, "");
  EXPECT_THAT(text, HasSubstr("3 launches, which add up to 111.0 us when each is timed alone"));
  EXPECT_THAT(text,
              ContainsRegex("\nmax_pool +int8 +1 +100.0 +90%\nconvolution +int8 +1 +10.0 +9%\n"));
  EXPECT_THAT(text, ContainsRegex("\n2 +10.0 +convolution "));
}

TEST(Explain, TextGroupsLikeRemarksAndRanksThemByTheTimeAtStake) {
  graph::Remarks remarks;
  remarks.missed({{"convert"}, "'convert' has 3 channels", "add one"});
  remarks.missed({{"relu", "pool"}, "'pool' isn't fused", "move it"});
  remarks.missed({{"conv"}, "'conv' has 16 channels", "add one"});
  remarks.missed({{"pool"}, "'pool' is slower fused", "none", true});
  remarks.missed({{"pool"}, "'pool' is wide", "narrow it"});
  EXPECT_THAT(
      report::explain_text(timed_stem("conv"), remarks, ""),
      HasSubstr("- 100.0 us at stake in layer 3:\n  'pool' is wide\n  remedy: narrow it\n"
                "- 11.0 us at stake in layers 1, 2; 2 alike, such as:\n"
                "  'conv' has 16 channels\n  remedy: add one\n"
                "- 10.0 us at stake in layer 2:\n  'pool' isn't fused\n  remedy: move it\n"
                "\nFusions that were priced: 0 faster and in use, 1 slower and left out.\n"));
}

TEST(Explain, TextFitsATerminalWhateverTheNames) {
  const std::string name = std::string(300, 'n') + "/end";
  std::istringstream lines(report::explain_text(timed_stem(name), one_remark(name), ""));
  for (std::string line; std::getline(lines, line);) EXPECT_LE(line.size(), 100U) << line;
  EXPECT_THAT(lines.str(), ContainsRegex("\\.\\.\\.n+/end\n"));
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
