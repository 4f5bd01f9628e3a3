#include "plan/memory/pitch.h"

#include "plan/harness.h"

namespace qfuse::test {
namespace {

TEST(Pitch, GrowsToWholeSectorsOnlyWhereThatAddsFewBytes) {
  EXPECT_EQ(plan::best_pitch_bytes(64), 64);
  EXPECT_EQ(plan::best_pitch_bytes(230), 256);
  EXPECT_EQ(plan::best_pitch_bytes(144), 160);
  EXPECT_EQ(plan::best_pitch_bytes(45), 48);
}

Lowered wide_tensor_read_by(std::int64_t groups) {
  GraphBuilder b(Seed{1});
  const ValueId x = b.qdq("xq", b.input("x", DType::f32, {2, 8, 5, 6}), {0.03F});
  const ValueId wide = b.qdq("yq", b.conv("first", x, int8_3x3(230)), {0.05F});
  ConvOptions reader = int8_3x3(groups);
  reader.groups = groups;
  return lower(b, {b.conv("second", wide, reader)});
}

TEST(Pitch, IsWidenedBetweenDenseConvolutions) {
  const Lowered lowered = wide_tensor_read_by(1);
  const plan::View& written = lowered.plan.layers[1].first_output();
  EXPECT_EQ(written.pixel_pitch(), 256);
  EXPECT_EQ(written.padding, 26);
  EXPECT_EQ(lowered.plan.layers[2].input().pixel_pitch(), 256);
  EXPECT_TRUE(is_right(lowered));
}

TEST(Pitch, StaysNarrowForAReaderThatIsBoundByMemory) {
  const Lowered lowered = wide_tensor_read_by(230);
  EXPECT_EQ(lowered.plan.layers[2].input().pixel_pitch(), 240);
  EXPECT_TRUE(is_right(lowered));
}

}  // namespace
}  // namespace qfuse::test
