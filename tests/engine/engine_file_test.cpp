#include "engine/engine_file.h"

#include <gmock/gmock.h>

#include <cstring>

#include "core/hash.h"
#include "passes/quantize_weights.h"
#include "qfuse/error.h"
#include "support/graph_builder.h"

namespace qfuse::engine {
namespace {

using test::Seed;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The header's fields, as docs/internals.md gives them.
constexpr std::size_t kChecksum = 8;
constexpr std::size_t kFormat = 16;
constexpr std::size_t kDescriptionBytes = 32;
constexpr std::size_t kWeightsOffset = 40;
constexpr std::size_t kDescription = 48;

constexpr std::int64_t kWeightCount = 40 * 24 * 3 * 3;

graph::Graph quantized_convolution() {
  test::GraphBuilder b(Seed{1});
  const auto x = b.qdq("in", b.batched_input("x", DType::f32, {2, 24, 5, 7}));
  graph::Graph graph = b.finish_unbound(
      {b.conv("y", x, {.filters = 40, .kernel = {3, 3}, .quantize_weights = true})});
  passes::quantize_weights(graph);
  return graph;
}

std::string small_file() {
  return encode_engine(quantized_convolution(), {.shapes = {{"x", {2, 24, 5, 7}}}},
                       {{"kernel", "code"}});
}

std::uint64_t field(const std::string& file, std::size_t offset) {
  std::uint64_t value = 0;
  std::memcpy(&value, file.data() + offset, sizeof value);
  return value;
}

/// Changes eight bytes and mends the checksum, as a faulty writer would.
std::string with_field(std::string file, std::size_t offset, std::uint64_t value) {
  std::memcpy(file.data() + offset, &value, sizeof value);
  const std::uint64_t sum = checksum(std::string_view(file).substr(kFormat));
  std::memcpy(file.data() + kChecksum, &sum, sizeof sum);
  return file;
}

void expect_refused(const std::string& file, const std::string& message) {
  EXPECT_THAT([&] { decode_engine(file); }, ThrowsMessage<Error>(HasSubstr(message)));
}

TEST(EngineFile, KeepsTheGraphTheSettingsAndTheArchive) {
  const graph::Graph graph = quantized_convolution();
  const Settings settings{.shapes = {{"x", {2, 24, 5, 7}}},
                          .plan = {.fp16 = true, .tf32 = false, .disabled = {"fuse_add"}},
                          .tensor_cores = false};
  const plan::KernelArchive archive{{"cubin", std::string("\0\xff\0", 3)}, {"empty", ""}};

  const Source source = decode_engine(encode_engine(graph, settings, archive));

  EXPECT_EQ(source.archive, archive);
  EXPECT_EQ(source.settings.shapes, settings.shapes);
  EXPECT_EQ(source.settings.plan.disabled, settings.plan.disabled);
  EXPECT_TRUE(source.settings.plan.fp16);
  EXPECT_FALSE(source.settings.plan.tf32);
  EXPECT_FALSE(source.settings.tensor_cores);
  EXPECT_EQ(graph::describe(source.graph.inputs().front().declared), "Nx24x5x7");
  const graph::Tensors inputs{{"x", test::random_tensor(DType::f32, {3, 24, 5, 7}, Seed{2})}};
  EXPECT_EQ(graph::interpret(source.graph, inputs), graph::interpret(graph, inputs));
}

TEST(EngineFile, HoldsQuantizedWeightsOnceAsCodesInAnAlignedSection) {
  const std::string file = small_file();
  EXPECT_EQ(field(file, kWeightsOffset) % 64, 0U);
  EXPECT_GE(file.size() - field(file, kWeightsOffset), kWeightCount);
  EXPECT_LT(file.size(), kWeightCount * 3 / 2);
}

TEST(EngineFile, RefusesEveryChangedByte) {
  const std::string file = small_file();
  for (std::size_t at = 0; at < file.size(); ++at) {
    std::string changed = file;
    changed[at] = static_cast<char>(changed[at] ^ (1 << at % 8));
    if (at < kChecksum)
      ASSERT_FALSE(is_engine_file(changed)) << at;
    else
      ASSERT_THROW(decode_engine(changed), Error) << at;
  }
}

TEST(EngineFile, SaysHowLongATruncatedFileShouldBe) {
  const std::string file = small_file();
  EXPECT_TRUE(is_engine_file(file.substr(0, 3)));
  expect_refused(file.substr(0, 3), "truncated: it has 3 bytes; expected at least 48");
  expect_refused(file.substr(0, 900),
                 "truncated: it has 900 bytes; expected " + std::to_string(file.size()));
  expect_refused(file + "\n", "damaged");
}

TEST(EngineFile, RefusesALaterFormatByItsNumber) {
  expect_refused(with_field(small_file(), kFormat, 7), "has format 7; expected format 1");
}

TEST(EngineFile, ChecksRangesEvenUnderAGoodChecksum) {
  const std::string file = small_file();
  const std::uint64_t weights = field(file, kWeightsOffset);
  for (const std::uint64_t offset : {std::uint64_t{0}, weights + 1, ~std::uint64_t{63}})
    expect_refused(with_field(file, kWeightsOffset, offset), "sections do not fit");
  for (const std::uint64_t bytes : {weights, ~std::uint64_t{0}})
    expect_refused(with_field(file, kDescriptionBytes, bytes), "sections do not fit");
  expect_refused(with_field(file, kDescriptionBytes, 0), "description is malformed");
  expect_refused(with_field(file, kDescription, 0x7ffffff0), "description is malformed");
  // The last tensor then reaches past the end.
  EXPECT_THROW(decode_engine(with_field(file, kWeightsOffset, weights + 1024)), Error);
}

}  // namespace
}  // namespace qfuse::engine
