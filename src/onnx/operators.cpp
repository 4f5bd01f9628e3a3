#include "onnx/operators.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include "onnx/tensors.h"
#include "onnx/unsupported.h"

namespace qfuse::onnx {
namespace {

using namespace graph;
using Attribute = proto::AttributeProto;
using Integers = std::vector<std::int64_t>;

// In the order of AutoPad.
constexpr std::array<std::string_view, 4> kAutoPads{"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"};

/// Names each operator's attributes once, for both a Reader and a Writer. An operator that is not
/// listed has none.
template <class Access>
struct Attributes {
  Access& access;

  void operator()(auto& /*op*/) {}
  void operator()(Flatten& op) { access("axis", op.axis); }
  void operator()(Reshape& op) { access("allowzero", op.allow_zero); }
  void operator()(Squeeze& /*op*/) { access.old_axes(); }
  void operator()(Unsqueeze& /*op*/) { access.old_axes(); }
  void operator()(Gather& op) { access("axis", op.axis); }
  void operator()(Transpose& op) { access("perm", op.permutation); }
  void operator()(LeakyRelu& op) { access("alpha", op.alpha); }
  void operator()(Swish& op) { access("alpha", op.alpha); }
  void operator()(Gelu& op) { access("approximate", op.approximation); }

  void operator()(HardSigmoid& op) {
    access("alpha", op.alpha);
    access("beta", op.beta);
  }

  void operator()(Conv& op) {
    window(op.window);
    access("group", op.groups);
  }

  void operator()(Gemm& op) {
    access("alpha", op.alpha);
    access("beta", op.beta);
    access("transA", op.transpose_a);
    access("transB", op.transpose_b);
  }

  void operator()(BatchNorm& op) {
    access("epsilon", op.epsilon);
    access.ignore("momentum");
    access.only("training_mode", {0});
  }

  void operator()(MaxPool& op) {
    pool_window(op.window);
    access.ignore("storage_order");
  }

  void operator()(AveragePool& op) {
    pool_window(op.window);
    access("count_include_pad", op.count_padding);
  }

  void operator()(ReduceMean& op) {
    access.old_axes();
    access("keepdims", op.keep_dims);
    access.ignore("noop_with_empty_axes");  // Empty axes are refused either way.
  }

  void operator()(Cast& op) {
    access.require("to");
    access("to", op.to);
    access.ignore("saturate");  // This and the next apply to 8-bit floats only.
    access.ignore("round_mode");
  }

  void operator()(Quantize& op) {
    quantization(op);
    access.ignore("saturate");
    access.only("precision", {0, type_code(DType::f32)});
  }

  void operator()(Dequantize& op) { quantization(op); }

  void operator()(ShapeOf& op) {
    access("start", op.start);
    access("end", op.end);
  }

  void operator()(Concat& op) {
    access.require("axis");
    access("axis", op.axis);
  }

  void window(WindowAttributes& window) {
    access("kernel_shape", window.kernel);
    access("strides", window.strides);
    access("dilations", window.dilations);
    access("pads", window.pads);
    access("auto_pad", window.auto_pad);
  }

  void pool_window(WindowAttributes& attributes) {
    access.require("kernel_shape");
    window(attributes);
    access("ceil_mode", attributes.ceil_mode);
  }

  void quantization(auto& op) {
    access("axis", op.axis);
    access("output_dtype", op.output_type);
    access.only("block_size", {0});
  }
};

/// Leaves a field at its default where the node lacks the attribute.
class Reader {
 public:
  explicit Reader(const proto::NodeProto& node) : node_(node) {}

  void operator()(std::string_view name, std::int64_t& field) {
    if (const Attribute* found = find(name, Attribute::INT)) field = found->i();
  }
  void operator()(std::string_view name, bool& field) {
    if (const Attribute* found = find(name, Attribute::INT)) field = found->i() != 0;
  }
  void operator()(std::string_view name, float& field) {
    if (const Attribute* found = find(name, Attribute::FLOAT)) field = found->f();
  }
  void operator()(std::string_view name, Integers& field) {
    if (const Attribute* found = find(name, Attribute::INTS))
      field.assign(found->ints().begin(), found->ints().end());
  }
  void operator()(std::string_view name, DType& field) {
    if (const Attribute* found = find(name, Attribute::INT)) field = read_type(found->i());
  }
  void operator()(std::string_view name, std::optional<DType>& field) {
    const Attribute* found = find(name, Attribute::INT);
    if (found && found->i() != 0) field = read_type(found->i());
  }
  void operator()(std::string_view name, AutoPad& field) {
    const Attribute* found = find(name, Attribute::STRING);
    if (!found || found->s().empty()) return;
    const auto* mode = std::ranges::find(kAutoPads, found->s());
    if (mode == kAutoPads.end())
      unsupported("{} is '{}'; expected NOTSET, SAME_UPPER, SAME_LOWER or VALID", name, found->s());
    field = static_cast<AutoPad>(mode - kAutoPads.begin());
  }
  void operator()(std::string_view name, Gelu::Approximation& field) {
    const Attribute* found = find(name, Attribute::STRING);
    if (!found || found->s() == "none") return;
    if (found->s() != "tanh") unsupported("{} is '{}'; expected none or tanh", name, found->s());
    field = Gelu::Approximation::tanh;
  }

  void old_axes() { (*this)("axes", axes_); }
  void ignore(std::string_view name) { known_.insert(name); }

  void only(std::string_view name, const Integers& supported) {
    const Attribute* found = find(name, Attribute::INT);
    if (found && std::ranges::find(supported, found->i()) == supported.end())
      unsupported("{}={} is not supported", name, found->i());
  }

  void require(std::string_view name) const {
    if (!lookup(name)) unsupported("the attribute '{}' is missing", name);
  }

  /// An attribute that nothing has asked for might change the result, so it is refused.
  Operator finish(Op op) const {
    for (const Attribute& attribute : node_.attribute()) {
      if (!known_.contains(attribute.name()))
        unsupported("the attribute '{}' is not supported", attribute.name());
    }
    return {std::move(op), axes_};
  }

 private:
  const Attribute* lookup(std::string_view name) const {
    for (const Attribute& attribute : node_.attribute())
      if (attribute.name() == name) return &attribute;
    return nullptr;
  }

  const Attribute* find(std::string_view name, Attribute::AttributeType type) {
    known_.insert(name);
    const Attribute* found = lookup(name);
    if (found && found->type() != type)
      unsupported("the attribute '{}' is of type {}; expected {}", name,
                  Attribute::AttributeType_Name(found->type()),
                  Attribute::AttributeType_Name(type));
    return found;
  }

  const proto::NodeProto& node_;
  std::set<std::string_view> known_;
  Integers axes_;
};

class Writer {
 public:
  explicit Writer(proto::NodeProto& node) : node_(node) {}

  void operator()(std::string_view name, std::int64_t value) {
    add(name, Attribute::INT).set_i(value);
  }
  void operator()(std::string_view name, bool value) {
    add(name, Attribute::INT).set_i(value ? 1 : 0);
  }
  void operator()(std::string_view name, float value) { add(name, Attribute::FLOAT).set_f(value); }
  void operator()(std::string_view name, const Integers& values) {
    if (!values.empty())
      add(name, Attribute::INTS).mutable_ints()->Add(values.begin(), values.end());
  }
  void operator()(std::string_view name, std::optional<DType> type) {
    if (type) add(name, Attribute::INT).set_i(type_code(*type));
  }
  void operator()(std::string_view name, AutoPad mode) {
    if (mode != AutoPad::none)
      add(name, Attribute::STRING).set_s(std::string(kAutoPads[static_cast<std::size_t>(mode)]));
  }
  void operator()(std::string_view name, Gelu::Approximation approximation) {
    if (approximation == Gelu::Approximation::tanh) add(name, Attribute::STRING).set_s("tanh");
  }

  void old_axes() {}
  void ignore(std::string_view /*name*/) {}
  void only(std::string_view /*name*/, const Integers& /*supported*/) {}
  void require(std::string_view /*name*/) {}

 private:
  Attribute& add(std::string_view name, Attribute::AttributeType type) {
    Attribute& attribute = *node_.add_attribute();
    attribute.set_name(std::string(name));
    attribute.set_type(type);
    return attribute;
  }

  proto::NodeProto& node_;
};

template <class... Kinds>
std::vector<Op> one_of_each(std::type_identity<std::variant<Kinds...>> /*variant*/) {
  return {Kinds{}...};
}

}  // namespace

Operator read_operator(const proto::NodeProto& node) {
  if (has_type(node, "Dropout")) return {Identity{}};
  // The importer supplies the other inputs of these.
  if (has_type(node, "Neg")) return Reader(node).finish(Mul{});
  if (has_type(node, "Max") || has_type(node, "Min")) return Reader(node).finish(Clip{});
  static const std::vector<Op> kDefaults = one_of_each(std::type_identity<Op>());
  const auto found = std::ranges::find_if(
      kDefaults, [&](const Op& op) { return has_type(node, signature(op).name); });
  if (found == kDefaults.end()) unsupported("the operator is not supported");
  Op op = *found;
  Reader reader(node);
  std::visit(Attributes<Reader>{reader}, op);
  return reader.finish(std::move(op));
}

void write_operator(Op op, proto::NodeProto& node) {
  node.set_op_type(std::string(signature(op).name));
  Writer writer(node);
  std::visit(Attributes<Writer>{writer}, op);
}

}  // namespace qfuse::onnx
