#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>

#include "core/error.h"
#include "expand/operators/definitions.h"
#include "expand/terms.h"

namespace qfuse::expand {

/// One composite node, and what stands for its inputs. They are numbered as in ONNX.
class Site {
 public:
  Site(Builder& builder, const graph::Composite& op, Items inputs, std::vector<bool> needed)
      : builder_(builder), op_(op), needed_(std::move(needed)) {
    auto next = inputs.begin();
    for (const bool is_present : op.has_input)
      inputs_.push_back(is_present ? std::optional(std::move(*next++)) : std::nullopt);
    captures_.assign(next, inputs.end());
  }

  Builder& builder() const { return builder_; }
  const graph::Composite& op() const { return op_; }

  std::size_t input_count() const { return inputs_.size(); }
  bool has(std::size_t number) const { return number < inputs_.size() && inputs_[number]; }

  const Item& item(std::size_t number) const {
    if (!has(number)) fail("its input number {} is missing", number);
    return inputs_[number].value();
  }
  const Term& input(std::size_t number) const { return tensor_in(item(number)); }
  std::optional<Term> optional_input(std::size_t number) const {
    return has(number) ? std::optional(input(number)) : std::nullopt;
  }

  const Items& captures() const { return captures_; }

  bool needs(std::size_t output) const { return output < needed_.size() && needed_[output]; }

  template <class Type>
  std::optional<Type> find(std::string_view name) const {
    const auto found = op_.attributes.find(name);
    if (found == op_.attributes.end()) return std::nullopt;
    if (const Type* value = std::get_if<Type>(&found->second)) return *value;
    fail("the attribute '{}' has the wrong type", name);
  }

  template <class Type>
  Type require(std::string_view name) const {
    if (std::optional<Type> value = find<Type>(name)) return *std::move(value);
    fail("the attribute '{}' is missing", name);
  }

  std::int64_t integer(std::string_view name, std::int64_t otherwise) const {
    return find<std::int64_t>(name).value_or(otherwise);
  }
  bool flag(std::string_view name) const { return integer(name, 0) != 0; }
  float real(std::string_view name, float otherwise) const {
    return find<float>(name).value_or(otherwise);
  }
  Integers integers(std::string_view name) const {
    return find<Integers>(name).value_or(Integers{});
  }

  /// The place of its value among `spellings`, of which the first is the default.
  std::size_t choice(std::string_view name,
                     std::initializer_list<std::string_view> spellings) const {
    const std::optional<std::string> value = find<std::string>(name);
    const auto* found = value ? std::ranges::find(spellings, *value) : spellings.begin();
    if (found != spellings.end()) return found - spellings.begin();
    std::string expected;
    for (const std::string_view one : spellings)
      expected += formatted("{}{}", expected.empty() ? "" : " or ", one);
    fail("{} is '{}'; expected {}", name, value.value_or(""), expected);
  }

  const graph::Graph& body(std::string_view name) const { return *op_.bodies.find(name)->second; }

  Items run(std::string_view name, Items arguments) const {
    arguments.insert(arguments.end(), captures_.begin(), captures_.end());
    return run_body(builder_, body(name), arguments);
  }

 private:
  Builder& builder_;
  const graph::Composite& op_;
  std::vector<std::optional<Item>> inputs_;
  Items captures_;
  std::vector<bool> needed_;
};

}  // namespace qfuse::expand
