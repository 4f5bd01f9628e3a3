#include "cuda/flexible/sized_source.h"

#include <gmock/gmock.h>

#include <random>

#include "core/format.h"
#include "cuda/runtime/launch_size.h"

namespace qfuse::cuda {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

SizedSource sized(int height, int rows, int depth, int alignment, int channels = 8) {
  return SizedSource(formatted("{{/*size*/{}, /*size*/{}, /*size*/{}, /*factor*/{}, /*c*/{}}}",
                               height, rows, depth, alignment, channels));
}

FlexibleSource with_equal_heights_and_rows() {
  const std::vector samples{sized(20, 20, 1, 16), sized(33, 33, 1, 4)};
  return {samples, common_factors(samples)};
}

TEST(FlexibleSource, TakesFromTheLaunchOnlyWhatDiffersAmongItsSamples) {
  const std::string text = with_equal_heights_and_rows().text("window");
  EXPECT_THAT(text, HasSubstr("#define QFUSE_LAUNCH_SIZES 1\n"));
  EXPECT_THAT(text,
              HasSubstr("{/*size*/Slot{0}, /*size*/Slot{0}, /*size*/1, /*factor*/4, /*c*/8}"));
}

TEST(FlexibleSource, ServesOnlySourcesThatEqualItsOwnInAllElse) {
  const FlexibleSource source = with_equal_heights_and_rows();
  EXPECT_THAT(source.launch_sizes(sized(7, 7, 1, 8)), Optional(ElementsAre(7)));
  EXPECT_EQ(source.launch_sizes(sized(7, 6, 1, 8)), std::nullopt) << "two numbers share a slot";
  EXPECT_EQ(source.launch_sizes(sized(7, 7, 2, 8)), std::nullopt) << "a constant differs";
  EXPECT_EQ(source.launch_sizes(sized(7, 7, 1, 2)), std::nullopt) << "it is less aligned";
  EXPECT_EQ(source.launch_sizes(sized(7, 7, 1, 8, 9)), std::nullopt) << "the text differs";
}

TEST(LaunchSize, DividesEveryNumberOf32BitsExactly) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp,cert-msc32-c)
  std::vector<std::uint64_t> divisors{1, 2, 3, 7, 640, 641, 1 << 30, (1U << 31) - 1};
  for (int i = 0; i < 2000; ++i) divisors.push_back((random() >> (2 + i % 30)) + 1);
  for (const std::uint64_t divisor : divisors) {
    const LaunchSize size(static_cast<std::int64_t>(divisor));
    const std::uint64_t last = 0xffffffff / divisor * divisor;
    for (const std::uint64_t x : {std::uint64_t{0}, divisor - 1, divisor, last - 1, last,
                                  std::uint64_t{0xffffffff}, std::uint64_t{random()}})
      ASSERT_EQ((x + (x * size.multiplier >> 32)) >> size.shift, x / divisor) << divisor;
  }
}

}  // namespace
}  // namespace qfuse::cuda
