// When a depthwise convolution is offered the sums of a global average, and what the pool becomes.

#include "plan/fuse/pool_sums.h"

#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "check/sums.h"
#include "core/elements.h"
#include "cpu/backend.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::test {
namespace {

struct SumOffer {
  SumOffer(const plan::Spatial& size, TensorCase codes, bool keeps_codes,
           const plan::Options& options = {})
      : apart(random_pooled_convolution({.batch = 2,
                                         .channels = 8,
                                         .filters = 8,
                                         .groups = 8,
                                         .size = size,
                                         .epilogue = {.outputs = {codes}}},
                                        keeps_codes)),
        matches(plan::pool_sum_matches(plan::Survey(apart, options, remarks))) {}

  const plan::Layer& fused(std::size_t layer) const {
    return matches.at(0).forms.back().layers.at(layer);
  }

  graph::Remarks remarks;
  plan::Plan apart;
  std::vector<plan::Match> matches;
};

TEST(SumsForAPool, ReplaceTheCodesUnlessThoseAreNeededElsewhere) {
  for (const bool keeps_codes : {false, true}) {
    const SumOffer offer({1, 14, 14}, {}, keeps_codes);
    EXPECT_TRUE(offer.fused(0).stages.back().as<plan::PartialSums>());
    EXPECT_EQ(offer.fused(0).outputs().size(), keeps_codes ? 2U : 1U);
    EXPECT_EQ(offer.fused(1).input().buffer, offer.fused(0).last_output().buffer);
    EXPECT_NE(cpu::make_backend()->price(std::array{std::vector{offer.fused(0)}})[0].refusal, "");
  }
}

TEST(SumsForAPool, GiveItTheSameBitsUpToTheLargestPlane) {
  const SumOffer offer({1, 273, 241}, {DType::u8, 250}, true);
  const std::vector<Tensor> expected =
      run_plan(*cpu::make_backend(), offer.apart, random_inputs(offer.apart, 2));

  const plan::View& codes = offer.apart.layers.back().input();
  const plan::View& sums = offer.fused(1).input();
  const std::vector<float> elements = to_floats(expected.front());
  const std::int64_t pixels = plan::volume(codes.extent.spatial);
  Tensor parts(DType::f32, {2, sums.stride.batch});
  for (std::int64_t pixel = 0; pixel < 2 * pixels; ++pixel)
    for (std::int64_t channel = 0; channel < 8; ++channel)
      parts.values<float>()[sums.index(pixel / pixels, channel, {0, 0, pixel % 3})] +=
          elements[(pixel / pixels * 8 + channel) * pixels + pixel % pixels];

  plan::Plan pool = offer.apart;
  pool.layers = {offer.fused(1)};
  pool.buffers.back().role = plan::Buffer::Role::input;
  pool.inputs = {{"sums", DType::f32, parts.shape(), sums.buffer}};
  pool.outputs = {pool.outputs.back()};
  EXPECT_EQ(difference(run_plan(*cpu::make_backend(), pool, {parts})[0], expected.back()), "");
}

TEST(SumsForAPool, AreJudgedAsTheNearestCodes) {
  const auto nearest = [](const std::vector<float>& sums, const std::vector<bool>& ties) {
    const Tensor codes = from_floats(DType::i8, {1, 1, 3}, std::vector<float>{127, 5, -9});
    return to_floats(check::codes_with_sums(codes, from_floats(DType::f32, {1, 1, 2}, sums), ties));
  };
  using testing::ElementsAre;
  EXPECT_THAT(nearest({100, 23}, {}), ElementsAre(127, 5, -9));
  EXPECT_THAT(nearest({100, 24}, {}), ElementsAre(127, 6, -9));
  EXPECT_THAT(nearest({100, 22}, {false, false, true}), ElementsAre(127, 5, -10));
  EXPECT_THAT(nearest({100, 30}, {}), ElementsAre(127, 11, -8));
  EXPECT_THAT(nearest({123, NAN}, {}), ElementsAre(127, 127, 127));
}

TEST(SumsForAPool, AreNotOfferedForFloatsOrFewPixelsAndSayWhyOtherwise) {
  EXPECT_THAT(SumOffer({1, 14, 14}, {DType::f16}, false).matches, testing::IsEmpty());
  EXPECT_THAT(SumOffer({1, 6, 7}, {}, false).matches, testing::IsEmpty());
  EXPECT_THAT(SumOffer({1, 274, 241}, {}, false).remarks.text(),
              testing::HasSubstr("more than 65793 pixels"));
  EXPECT_THAT(SumOffer({1, 14, 14}, {}, false, {.disabled = {"fuse_pool_sums"}}).remarks.text(),
              testing::HasSubstr("fuse_pool_sums is disabled"));
}

}  // namespace
}  // namespace qfuse::test
