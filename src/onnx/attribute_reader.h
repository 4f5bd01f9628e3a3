#pragma once

#include <qfuse_onnx.pb.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/tensors.h"
#include "onnx/unsupported.h"

namespace qfuse::onnx {

/// The spellings of an enumeration's values, in their order. The first is the default.
using Spellings = std::initializer_list<std::string_view>;

/// Leaves a field at its default where the node lacks the attribute.
class AttributeReader {
 public:
  using Attribute = proto::AttributeProto;
  using Integers = std::vector<std::int64_t>;

  explicit AttributeReader(const proto::NodeProto& node) : node_(node) {}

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
  void operator()(std::string_view name, std::vector<float>& field) {
    if (const Attribute* found = find(name, Attribute::FLOATS))
      field.assign(found->floats().begin(), found->floats().end());
  }
  void operator()(std::string_view name, std::string& field) {
    if (const Attribute* found = find(name, Attribute::STRING)) field = found->s();
  }
  void operator()(std::string_view name, DType& field) {
    if (const Attribute* found = find(name, Attribute::INT)) field = read_type(found->i());
  }
  void operator()(std::string_view name, std::optional<DType>& field) {
    const Attribute* found = find(name, Attribute::INT);
    if (found && found->i() != 0) field = read_type(found->i());
  }
  template <class Enumeration>
  void operator()(std::string_view name, Enumeration& field, Spellings spellings) {
    field = static_cast<Enumeration>(choice(name, spellings));
  }

  template <class Field>
  Field get(std::string_view name, Field otherwise) {
    (*this)(name, otherwise);
    return otherwise;
  }

  template <class Field>
  Field required(std::string_view name) {
    require(name);
    return get(name, Field{});
  }

  /// A list that newer opsets take as the second input.
  void old_input(std::string_view name) { (*this)(name, old_input_); }
  const Integers& old_input() const { return old_input_; }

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
  void finish() const {
    for (const Attribute& attribute : node_.attribute()) {
      if (!known_.contains(attribute.name()))
        unsupported("the attribute '{}' is not supported", attribute.name());
    }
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

 private:
  const Attribute* lookup(std::string_view name) const {
    for (const Attribute& attribute : node_.attribute())
      if (attribute.name() == name) return &attribute;
    return nullptr;
  }

  std::size_t choice(std::string_view name, Spellings spellings) {
    const Attribute* found = find(name, Attribute::STRING);
    if (!found || found->s().empty()) return 0;
    std::string expected;
    for (std::size_t i = 0; i < spellings.size(); ++i) {
      if (spellings.begin()[i] == found->s()) return i;
      if (i > 0) expected += i + 1 < spellings.size() ? ", " : " or ";
      expected += spellings.begin()[i];
    }
    unsupported("{} is '{}'; expected {}", name, found->s(), expected);
  }

  const proto::NodeProto& node_;
  std::set<std::string_view> known_;
  Integers old_input_;
};

}  // namespace qfuse::onnx
