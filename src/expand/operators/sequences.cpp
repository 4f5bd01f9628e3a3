// A sequence is a list that the build keeps. No run sees one.

#include <algorithm>

#include "expand/apply.h"
#include "expand/operators/site.h"
#include "expand/sizes.h"

namespace qfuse::expand {

using namespace graph;

namespace {

Terms sequence_of(const Site& node) {
  if (const Terms* sequence = std::get_if<Terms>(&node.item(0))) return *sequence;
  fail("its input is a tensor; expected a sequence");
}

/// `most` is the last place that the operator takes, and also the default.
std::ptrdiff_t place_in(const Terms& sequence, const std::optional<Term>& position,
                        std::int64_t most) {
  const std::int64_t given = position ? fixed_integer(*position) : most;
  const std::int64_t place = given < 0 ? given + std::ssize(sequence) : given;
  if (place < 0 || place > most)
    fail("position {} lies outside a sequence of {} tensors", given, sequence.size());
  return place;
}

Items sequence_empty(const Site& /*node*/) { return {Item(Terms{})}; }

Items sequence_construct(const Site& node) {
  Terms sequence;
  for (std::size_t i = 0; i < node.input_count(); ++i) sequence.push_back(node.input(i));
  return {Item(sequence)};
}

Items sequence_insert(const Site& node) {
  Terms sequence = sequence_of(node);
  const std::ptrdiff_t place = place_in(sequence, node.optional_input(2), std::ssize(sequence));
  sequence.insert(sequence.begin() + place, node.input(1));
  return {Item(sequence)};
}

Items sequence_erase(const Site& node) {
  Terms sequence = sequence_of(node);
  sequence.erase(sequence.begin() +
                 place_in(sequence, node.optional_input(1), std::ssize(sequence) - 1));
  return {Item(sequence)};
}

Items sequence_at(const Site& node) {
  const Terms sequence = sequence_of(node);
  if (!node.input(1).known()) return {gather(stack(sequence, 0), node.input(1), 0)};
  return {sequence[place_in(sequence, node.input(1), std::ssize(sequence) - 1)]};
}

Items sequence_length(const Site& node) {
  return {node.builder().integer(std::ssize(sequence_of(node)))};
}

Items split_to_sequence(const Site& node) {
  const Term& x = node.input(0);
  const std::int64_t axis = node.integer("axis", 0);
  Terms parts;
  if (node.has(1) && node.input(1).rank() > 0) {
    for (std::int64_t part = 0, count = node.input(1).length(0); part < count; ++part)
      parts.push_back(apply_op(Split{axis, part, count}, {x, node.input(1)}));
    return {Item(parts)};
  }
  const std::int64_t each = node.has(1) ? fixed_integer(node.input(1)) : 1;
  if (each < 1) fail("it splits into parts of length {}", each);
  const bool keeps_axis = node.has(1) || node.integer("keepdims", 1) != 0;
  for (std::int64_t first = 0; first < x.length(axis); first += std::min(each, x.length(axis)))
    parts.push_back(keeps_axis ? slice(x, axis, first, first + std::min(each, x.length(axis)))
                               : pick(x, axis, first));
  return {Item(parts)};
}

Items concat_from_sequence(const Site& node) {
  const auto axis = node.require<std::int64_t>("axis");
  return {node.flag("new_axis") ? stack(sequence_of(node), axis) : concat(sequence_of(node), axis)};
}

}  // namespace

Definitions sequence_operators() {
  const Output sequence{.is_sequence = true};
  return {
      {"SequenceEmpty", sequence_empty, 0, 0, {"dtype"}, {sequence}},
      {"SequenceConstruct", sequence_construct, 1, SIZE_MAX, {}, {sequence}},
      {"SequenceInsert", sequence_insert, 2, 3, {}, {{.like = 1, .is_sequence = true}}},
      {"SequenceErase", sequence_erase, 1, 2, {}, {sequence}},
      {"SequenceAt", sequence_at, 2, 2},
      {"SequenceLength", sequence_length, 1, 1, {}, {{.type = DType::i64, .is_run_time = false}}},
      {"SplitToSequence", split_to_sequence, 1, 2, {"axis", "keepdims"}, {sequence}},
      {"ConcatFromSequence", concat_from_sequence, 1, 1, {"axis", "new_axis"}}};
}

}  // namespace qfuse::expand
