#include <gmock/gmock.h>
#include <unistd.h>

#include <future>

#include "core/files.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "onnx/export.h"
#include "qfuse/qfuse.h"
#include "support/graph_builder.h"

namespace qfuse {
namespace {

using test::Seed;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

template <class Action>
void expect_error(Action action, const std::string& message) {
  EXPECT_THAT(action, testing::ThrowsMessage<Error>(HasSubstr(message)));
}

/// x, skip -> codes: INT8 throughout, so that every device and tactic must give the same bits.
graph::Graph residual_block(bool symbolic_batch) {
  test::GraphBuilder b(Seed{3});
  const auto input = [&](const std::string& name, const Shape& shape) {
    return b.qdq(name + "_in", symbolic_batch ? b.batched_input(name, DType::f32, shape)
                                              : b.input(name, DType::f32, shape));
  };
  const test::ConvOptions conv{
      .filters = 32, .kernel = {3, 3}, .pads = {1, 1, 1, 1}, .quantize_weights = true};
  auto y = b.qdq("middle", b.relu("relu", b.conv("first", input("x", {2, 5, 9, 11}), conv)));
  y = b.add("sum", b.conv("second", y, conv), input("skip", {2, 32, 9, 11}));
  return b.finish_unbound({b.quantize("codes", y)});
}

NamedTensors inputs_at(std::int64_t batch, std::uint32_t seed = 1) {
  return {{"x", test::random_tensor(DType::f32, {batch, 5, 9, 11}, Seed{seed})},
          {"skip", test::random_tensor(DType::f32, {batch, 32, 9, 11}, Seed{seed + 100})}};
}

/// x -> codes, for images of any size.
graph::Graph any_size_block() {
  graph::Graph graph;
  const auto constant = [&](const char* name, DType type, const Shape& shape, float low,
                            float high) {
    return graph.add_constant(name, test::random_tensor(type, shape, Seed{6}, low, high));
  };
  const auto scale = constant("scale", DType::f32, {}, 0.02F, 0.03F);
  const auto zero = graph.add_constant("zero", Tensor(DType::i8, {}));
  const auto convert = [&](const char* name, const graph::Op& op, graph::ValueId value) {
    return graph.add_node(name, op, {value, scale, zero}, name);
  };
  const auto x =
      graph.add_input("x", DType::f32, {{{.symbol = "N"}, {16}, {.symbol = "H"}, {.symbol = "W"}}});
  const auto reals = convert("dq", graph::Dequantize{}, convert("q", graph::Quantize{}, x));
  const auto weights =
      convert("w", graph::Dequantize{}, constant("w_codes", DType::i8, {12, 16, 3, 3}, -9, 9));
  const auto y = graph.add_node("conv", graph::Conv{}, {reals, weights}, "y");
  graph.add_output(convert("codes", graph::Quantize{}, y));
  return graph;
}

Tensor image_of(std::int64_t batch, std::int64_t height, std::int64_t width) {
  return test::random_tensor(DType::f32, {batch, 16, height, width}, Seed{7});
}

/// Runs once on the CPU and once on the GPU.
class Api : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (device() == Device::cuda())
      if (const auto reason = cuda::why_unavailable(0)) GTEST_SKIP() << *reason;
    std::filesystem::create_directory(folder_);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  static Device device() { return GetParam() == "cpu" ? Device::cpu() : Device::cuda(); }

  /// The tests of one process share a cache, so that each layer is tuned once.
  static Options options() { return {.device = device(), .cache_folder = kCache}; }
  static void TearDownTestSuite() { std::filesystem::remove_all(kCache); }

  std::filesystem::path path(const char* name) const { return folder_ / name; }

  Model model(const graph::Graph& graph = residual_block(true)) const {
    write_file(path("model.onnx"), onnx::export_file(graph));
    return Model::load(path("model.onnx"));
  }
  Engine engine() const { return Engine::build(model(), options()); }

  /// From a CPU engine that was built for exactly these inputs.
  NamedTensors expected(const NamedTensors& inputs) const {
    return Engine::build(model(), {.device = Device::cpu()}, inputs).create_context().run(inputs);
  }

  Tensor expected_codes(const Tensor& image) const {
    const NamedTensors inputs{{"x", image}};
    const Engine exact = Engine::build(model(any_size_block()), {.device = Device::cpu()}, inputs);
    return exact.create_context().run(inputs).at("codes");
  }

  Engine any_size_engine(Options chosen = options()) const {
    chosen.shapes["x"] = {2, 16, 8, 9};
    return Engine::build(model(any_size_block()), chosen);
  }

  /// Stands for the application's own allocator.
  static std::shared_ptr<plan::Backend> caller_memory() {
    return device() == Device::cpu() ? cpu::make_backend() : cuda::make_backend({});
  }

 private:
  static inline const std::string kCache =
      testing::TempDir() + "qfuse-api-cache-" + std::to_string(getpid());
  std::filesystem::path folder_ = testing::TempDir() + "qfuse-api-" + std::to_string(getpid());
};

INSTANTIATE_TEST_SUITE_P(On, Api, testing::Values("cpu", "cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(Api, DescribesItsInputsAndOutputs) {
  EXPECT_EQ(model().inputs().front().shape, "Nx5x9x11");

  Options at_three = options();
  at_three.shapes["x"] = {3, 5, 9, 11};
  const Engine built = Engine::build(model(), at_three);

  EXPECT_EQ(built.device(), device());
  EXPECT_EQ(built.batch(), 3);
  EXPECT_TRUE(built.batch_is_dynamic());
  EXPECT_EQ(built.inputs().at(1).name, "skip");
  EXPECT_THAT(built.inputs().at(1).shape, ElementsAre(3, 32, 9, 11)) << "it shares x's symbol";
  EXPECT_EQ(built.outputs().at(0).type, DType::i8);
}

TEST_P(Api, RunsAsTheLiteralGraphDoes) {
  const NamedTensors inputs = inputs_at(1);
  const Tensor found = engine().create_context().run(inputs).at("codes");
  const Tensor literal = graph::interpret(residual_block(true), inputs).at("codes");

  ASSERT_EQ(found.shape(), literal.shape());
  // A tie may round either way, which moves a code by one.
  for (std::int64_t at = 0; at < found.size(); ++at)
    ASSERT_NEAR(found.values<std::int8_t>()[at], literal.values<std::int8_t>()[at], 1) << at;
  EXPECT_TRUE(engine().check(inputs_at(3)).passed);
}

TEST_P(Api, OneContextRunsAnyBatchSizeAndOutlivesItsEngine) {
  ExecutionContext context = engine().create_context();
  for (const std::int64_t batch : {1, 5, 2, 17, 1})
    EXPECT_EQ(context.run(inputs_at(batch)), expected(inputs_at(batch))) << batch;
}

TEST_P(Api, EnqueuesOnPointersThatChangeWithEveryRun) {
  const auto memory = caller_memory();
  ExecutionContext context = engine().create_context();
  std::vector<plan::Memory> blocks;
  // No better aligned than the API asks for.
  const auto allocate = [&](const Tensor& like) {
    blocks.push_back(memory->allocate(std::ssize(like.bytes()) + 16));
    return static_cast<std::byte*>(blocks.back().get()) + kBindingAlignment;
  };

  std::vector<std::pair<Tensor, void*>> results;
  for (const std::uint32_t batch : {1, 4, 4, 3}) {
    const NamedTensors inputs = inputs_at(batch, results.size());
    for (const auto& [name, tensor] : inputs) {
      void* data = allocate(tensor);
      memory->upload(data, tensor.bytes());
      context.bind_input(name, data);
    }
    const Tensor codes = expected(inputs).at("codes");
    context.bind_output("codes", results.emplace_back(codes, allocate(codes)).second);
    context.set_batch(batch);
    context.enqueue();
  }
  context.synchronize();

  for (const auto& [codes, data] : results) {
    Tensor found(codes.type(), codes.shape());
    memory->download(found.bytes(), data);
    EXPECT_EQ(found, codes);
  }
}

TEST_P(Api, ContextsOfOneEngineRunOnSeveralThreads) {
  const Engine shared = engine();
  std::vector<std::future<NamedTensors>> runs;
  for (std::int64_t batch = 1; batch <= 4; ++batch)
    runs.push_back(std::async(std::launch::async, [&shared, batch] {
      return shared.create_context().run(inputs_at(batch));
    }));
  for (std::int64_t batch = 1; batch <= 4; ++batch)
    EXPECT_EQ(runs[batch - 1].get(), expected(inputs_at(batch)));
}

TEST_P(Api, WithoutFlexibleKernelsASizeCompilesOnceForAllContextsAndIsSaved) {
  bool may_compile = true;
  Options watched{.device = device(), .cache_folder = "", .flexible = false};
  watched.on_progress = [&](std::string_view stage, int, int) {
    EXPECT_TRUE(may_compile) << stage;
  };
  const Engine built = any_size_engine(watched);
  const auto expect_runs = [&](const Engine& engine, const Tensor& image) {
    EXPECT_EQ(engine.create_context().run({{"x", image}}).at("codes"), expected_codes(image));
  };
  expect_runs(built, image_of(1, 5, 7));

  may_compile = false;
  expect_runs(built, image_of(3, 5, 7));
  const Engine smaller = built.specialized({{"x", {9, 16, 5, 7}}});
  EXPECT_THAT(smaller.outputs().front().shape, ElementsAre(2, 12, 3, 5));
  EXPECT_THAT(built.outputs().front().shape, ElementsAre(2, 12, 6, 7));
  built.save(path("engine"));
  expect_runs(Engine::load(path("engine"), watched), image_of(4, 5, 7));
}

TEST_P(Api, OneContextMovesAmongMoreSizesThanTheEngineKeeps) {
  Options forgetful = options();
  forgetful.cached_sizes = 1;
  ExecutionContext context = any_size_engine(forgetful).create_context();
  for (const Tensor& image : {image_of(1, 5, 7), image_of(2, 20, 3), image_of(3, 8, 9),
                              image_of(4, 5, 7), image_of(1, 20, 3)})
    EXPECT_EQ(context.run({{"x", image}}).at("codes"), expected_codes(image));

  EXPECT_THAT(context.inputs().front().shape, ElementsAre(2, 16, 8, 9)) << "run() binds nothing";
  expect_error([&] { context.set_shapes({{"x", {1, 15, 5, 7}}}); }, "shape 1x15x5x7; expected");
  expect_error([&] { context.set_shapes({{"x", {1, 16, 2, 7}}}); }, "Conv 'conv'");
  expect_error([&] { context.set_shapes({{"y", {1}}}); }, "no input 'y'");
}

TEST_P(Api, ThreadsThatMeetNewSizesAtOnceEachGetTheirOwnResult) {
  const Engine shared = any_size_engine();
  const std::vector images{image_of(1, 5, 7), image_of(2, 5, 7), image_of(2, 20, 3),
                           image_of(3, 8, 9)};
  std::vector<std::future<Tensor>> runs;
  for (const Tensor& image : images)
    runs.push_back(std::async(std::launch::async, [&] {
      Tensor codes;
      for (int i = 0; i < 20; ++i) codes = shared.create_context().run({{"x", image}}).at("codes");
      return codes;
    }));
  for (std::size_t i = 0; i < images.size(); ++i)
    EXPECT_EQ(runs[i].get(), expected_codes(images[i]));
}

TEST_P(Api, EnqueuesOnArraysInAnotherLayoutAtANewSize) {
  Options channels_last = options();
  channels_last.formats = {{"x", parse_port_format("hwc")}, {"codes", parse_port_format("hwc16")}};
  ExecutionContext context = any_size_engine(channels_last).create_context();
  const Tensor image = image_of(3, 5, 7);
  const Tensor array = to_layout(image, MemoryLayout::hwc);

  context.set_shapes({{"x", array.shape()}});
  const TensorInfo output = context.outputs().front();
  ASSERT_THAT(output.shape, ElementsAre(3, 3, 5, 16));
  Tensor codes(output.type, output.shape);
  const auto memory = caller_memory();
  const plan::Memory in = memory->allocate(std::ssize(array.bytes()));
  const plan::Memory out = memory->allocate(std::ssize(codes.bytes()));
  memory->upload(in.get(), array.bytes());
  context.bind_input("x", in.get());
  context.bind_output("codes", out.get());
  context.enqueue();
  context.synchronize();
  memory->download(codes.bytes(), out.get());

  EXPECT_EQ(from_layout(codes, output.layout, output.model_shape), expected_codes(image));
}

TEST_P(Api, TracesContextsThatRunOnSeveralStreams) {
  const Trace trace = engine().trace(
      {.inputs = inputs_at(3), .warm_up_seconds = 0, .seconds = 0, .fewest_runs = 7, .streams = 3});

  EXPECT_EQ(trace.outputs, expected(inputs_at(3)));
  EXPECT_EQ(trace.warm_up_runs, 0);
  ASSERT_EQ(trace.runs.size(), 21U);
  for (const TracedRun& run : trace.runs) {
    EXPECT_GT(run.compute.milliseconds(), 0);
    EXPECT_LT(run.upload.start_ms, run.compute.end_ms);
    EXPECT_LT(run.compute.start_ms, run.download.end_ms);
  }
}

TEST_P(Api, TracesABatchThatHasGotKernelsOfItsOwn) {
  Options eager = options();
  eager.specialize_after = 1;
  const Engine small = Engine::build(model(), eager, inputs_at(2));
  const NamedTensors inputs = inputs_at(40);
  small.create_context().run(inputs);
  small.wait_for_specializations();

  const Trace trace = small.trace({.inputs = inputs, .warm_up_seconds = 0, .seconds = 0});
  EXPECT_EQ(trace.outputs, expected(inputs));
}

TEST_P(Api, RefusesUnfitBindings) {
  const plan::Memory block = caller_memory()->allocate(64);
  auto* data = static_cast<std::byte*>(block.get());
  ExecutionContext context = engine().create_context();

  expect_error([&] { context.bind_input("y", data); }, "no input 'y'; expected 'x' or 'skip'");
  expect_error([&] { context.bind_output("x", data); }, "no output 'x'; expected 'codes'");
  expect_error([&] { context.bind_input("x", data + 4); }, "multiple of 16");
  expect_error([&] { context.bind_output("codes", nullptr); }, "non-zero");
  expect_error([&] { context.set_batch(0); }, "batch size is 0; expected 1 to");
  context.bind_input("x", data);
  expect_error([&] { context.enqueue(); }, "input 'skip' is not bound");
}

TEST_P(Api, RefusesUnfitTensorsAndStillRunsAfterwards) {
  ExecutionContext context = engine().create_context();
  const auto run_with = [&](const std::string& name, const Tensor& tensor) {
    return [&context, name, tensor] {
      NamedTensors inputs = inputs_at(2);
      inputs[name] = tensor;
      context.run(inputs);
    };
  };
  expect_error(run_with("x", {DType::i32, {2, 5, 9, 11}}), "type int32; expected float32");
  expect_error(run_with("x", {DType::f32, {2, 9, 11, 5}}), "shape 2x9x11x5; expected 2x5x9x11");
  expect_error(run_with("x", {DType::f32, {0, 5, 9, 11}}), "shape 0x5x9x11; expected 1x5x9x11");
  expect_error(run_with("skip", {DType::f32, {3, 32, 9, 11}}), "expected 2x32x9x11");
  expect_error(run_with("z", {}), "no input 'z'");
  expect_error([&] { context.run({}); }, "input 'x' is missing");
  EXPECT_EQ(context.run(inputs_at(2)), expected(inputs_at(2)));
}

TEST_P(Api, AFixedBatchSizeIsTheOnlyOne) {
  const Engine fixed = Engine::build(model(residual_block(false)), options());
  ExecutionContext context = fixed.create_context();
  EXPECT_FALSE(fixed.batch_is_dynamic());
  expect_error([&] { context.set_batch(3); }, "batch size is 3; expected 2");
  expect_error([&] { context.run(inputs_at(1)); }, "shape 1x5x9x11; expected 2x5x9x11");
}

TEST_P(Api, ASavedEngineLoadsWithNoCacheAndNoTuning) {
  const Engine built = engine();
  built.save(path("engine"));

  Options bare{.device = device(), .cache_folder = ""};
  bare.on_progress = [](std::string_view stage, int, int) { ADD_FAILURE() << stage; };
  const Engine loaded = Engine::load(path("engine"), bare);

  EXPECT_EQ(loaded.explain_json(), built.explain_json());
  EXPECT_EQ(loaded.create_context().run(inputs_at(6)), expected(inputs_at(6)));
  EXPECT_EQ(Engine::build(Model::load(path("engine")), bare, inputs_at(6)).batch(), 1);
}

TEST_P(Api, AnEngineForAnotherDeviceOrShapeRespecialises) {
  Options other_gpu{.target_sm = 80, .cache_folder = ""};
  Engine::build(model(), other_gpu).save(path("engine"));
  Options larger = options();
  larger.shapes["skip"] = {4, 32, 9, 11};

  const Engine loaded = Engine::load(path("engine"), larger);

  EXPECT_EQ(loaded.batch(), 4);
  EXPECT_EQ(loaded.create_context().run(inputs_at(4)), expected(inputs_at(4)));
}

TEST_P(Api, AnEngineRemembersItsOptionsUntilTheyAreOverridden) {
  test::GraphBuilder b(Seed{4});
  const auto x = b.input("x", DType::f32, {1, 8, 6, 7});
  const auto y = b.relu("y", b.conv("conv", x, {.filters = 8, .kernel = {3, 3}}));
  Options chosen = options();
  chosen.fp16 = true;
  chosen.disabled_passes = {"fuse_activation"};
  Engine::build(model(b.finish_unbound({y})), chosen).save(path("engine"));

  const std::string kept = Engine::load(path("engine"), options()).explain();
  EXPECT_THAT(kept, HasSubstr("fp16"));
  EXPECT_THAT(kept, HasSubstr("fuse_activation"));

  Options in_fp32 = options();
  in_fp32.fp16 = false;
  EXPECT_THAT(Engine::load(path("engine"), in_fp32).explain(), Not(HasSubstr("fp16")));
}

TEST_P(Api, RefusesUnfitOptionsBeforeItOpensADevice) {
  Options bad = options();
  bad.on_message = [](Severity, std::string_view message) { ADD_FAILURE() << message; };
  NamedTensors integers = inputs_at(1);
  integers["x"] = Tensor(DType::i32, {1, 5, 9, 11});
  expect_error([&] { Engine::build(model(), bad, integers); }, "type int32");
  bad.disabled_passes = {"fuse_all"};
  expect_error([&] { Engine::build(model(), bad); }, "no pass 'fuse_all'; expected one of");
}

TEST_P(Api, BenchmarksTheGraphAndEachLayer) {
  const BenchmarkResult result = engine().benchmark(
      {.inputs = inputs_at(3), .warm_up_seconds = 0, .seconds = 0, .profile = true});

  EXPECT_EQ(result.batch, 3);
  EXPECT_EQ(result.runs, 10);
  EXPECT_GT(result.median_us, 0);
  EXPECT_GE(result.p99_us, result.median_us);
  EXPECT_GE(result.arena_bytes, result.peak_live_bytes);
  EXPECT_EQ(std::ssize(result.layers), result.launches);
  EXPECT_THAT(to_string(result), HasSubstr("second + sum"));
}

TEST(Npy, KeepsEveryTypeThatNumpyHas) {
  const std::string file = testing::TempDir() + "qfuse-npy-" + std::to_string(getpid());
  for (const DType type : {DType::f32, DType::f16, DType::bf16, DType::f64, DType::i8, DType::u8,
                           DType::i32, DType::i64, DType::boolean})
    for (const Shape& shape : {Shape{}, Shape{7}, Shape{2, 0}, Shape{3, 1, 5}}) {
      const Tensor tensor = test::random_tensor(type, shape, Seed{5}, 0, 1);
      write_npy(file, tensor);
      EXPECT_EQ(read_npy(file), tensor);
    }
  expect_error([&] { write_npy(file, {DType::f8e5m2, {1}}); }, "no float8e5m2 type");
  std::filesystem::remove(file);
}

}  // namespace
}  // namespace qfuse
