#include <gmock/gmock.h>
#include <qfuse_onnx.pb.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "core/elements.h"
#include "core/files.h"
#include "core/format.h"
#include "graph/bind.h"
#include "onnx/export.h"
#include "onnx/import.h"
#include "passes/quantize_weights.h"
#include "support/errors.h"
#include "support/graph_builder.h"

namespace qfuse::onnx {
namespace {

namespace fs = std::filesystem;
using namespace graph;
using namespace test;
using proto::AttributeProto;
using proto::NodeProto;
using proto::TensorProto;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using Names = std::vector<std::string>;

AttributeProto& attribute(NodeProto& node, const std::string& name,
                          AttributeProto::AttributeType type) {
  AttributeProto& added = *node.add_attribute();
  added.set_name(name);
  added.set_type(type);
  return added;
}

void set(NodeProto& node, const std::string& name, std::int64_t value) {
  attribute(node, name, AttributeProto::INT).set_i(value);
}

void set_list(NodeProto& node, const std::string& name, const Shape& values) {
  attribute(node, name, AttributeProto::INTS).mutable_ints()->Add(values.begin(), values.end());
}

Names node_names(const Graph& graph) {
  Names names;
  for (const NodeId node : graph.nodes()) names.push_back(graph.node(node).name);
  return names;
}

/// A model with the float input "x" of undeclared shape and the output "y".
class Import : public ::testing::Test {
 protected:
  Import() {
    model.set_ir_version(8);
    model.add_opset_import()->set_version(13);
    input("x");
    source.add_output()->set_name("y");
  }

  proto::TypeProto::Tensor& input(const std::string& name) {
    proto::ValueInfoProto& port = *source.add_input();
    port.set_name(name);
    port.mutable_type()->mutable_tensor_type()->set_elem_type(TensorProto::FLOAT);
    return *port.mutable_type()->mutable_tensor_type();
  }

  NodeProto& node(const std::string& type, const std::string& name, const Names& inputs,
                  const Names& outputs) {
    NodeProto& added = *source.add_node();
    added.set_op_type(type);
    added.set_name(name);
    for (const std::string& value : inputs) added.add_input(value);
    for (const std::string& value : outputs) added.add_output(value);
    return added;
  }

  TensorProto& initializer(const std::string& name, int type, const Shape& shape) {
    TensorProto& added = *source.add_initializer();
    added.set_name(name);
    added.set_data_type(type);
    for (const std::int64_t extent : shape) added.add_dims(extent);
    return added;
  }

  Graph imported() const { return import_model(model.SerializeAsString()); }
  std::string error() const {
    return message_of([&] { imported(); });
  }
  Tensor run(const Shape& shape, const std::vector<float>& x) const {
    return interpret(imported(), {{"x", tensor_of(DType::f32, shape, x)}}).at("y");
  }

  proto::ModelProto model;
  proto::GraphProto& source = *model.mutable_graph();
};

TEST_F(Import, SortsNodesNamesThemAndDropsTheDead) {
  node("Relu", "twin", {"c"}, {"y"});
  node("Softmax", "dead", {"nowhere"}, {"unused"});
  node("Relu", "", {"x"}, {"a"});
  node("Relu", "twin", {"b"}, {"c"});
  node("Relu", "Relu_2", {"a"}, {"b"});
  EXPECT_THAT(node_names(imported()), ElementsAre("Relu_2#2", "Relu_2", "twin#2", "twin"));
}

TEST_F(Import, KeepsSymbolicAndUnknownExtents) {
  proto::TensorShapeProto& shape = *input("z").mutable_shape();
  shape.add_dim()->set_dim_param("batch");
  shape.add_dim()->set_dim_value(3);
  shape.add_dim()->set_dim_value(-1);
  shape.add_dim();
  node("Add", "add", {"x", "z"}, {"y"});
  const Graph graph = imported();
  EXPECT_EQ(describe(graph.inputs()[0].declared), "any shape");
  EXPECT_EQ(describe(graph.inputs()[1].declared), "batchx3x?x?");
}

TEST_F(Import, AnInitializerThatIsAlsoAnInputIsAConstant) {
  input("c");
  initializer("c", TensorProto::FLOAT, {}).add_float_data(5);
  node("Add", "add", {"x", "c"}, {"y"});
  EXPECT_EQ(imported().inputs().size(), 1U);
  EXPECT_THAT(to_floats(run({1}, {2})), ElementsAre(7));
}

TEST_F(Import, ReadsRawAndTypedData) {
  initializer("codes", TensorProto::INT8, {1}).add_int32_data(-3);
  initializer("scale", TensorProto::FLOAT16, {}).add_int32_data(0x4000);
  initializer("point", TensorProto::INT8, {}).set_raw_data("\xff");
  initializer("wide", TensorProto::DOUBLE, {1}).add_double_data(0.25);
  set(node("DequantizeLinear", "dq", {"codes", "scale", "point"}, {"a"}), "output_dtype", 1);
  set(node("Cast", "cast", {"wide"}, {"b"}), "to", TensorProto::FLOAT);
  attribute(node("Constant", "", {}, {"c"}), "value_float", AttributeProto::FLOAT).set_f(100);
  node("Add", "", {"a", "b"}, {"ab"});
  node("Add", "", {"ab", "c"}, {"y"});
  EXPECT_THAT(to_floats(run({1}, {0})), ElementsAre(96.25));
}

TEST_F(Import, TakesNegMaxAndMin) {
  initializer("low", TensorProto::FLOAT, {}).add_float_data(-1);
  initializer("high", TensorProto::FLOAT, {1, 1}).add_float_data(2);
  node("Neg", "", {"x"}, {"a"});
  node("Min", "", {"high", "a"}, {"b"});
  node("Max", "", {"b", "low"}, {"y"});
  EXPECT_THAT(to_floats(run({1, 3}, {-5, 0.5F, 5})), ElementsAre(2, -0.5F, -1));
}

TEST_F(Import, TakesAMeanWithTheChannelsLast) {
  set_list(node("ReduceMean", "mean", {"x"}, {"y"}), "axes", {1, 2});
  EXPECT_EQ(run({1, 1, 2, 2}, {1, 3, 5, 9}), tensor_of(DType::f32, {1, 1, 1, 2}, {3, 6}));
}

TEST_F(Import, TakesAxesAsAnAttributeOrAnInput) {
  set_list(node("ReduceMean", "mean", {"x"}, {"a"}), "axes", {2, 3});
  set_list(node("Constant", "", {}, {"axes"}), "value_ints", {-1});
  node("Squeeze", "squeeze", {"a", "axes"}, {"b"});
  set_list(node("Unsqueeze", "unsqueeze", {"b"}, {"y"}), "axes", {0});
  EXPECT_EQ(run({1, 2, 1, 2}, {1, 3, 5, 9}), tensor_of(DType::f32, {1, 1, 2, 1}, {2, 7}));
}

TEST_F(Import, DropoutIsAnIdentityUnlessItTrains) {
  initializer("training", TensorProto::BOOL, {}).add_int32_data(0);
  node("Dropout", "drop", {"x", "", "training"}, {"y", "mask"});
  EXPECT_EQ(op_sequence(imported()), "Identity");
  source.mutable_initializer(0)->set_int32_data(0, 1);
  EXPECT_THAT(error(), HasSubstr("Dropout 'drop': it may be in training mode"));
}

TEST_F(Import, ListsEveryUnsupportedNodeInOneError) {
  initializer("scale", TensorProto::FLOAT, {}).add_float_data(1);
  initializer("fp8", 18, {}).add_int32_data(0);
  initializer("nibble", 23, {}).add_int32_data(0);
  node("QuantizeLinear", "q8", {"x", "scale", "fp8"}, {"a"});
  node("Det", "gate", {"a"}, {"b"});
  node("Relu", "innocent", {"b"}, {"c"});
  node("QuantizeLinear", "late8", {"c", "scale", "fp8"}, {"c8"});
  node("DequantizeLinear", "dq8", {"c8", "scale", "fp8"}, {"c32"});
  node("Relu", "foreign", {"c32"}, {"d"}).set_domain("com.example");
  node("Tile", "repeat", {"d", "d"}, {"e"});
  node("Concat", "join", {"e", "e"}, {"f"});
  set(node("Relu", "odd", {"f"}, {"g"}), "slope", 1);
  set(node("QuantizeLinear", "coarse", {"g", "scale"}, {"h"}), "precision", 22);
  node("DequantizeLinear", "dq4", {"h", "scale", "nibble"}, {"i"});
  node("Relu", "twofold", {"i"}, {"j", "y"});
  const std::string message = error();
  for (const char* line :
       {"QuantizeLinear 'q8': 'fp8': the element type float8e4m3fnuz", "QuantizeLinear 'late8'",
        "DequantizeLinear 'dq8'", "Det 'gate': the operator is not supported",
        "com.example::Relu 'foreign'", "Tile 'repeat': 'd' depends on an input",
        "Concat 'join': the attribute 'axis' is missing", "Relu 'odd': the attribute 'slope'",
        "QuantizeLinear 'coarse': the element type int4",
        "DequantizeLinear 'dq4': 'nibble': the element type float4e2m1",
        "Relu 'twofold': its output 'y' is used"})
    EXPECT_THAT(message, HasSubstr(line));
  EXPECT_THAT(message, Not(HasSubstr("innocent")));
}

TEST_F(Import, RefusesACycle) {
  node("Add", "first", {"x", "y"}, {"a"});
  node("Relu", "second", {"a"}, {"y"});
  EXPECT_THAT(error(), HasSubstr("cycle: Relu 'second'"));
}

TEST_F(Import, RefusesValuesDefinedNeverOrTwice) {
  EXPECT_THAT(error(), HasSubstr("nothing in the model defines its output 'y'"));
  node("Relu", "first", {"z"}, {"y"});
  EXPECT_THAT(error(), HasSubstr("Relu 'first' reads 'z', which nothing in the model defines"));
  node("Relu", "second", {"x"}, {"y"});
  EXPECT_THAT(error(), HasSubstr("'y' is defined twice"));
}

TEST_F(Import, RefusesATensorOfTheWrongLength) {
  TensorProto& tensor = initializer("c", TensorProto::FLOAT, {1 << 20, 1 << 20});
  node("Add", "add", {"x", "c"}, {"y"});
  EXPECT_THAT(error(), HasSubstr("the tensor 'c': it holds 0 values"));
  tensor.set_raw_data("abc");
  EXPECT_THAT(error(), HasSubstr("it holds 3 bytes, but float32 of shape 1048576x1048576"));
}

TEST_F(Import, RefusesAnOldOpset) {
  model.mutable_opset_import(0)->set_version(6);
  EXPECT_THAT(error(), HasSubstr("opset 6; expected 7 or newer"));
}

TEST_F(Import, SaysWhatAForeignFileLooksLike) {
  const auto refusal = [](std::string_view bytes) {
    return message_of([&] { import_model(bytes); });
  };
  EXPECT_THAT(refusal(""), HasSubstr("empty; expected an ONNX model"));
  EXPECT_THAT(refusal("PK\x03\x04...."), HasSubstr("PyTorch checkpoint"));
  EXPECT_THAT(refusal("<html>\n"), HasSubstr("begin with \"<html>\\x0a\"; expected an ONNX model"));
  EXPECT_THAT(refusal("hi"), HasSubstr("expected an ONNX model"));  // Valid protobuf.
}

TEST_F(Import, RefusesEveryTruncation) {
  node("Relu", "relu", {"x"}, {"y"});
  const std::string whole = model.SerializeAsString();
  for (std::size_t size = 1; size < whole.size(); ++size)
    EXPECT_THAT(message_of([&] { import_model(whole.substr(0, size)); }), HasSubstr("truncated"));
}

/// Adds two floats from a file to x.
class ExternalFile : public Import {
 protected:
  ExternalFile() {
    fs::create_directories(root / "model" / "data");
    write_file(root / "model" / "data" / "w.bin", content);
    write_file(root / "outside.bin", content);
    tensor.set_data_location(TensorProto::EXTERNAL);
    node("Add", "add", {"x", "c"}, {"y"});
  }
  ~ExternalFile() override { fs::remove_all(root); }

  void save(const std::string& location, const std::string& offset, const std::string& length) {
    tensor.clear_external_data();
    for (const auto& [key, value] :
         {std::pair("location", location), {"offset", offset}, {"length", length}}) {
      proto::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    write_file(path, model.SerializeAsString());
  }

  std::string refusal(const std::string& location, const std::string& offset = "3",
                      const std::string& length = "8") {
    save(location, offset, length);
    return message_of([&] { import_file(path); });
  }

  static std::vector<float> constant_of(const Graph& graph) {
    return to_floats(*graph.constant(*graph.find_value("c")));
  }

  const fs::path root = fs::path(::testing::TempDir()) / formatted("qfuse-onnx-{}", ::getpid());
  const fs::path path = root / "model" / "m.onnx";
  const std::string content{"pad\0\0\x80\x3f\0\0\0\x40", 11};
  TensorProto& tensor = initializer("c", TensorProto::FLOAT, {2});
};

TEST_F(ExternalFile, ReadsARangeOfAFileOrOfAnUnalignedBlob) {
  save("data/w.bin", "3", "8");
  EXPECT_THAT(constant_of(import_file(path)), ElementsAre(1, 2));
  Tensor blob(DType::u8, {std::ssize(content)});
  std::ranges::copy(content, blob.values<char>().begin());
  EXPECT_THAT(constant_of(import_model(model.SerializeAsString(), blob)), ElementsAre(1, 2));
}

TEST_F(ExternalFile, FollowsTheLinksOfADownloadCache) {
  save("weights", "3", "8");
  fs::create_directory(root / "snapshot");
  fs::create_symlink(path, root / "snapshot" / "m.onnx");
  fs::create_symlink(root / "model" / "data" / "w.bin", root / "snapshot" / "weights");
  EXPECT_THAT(constant_of(import_file(root / "snapshot" / "m.onnx")), ElementsAre(1, 2));
}

TEST_F(ExternalFile, StaysInTheFolderOfTheModel) {
  fs::create_symlink(root / "outside.bin", root / "model" / "link.bin");
  for (const std::string& location : Names{"../outside.bin", "data/../../outside.bin",
                                           root / "outside.bin", "link.bin", "data", ""})
    EXPECT_THAT(refusal(location), HasSubstr("expected a file inside the model's folder"));
}

TEST_F(ExternalFile, ChecksOffsetAndLength) {
  EXPECT_THAT(refusal("data/w.bin", "4"),
              HasSubstr("8 bytes at offset 4 of 'data/w.bin', which has only 11"));
  EXPECT_THAT(refusal("data/w.bin", "9223372036854775807"), HasSubstr("has only 11"));
  EXPECT_THAT(refusal("data/w.bin", "-1"), HasSubstr("expected a number of bytes"));
  EXPECT_THAT(refusal("data/w.bin", "3", "4"), HasSubstr("it holds 4 bytes"));
}

TEST_F(ExternalFile, NamesAMissingFile) {
  EXPECT_THAT(refusal("gone.bin"), AllOf(HasSubstr("m.onnx: "), HasSubstr("gone.bin': No such")));
  EXPECT_THAT(message_of([&] { import_file(root / "none.onnx"); }),
              HasSubstr("none.onnx': No such"));
}

/// The operators that pick and arrange the elements of an image.
ValueId rearranged(GraphBuilder& b, ValueId v) {
  v = b.node("pad", Pad{Pad::Mode::reflect},
             {v, b.integers({1, 0, 0, 1}), b.constant({}), b.integers({2, 3})});
  v = b.resize("resize", v, {1, 1, 2, 2},
               {Resize::Mode::linear, Resize::Coordinates::align_corners});
  v = b.node("blocks", MoveBlocks{MoveBlocks::Kind::to_depth, 2}, {v});
  v = b.node("split", Split{1, 1, 3}, {b.slice("slice", v, -1, 9, 0, -2)});
  v = b.node("tile", Tile{}, {v, b.integers({1, 1, 1, 2})});
  return b.node("expand", Expand{}, {v, b.integers({2, 1, 1, 1, 1})});
}

/// The operators that work along an axis, or on indices and booleans.
ValueId ranked(GraphBuilder& b, ValueId v) {
  v = b.node("layer", Normalize{Normalize::Kind::layer, 0.1F, 2},
             {v, b.random(DType::f32, {b.shape(v).back()})});
  v = b.node("product", MatrixProduct{}, {v, b.node("mirror", Transpose{{0, 1, 3, 2}}, {v})});
  v = b.node("exp", Math{Math::Kind::exp}, {b.node("log", Softmax{Softmax::Kind::log, 1}, {v})});
  v = b.node("norm2", Reduce{Reduce::Kind::l2, false}, {v, b.integers({2})});
  const ValueId top = b.node("top", TopK{1, false, true}, {v, b.integers({3})});
  const ValueId least = b.node("least", ArgExtreme{ArgExtreme::Kind::min, 2, true, true}, {top});
  const ValueId range =
      b.node("range", Range{}, {b.integers({0}), b.integers({2}), b.integers({1})});
  const ValueId is_less = b.node("less", Combine{Combine::Kind::less}, {least, range});
  return b.node("where", Where{}, {is_less, least, range});
}

/// Has every operator, with attributes that differ from their defaults.
Graph varied_graph() {
  GraphBuilder b(Seed{3});
  const ValueId x = b.batched_input("in put\xff", DType::f16, {2, 4, 13, 11});
  ValueId v = b.qdq("x", b.node("cast", Cast{DType::f32}, {x}), {0.03F, 7, DType::u8});
  v = b.conv("conv", v, {18, {3, 2}, {1, 2}, {2, 1}, {1, 0, 2, 1}, 2, true, true});
  v = b.node("up", ConvTranspose{{.strides = {1, 2}, .dilations = {2, 1}}, 3, {0, 1}, {13, 11}},
             {v, b.random(DType::f32, {18, 6, 2, 3}, -0.3F, 0.3F)});
  const auto statistic = [&] { return b.random(DType::f32, {18}, 0.5F, 1); };
  v = b.node("norm", BatchNorm{0.3F}, {v, statistic(), statistic(), statistic(), statistic()});
  for (const Op& op :
       std::vector<Op>{LeakyRelu{0.3F}, Swish{1.7F}, Gelu{Gelu::Approximation::tanh}, HardSwish{},
                       Mish{}, Tanh{}, Erf{}, HardSigmoid{0.4F, 0.6F}, Softplus{}, Sigmoid{}})
    v = b.node(std::string(signature(op).name), op, {v});
  for (const Op& op : std::vector<Op>{Pow{}, Sub{}, PRelu{}, Mul{}, Div{}, Clip{}})
    v = b.node(std::string(signature(op).name), op, {v, b.random(DType::f32, {}, 0.1F, 0.2F)});
  v = b.node("transpose", Transpose{{0, 1, 3, 2}}, {v});
  const ValueId moved = rearranged(b, x);
  const ValueId indices = ranked(b, v);
  const ValueId places = b.node("places", MaxPoolIndices{{{2, 3}, {2, 1}}, true}, {v});
  v = b.max_pool("max", b.relu("relu", v), {.kernel = {2, 2}, .auto_pad = AutoPad::same_lower});
  v = b.node("average", AveragePool{{{3, 3}, {2, 2}, {}, {1, 1, 1, 1}, {}, true}, true}, {v});
  const ValueId mean = b.node("mean", ReduceMean{false}, {v, b.integers({-1, -2})});
  v = b.add("add", b.node("gmax", GlobalMaxPool{}, {v}), b.node("gap", GlobalAveragePool{}, {v}));
  const ValueId batch =
      b.node("gather", Gather{-1}, {b.node("shape", ShapeOf{-4, 2}, {v}), b.integers({0})});
  v = b.node("reshape", Reshape{true},
             {v, b.node("concat", Concat{-1}, {batch, b.integers({1, -1})})});
  v = b.node("squeeze", Squeeze{}, {v, b.integers({1})});
  v = b.node("flatten", Flatten{2}, {b.node("unsqueeze", Unsqueeze{}, {v, b.integers({0})})});
  v = b.node("gemm", Gemm{0.5F, 2, false, true},
             {v, b.random(DType::f32, {5, 18}), b.random(DType::f32, {5})});
  v = b.node("matmul", MatMul{}, {v, b.random(DType::f32, {5, 3})});
  const ValueId scales = b.random(DType::f32, {3}, 0.1F, 0.2F);
  v = b.node("q", Quantize{-1, DType::i8}, {v, scales});
  const ValueId sums = b.node("sums", IntegerProduct{IntegerProduct::Kind::matmul},
                              {v, b.node("columns", Transpose{{1, 0}}, {v})});
  const ValueId bits = b.node("bits", Bitwise{Bitwise::Kind::either}, {sums, sums});
  v = b.node("dq", Dequantize{-1, DType::f16}, {v, scales});
  return b.finish_unbound({b.node("y", Identity{}, {v}), mean, moved, indices, places, bits});
}

TEST(Export, RoundTripsEveryOperator) {
  const Graph before = varied_graph();
  std::set<std::size_t> kinds;
  for (const NodeId node : before.nodes()) kinds.insert(before.node(node).op.index());
  // tests/graphs saves and loads the composite operators, which the internal ones come from.
  const auto count_public = []<class... Kinds>(std::type_identity<std::variant<Kinds...>>) {
    return (std::size_t{!Internal<Kinds>} + ...);
  };
  ASSERT_EQ(kinds.size(), count_public(std::type_identity<Op>()));

  const ExportedModel exported = export_model(before);
  const Tensors inputs =
      random_inputs(bind_shapes(before, {{"in put\xff", {3, 4, 13, 11}}}), Seed{4});
  for (const Graph& after :
       {import_model(exported.model, exported.weights), import_model(export_file(before))}) {
    EXPECT_EQ(node_names(after), node_names(before));
    EXPECT_EQ(describe(after.inputs()[0].declared), "Nx4x13x11");
    EXPECT_TRUE(interpret(after, inputs) == interpret(before, inputs));
  }
}

TEST(Export, StoresQuantizedWeightsOnceAsCodesAndSharesThemOnImport) {
  GraphBuilder b(Seed{5});
  const ValueId x = b.input("x", DType::f32, {1, 33});
  const ValueId hidden = b.gemm("hidden", x, {.filters = 21, .quantize_weights = true});
  Graph before = b.finish_unbound({b.gemm("y", hidden, {.filters = 19, .quantize_weights = true})});
  passes::quantize_weights(before);

  const ExportedModel exported = export_model(before);
  const std::int64_t second_offset = 704;  // 33 * 21, rounded up to 64.
  EXPECT_EQ(exported.weights.size(), second_offset + 21 * 19);
  const Graph after = import_model(exported.model, exported.weights);
  EXPECT_EQ(after.constant(*after.find_value("y_wq"))->bytes().data(),
            exported.weights.bytes().data() + second_offset);
  EXPECT_THAT(after.node(*after.producer(*after.find_value("y_wdq"))).absorbed,
              ElementsAre("y_wq"));
  EXPECT_THAT(message_of([&] { import_model(exported.model); }), HasSubstr("has no folder"));
}

}  // namespace
}  // namespace qfuse::onnx
