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

/// For both an AttributeReader and a Writer.
void visit_attributes(Op& op, auto& access) {
  std::visit(
      [&](auto& kind) {
        if constexpr (requires { kind.attributes(access); }) kind.attributes(access);
      },
      op);
}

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
  } else if constexpr (!Internal<Kind> && !OneOf<Kind, ReduceMean, Pow>) {
    // Passes make those two of a Reduce or Combine.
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
  if (found == kDefaults.end())
    unsupported("the operator is not supported{}",
                is_standard_domain(node.domain())
                    ? ""
                    : ", and no custom operator of that name is registered");
  return *found;
}

void read_attributes_into(AttributeReader& reader, Op& op) { visit_attributes(op, reader); }

void write_precision(DType precision, proto::NodeProto& node) {
  Writer writer(node);
  writer("precision", std::optional(precision));
}

void write_operator(Op op, proto::NodeProto& node) {
  node.set_op_type(std::string(signature(op).name));
  Writer writer(node);
  visit_attributes(op, writer);
  if (is<Split>(op) && node.input_size() == 1) writer("num_outputs", std::get<Split>(op).parts);
}

}  // namespace qfuse::onnx
