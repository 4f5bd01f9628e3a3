#include "cuda/tune/tuner.h"

#include <gmock/gmock.h>

#include <array>
#include <filesystem>
#include <fstream>

#include "cuda/jit/nvrtc.h"
#include "cuda/layer_cases.h"
#include "support/random_layers.h"

namespace qfuse::cuda {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

constexpr test::WindowCase k3x3{.kernel = {1, 3, 3}, .padding = {0, 1, 1}};

plan::Layer convolution(const test::ConvCase& description) {
  return test::random_convolution(description).layers.front();
}

Choice choose(const plan::Layer& layer, const Target& target, plan::KernelArchive archive = {}) {
  const auto cache = std::make_shared<Cache>("", std::move(archive), nullptr);
  return Tuner({.target = target, .cache = cache}, std::nullopt).choose(std::array{&layer}).front();
}

class CacheFolder : public testing::Test {
 protected:
  ~CacheFolder() override { std::filesystem::remove_all(folder_); }

  const std::filesystem::path folder_ =
      std::filesystem::path(testing::TempDir()) /
      formatted("qfuse_{}", testing::UnitTest::GetInstance()->current_test_info()->name());
  const std::string key_ = Cache::key("something", "cubin");
};

TEST_F(CacheFolder, KeepsAnEntryForLaterProcessesUnlessItIsDamaged) {
  Cache(folder_, {}, nullptr).store(key_, "value");
  EXPECT_EQ(Cache(folder_, {}, nullptr).find(key_), "value");

  std::ofstream(folder_ / key_, std::ios::app) << '!';
  EXPECT_EQ(Cache(folder_, {}, nullptr).find(key_), std::nullopt);
}

TEST_F(CacheFolder, ThatCannotBeWrittenWarnsOnceAndWorksFromMemory) {
  std::ofstream(folder_) << "a file in the folder's place";
  int warnings = 0;
  Cache cache(folder_, {}, [&](std::string_view) { ++warnings; });
  cache.store(key_, "first");
  cache.store(key_, "second");
  EXPECT_EQ(cache.find(key_), "second");
  EXPECT_EQ(warnings, 1);
}

TEST(Cache, KeepsOnlyTheLatestKernelsInMemoryOnceNothingPinsThem) {
  const std::string half(Cache::kMemoryBytes / 2, 'x');
  Cache cache("", {{"given.cubin", half}}, nullptr);
  {
    const auto pin = cache.pin();
    for (const char* key : {"old.tactic", "a.cubin", "b.cubin", "c.cubin"}) cache.store(key, half);
    cache.pin().reset();
    EXPECT_TRUE(cache.find("a.cubin"));
  }
  EXPECT_FALSE(cache.find("b.cubin"));
  for (const char* key : {"given.cubin", "old.tactic", "a.cubin", "c.cubin"})
    EXPECT_TRUE(cache.find(key)) << key;
}

TEST_F(CacheFolder, IsLockedByOneBuildAtATime) {
  std::filesystem::create_directories(folder_);
  const int other = open(folder_.c_str(), O_RDONLY);
  {
    const FolderLock turn = Cache(folder_, {}, nullptr).lock();
    EXPECT_NE(flock(other, LOCK_EX | LOCK_NB), 0);
  }
  EXPECT_EQ(flock(other, LOCK_EX | LOCK_NB), 0);
  close(other);
}

TEST(Tuner, RepeatsARecordedChoiceAndIgnoresOneThatNoLongerExists) {
  const plan::Layer layer =
      convolution({.channels = 64, .filters = 64, .size = {1, 20, 20}, .window = k3x3});
  const Target target = Target::typical(90);
  const Choice favourite = choose(layer, target);
  const std::string last = find_candidates(layer, target).tactics.back()->name();
  ASSERT_NE(favourite.tactic->name(), last);

  const Choice recalled = choose(layer, target, {{favourite.key, last + "\t1.25\n"}});
  EXPECT_EQ(recalled.tactic->name(), last);
  EXPECT_EQ(recalled.microseconds, 1.25);
  EXPECT_EQ(choose(layer, target, {{favourite.key, "gone 1x1\t1.25\n"}}).tactic->name(),
            favourite.tactic->name());
}

TEST(Target, ThatIsRestrictedSharesNoCacheEntryWithEitherGpu) {
  const plan::Layer layer = convolution({.channels = 16, .filters = 16});
  const Target restricted = Target::typical(90).restricted(75, true);
  EXPECT_EQ(restricted.shared_bytes, Target::typical(75).shared_bytes);
  EXPECT_EQ(restricted.architecture(), "sm_90a");
  for (const Target& whole : {Target::typical(90), Target::typical(75)}) {
    EXPECT_NE(choose(layer, restricted).key, choose(layer, whole).key);
    EXPECT_NE(cubin_key("source", restricted), cubin_key("source", whole));
  }
}

TEST(Target, TellsTuringCardsApartByName) {
  for (const char* name : {"NVIDIA GeForce GTX 1660 Ti", "NVIDIA T400 4GB", "Quadro T2000"})
    EXPECT_FALSE(has_tensor_cores(75, name)) << name;
  for (const char* name : {"Tesla T4", "NVIDIA GeForce RTX 2060", "Quadro RTX 4000"})
    EXPECT_TRUE(has_tensor_cores(75, name)) << name;
  EXPECT_FALSE(has_tensor_cores(61, "NVIDIA GeForce GTX 1080 Ti"));
}

TEST(Tuner, TimesDepthwiseLayersOnBothKindsOfCores) {
  const plan::Layer layer = convolution({.batch = 8,
                                         .channels = 64,
                                         .filters = 64,
                                         .groups = 64,
                                         .size = {1, 56, 56},
                                         .window = k3x3});
  const Target target = Target::typical(90);
  const Tactics timed = shortlist(find_candidates(layer, target), target, Effort::exhaustive);
  for (const std::string_view family : {"depthwise", "window"})
    EXPECT_GT(std::ranges::count(timed, family, &Tactic::family), 0) << family;
}

TEST(Tuner, MultipliesNoDepthwiseFloatsByZeroWeightsOnHopper) {
  const plan::Layer layer = convolution({.channels = 64,
                                         .filters = 64,
                                         .groups = 64,
                                         .size = {1, 5, 7},
                                         .window = k3x3,
                                         .input = {.type = DType::f16}});
  const Tactics tactics = find_candidates(layer, Target::typical(90)).tactics;
  ASSERT_FALSE(tactics.empty());
  for (const auto& tactic : tactics) EXPECT_EQ(tactic->family(), "depthwise");
}

TEST(Shortlist, GrowsWithTheEffortAndWithTheLayersShareOfTheNetwork) {
  const Target target = Target::typical(90);
  const Candidates candidates = find_candidates(
      convolution({.channels = 64, .filters = 64, .size = {1, 20, 20}, .window = k3x3}), target);
  const std::array lists{shortlist(candidates, target, Effort::none),
                         shortlist(candidates, target, Effort::quick),
                         shortlist(candidates, target, Effort::normal, 0.02),
                         shortlist(candidates, target, Effort::normal, 0.2),
                         shortlist(candidates, target, Effort::exhaustive)};
  EXPECT_EQ(lists.front().size(), 1);
  for (std::size_t i = 1; i < lists.size(); ++i) {
    EXPECT_GT(lists[i].size(), lists[i - 1].size());
    EXPECT_THAT(lists[i - 1], testing::IsSubsetOf(lists[i]));
  }
}

TEST(Tuner, SaysWhyALayerFallsToTheGeneralKernel) {
  const plan::Layer layer =
      convolution({.channels = 64, .filters = 64, .input = {.layout = {.channel_offset = 1}}});
  const Choice choice = choose(layer, Target::typical(86));
  EXPECT_EQ(choice.tactic->family(), "general");
  EXPECT_THAT(choice.note, HasSubstr("mma needs a channels-last input whose pixels are aligned"));
}

TEST(OtherGpus, GetAFastFamilyForEachLayerThatHopperMultiplies) {
  for (const test::LayerCase& each : test::layer_cases()) {
    if (each.family != "window" && each.family != "implicit_gemm") continue;
    const plan::Layer layer = each.make().layers.front();
    for (const auto& [sm, family] : {std::pair{61, "cuda_cores"}, {86, "mma"}}) {
      SCOPED_TRACE(formatted("{} on sm_{}", each.name, sm));
      const Target target = Target::typical(sm);
      const Tactics tactics = find_candidates(layer, target).tactics;
      const auto best = std::ranges::find(tactics, family, &Tactic::family);
      ASSERT_NE(best, tactics.end());
      EXPECT_LE((*best)->grid(layer, 1).shared_bytes, target.shared_bytes_per_block(1));
    }
  }
}

TEST(OtherGpus, GetAKernelThatCompilesFromEachPortableFamily) {
  const std::vector<test::LayerCase> cases = test::layer_cases();
  const std::vector<std::pair<std::string, int>> trials{{"general_weight_zero_points", 75},
                                                        {"depthwise_plain", 75},
                                                        {"depthwise_channel_zero_points", 75},
                                                        {"depthwise_halves_3d", 75},
                                                        {"planar_quantizes", 75},
                                                        {"pooling_maximum", 75},
                                                        {"separable_plain", 86},
                                                        {"separable_halves_3d", 120},
                                                        {"pointwise_quantize", 100},
                                                        {"separable_zero_points_3d", 75}};
  for (const auto& [name, sm] : trials) {
    SCOPED_TRACE(name);
    const auto found = std::ranges::find(cases, name, &test::LayerCase::name);
    ASSERT_NE(found, cases.end());
    const plan::Layer layer = found->make().layers.front();
    const Target target = Target::typical(sm);
    const Choice choice = choose(layer, target);
    ASSERT_NE(choice.tactic, nullptr) << choice.note;
    EXPECT_EQ(choice.tactic->family(), found->family);
    EXPECT_LE(choice.tactic->grid(layer, 1).shared_bytes, target.shared_bytes_per_block(1));
    // NVRTC gives PTX for a GPU that is newer than it.
    EXPECT_THAT(compile_cubin(choice.tactic->source(layer), target),
                testing::AnyOf(StartsWith("\177ELF"), testing::HasSubstr(".entry")));
  }
}

}  // namespace
}  // namespace qfuse::cuda
