#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/ir/stage.h"

namespace qfuse::plan {

/// One kernel launch: stages joined by views. It gives the results that its stages give when they
/// run apart, one after the other. Lowering makes layers of one stage, and plan/fuse joins them.
struct Layer {
  /// The stage alone, with all its outputs stored.
  Layer(Stage stage);  // NOLINT(google-explicit-constructor)
  Layer(std::string name, std::vector<Stage> stages, std::string_view kind = {});

  std::string name;
  /// A stage reads memory, or the outputs of stages before it.
  std::vector<Stage> stages;
  /// What reports call it, if the word for its main stage would not do. A string literal.
  std::string_view kind;

  const Stage& head() const { return stages.front(); }

  /// Null unless that operation is all that it does.
  template <class Kind>
  const Kind* as() const {
    return stages.size() == 1 ? head().as<Kind>() : nullptr;
  }

  /// What the launch reads from memory is this, and the operands.
  const View& input() const { return head().input; }
  /// Stage after stage: its input if that is a further tensor, then its operands.
  std::vector<View> operands() const;

  /// What the launch stores, stage after stage.
  std::vector<View> outputs() const;
  const View& first_output() const;
  const View& last_output() const;

  std::vector<std::string> nodes() const;

  /// The stage before `reader` that computes a view of the latter's, or null if it is in memory.
  const Stage* producer_of(const View& view, const Stage& reader) const;
  const Stage* source_of(const Stage& reader) const { return producer_of(reader.input, reader); }
  bool computes_an_operand_of(const Stage& reader) const;

  /// Whether it has several stages, of which none reads another's output.
  bool is_side_by_side() const;
};

/// A layer for each stage.
std::vector<Layer> apart(std::span<const Stage> stages);

}  // namespace qfuse::plan
