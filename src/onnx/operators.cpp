#include "onnx/operators.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "onnx/tensors.h"
#include "onnx/unsupported.h"

namespace qfuse::onnx {
namespace {

using namespace graph;
using Attribute = proto::AttributeProto;
using Integers = std::vector<std::int64_t>;

/// Names each operator's attributes once, for both an AttributeReader and a Writer. An operator
/// that is not listed has none.
template <class Access>
struct Attributes {
  Access& access;

  void operator()(auto& /*op*/) {}
  void operator()(Flatten& op) { access("axis", op.axis); }
  void operator()(Reshape& op) { access("allowzero", op.allow_zero); }
  void operator()(Squeeze& /*op*/) { access.old_input("axes"); }
  void operator()(Unsqueeze& /*op*/) { access.old_input("axes"); }
  void operator()(Gather& op) { access("axis", op.axis); }
  void operator()(Transpose& op) { access("perm", op.permutation); }
  void operator()(LeakyRelu& op) { access("alpha", op.alpha); }
  void operator()(Swish& op) { access("alpha", op.alpha); }
  void operator()(Gelu& op) { access("approximate", op.approximation, {"none", "tanh"}); }
  void operator()(Softmax& op) { access("axis", op.axis); }
  void operator()(Split& op) { access("axis", op.axis); }
  void operator()(Pad& op) { access("mode", op.mode, {"constant", "reflect", "edge", "wrap"}); }
  void operator()(Range& /*op*/) { access.ignore("stash_type"); }
  void operator()(ReduceMean& op) { access("keepdims", op.keep_dims); }

  void operator()(HardSigmoid& op) {
    access("alpha", op.alpha);
    access("beta", op.beta);
  }

  void operator()(Conv& op) {
    window(op.window);
    access("group", op.groups);
  }

  void operator()(ConvTranspose& op) {
    window(op.window);
    access("group", op.groups);
    access("output_padding", op.output_padding);
    access("output_shape", op.output_shape);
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

  void operator()(MaxPoolIndices& op) {
    pool_window(op.window);
    access("storage_order", op.column_major);
  }

  void operator()(AveragePool& op) {
    pool_window(op.window);
    access("count_include_pad", op.count_padding);
  }

  void operator()(Reduce& op) {
    access.old_input("axes");
    access("keepdims", op.keep_dims);
    access("noop_with_empty_axes", op.no_axes_mean_none);
  }

  void operator()(ArgExtreme& op) {
    access("axis", op.axis);
    access("keepdims", op.keep_dims);
    access("select_last_index", op.last_of_equals);
  }

  void operator()(TopK& op) {
    access("axis", op.axis);
    access("largest", op.largest);
    access.ignore("sorted");
  }

  void operator()(Normalize& op) {
    access("epsilon", op.epsilon);
    access.ignore("stash_type");  // Statistics are never taken in less than FP32.
    if (op.kind == Normalize::Kind::layer) access("axis", op.axis);
    if (op.kind != Normalize::Kind::group) return;
    access.require("num_groups");
    access("num_groups", op.groups);
  }

  void operator()(Combine& op) {
    bool is_fmod = op.kind == Combine::Kind::fmod;
    if (!is_fmod && op.kind != Combine::Kind::mod) return;
    access("fmod", is_fmod);
    op.kind = is_fmod ? Combine::Kind::fmod : Combine::Kind::mod;
  }

  void operator()(MoveBlocks& op) {
    access.require("blocksize");
    access("blocksize", op.size);
    access("mode", op.order, {"DCR", "CRD"});
  }

  void operator()(Resize& op) {
    access("mode", op.mode, {"nearest", "linear", "cubic"});
    access("coordinate_transformation_mode", op.coordinates,
           {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
            "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    access("nearest_mode", op.rounding,
           {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    access("keep_aspect_ratio_policy", op.aspect, {"stretch", "not_larger", "not_smaller"});
    access("axes", op.axes);
    access("antialias", op.antialias);
    access("exclude_outside", op.exclude_outside);
    access("cubic_coeff_a", op.cubic_coefficient);
    access("extrapolation_value", op.extrapolation);
  }

  void operator()(Cast& op) {
    access.require("to");
    access("to", op.to);
    access.ignore("saturate");  // This and the next apply to 8-bit floats, which a Q gives.
    access.ignore("round_mode");
  }

  void operator()(Quantize& op) {
    quantization(op);
    access("saturate", op.saturate);
    // The default depends on the scale, so the exporter decides whether to state FP32.
    std::optional<DType> precision;
    if (op.precision != DType::f32) precision = op.precision;
    access("precision", precision);
    op.precision = precision.value_or(DType::f32);
  }

  void operator()(IntegerProduct& op) {
    if (op.kind == IntegerProduct::Kind::conv) (*this)(op.conv);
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
    access("auto_pad", window.auto_pad, {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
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
  void operator()(std::string_view name, auto choice, Spellings spellings) {
    if (const auto index = static_cast<std::size_t>(choice); index > 0)
      add(name, Attribute::STRING).set_s(std::string(spellings.begin()[index]));
  }

  void old_input(std::string_view /*name*/) {}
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

template <class Kind>
void add_each_kind(std::vector<Op>& ops) {
  if constexpr (requires { Kind::kSignatures; }) {
    for (std::size_t i = 0; i < Kind::kSignatures.size(); ++i)
      ops.emplace_back(Kind{static_cast<typename Kind::Kind>(i)});
  } else if constexpr (!OneOf<Kind, ReduceMean,
                              Pow>) {  // Passes make these of a Reduce or Combine.
    ops.emplace_back(Kind{});
  }
}

template <class... Kinds>
std::vector<Op> one_of_each(std::type_identity<std::variant<Kinds...>> /*variant*/) {
  std::vector<Op> ops;
  (add_each_kind<Kinds>(ops), ...);
  return ops;
}

}  // namespace

Op find_operator(const proto::NodeProto& node) {
  static const std::vector<Op> kDefaults = one_of_each(std::type_identity<Op>());
  const auto found = std::ranges::find_if(
      kDefaults, [&](const Op& op) { return has_type(node, signature(op).name); });
  if (found == kDefaults.end()) unsupported("the operator is not supported");
  return *found;
}

void read_attributes_into(AttributeReader& reader, Op& op) {
  std::visit(Attributes<AttributeReader>{reader}, op);
}

void write_precision(DType precision, proto::NodeProto& node) {
  Writer writer(node);
  writer("precision", std::optional(precision));
}

void write_operator(Op op, proto::NodeProto& node) {
  node.set_op_type(std::string(signature(op).name));
  Writer writer(node);
  std::visit(Attributes<Writer>{writer}, op);
  if (is<Split>(op) && node.input_size() == 1) writer("num_outputs", std::get<Split>(op).parts);
}

}  // namespace qfuse::onnx
