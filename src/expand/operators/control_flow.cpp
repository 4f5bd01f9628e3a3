// If, Loop and Scan. What shapes decide is folded or unrolled. Where the data decides, a run
// computes every branch and iteration, and keeps the results that count: so it never waits for the
// host, and can be captured in a CUDA graph.

#include <algorithm>
#include <utility>

#include "core/limits.h"
#include "expand/operators/paste_masks.h"
#include "expand/operators/site.h"
#include "expand/padding.h"
#include "expand/sizes.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// For a loop that the model does not bound by kNaturalIterations.
constexpr std::int64_t kDefaultIterations = 32;
constexpr std::int64_t kNaturalIterations = 256;

Term flag_of(Builder& b, const Count& condition) {
  return tensor_of(b, {condition}, {}, DType::boolean);
}

Count decision(const Term& condition) {
  if (condition.known()) condition.builder->decisions.push_back(condition.id);
  return number_of(condition);
}

/// While it lives, what the builder adds counts only where `condition` holds too.
class Guard {
 public:
  Guard(Builder& builder, const Count& condition)
      : builder_(builder), guard_(builder.guard), place_(builder.place) {
    if (condition != 1)
      builder.guard =
          flag_of(builder, minimum(builder, condition, guard_ ? number_of(*guard_) : 1));
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;
  ~Guard() {
    builder_.guard = std::move(guard_);
    builder_.place = std::move(place_);
  }

 private:
  Builder& builder_;
  std::optional<Term> guard_;
  Builder::Place place_;
};

Items run_if(const Site& node, const Count& condition, std::string_view body, Items arguments) {
  const Guard guard(node.builder(), condition);
  return node.run(body, std::move(arguments));
}

Term either(const Count& condition, const Term& chosen, const Term& otherwise) {
  Builder& b = *chosen.builder;
  if (chosen.id == otherwise.id && chosen.extents == otherwise.extents) return chosen;
  if (chosen.rank() != otherwise.rank())
    fail("the data decides between {} and {}; expected the same rank", chosen.shown(),
         otherwise.shown());
  Counts extents;
  for (std::size_t axis = 0; axis < chosen.rank(); ++axis)
    extents.push_back(choose(b, condition, chosen.extents[axis], otherwise.extents[axis]));
  // A side without elements has none to choose.
  if (element_count(capacity_of(chosen.extents)) == 0) return fitted(otherwise, extents);
  if (element_count(capacity_of(otherwise.extents)) == 0) return fitted(chosen, extents);
  return where(flag_of(b, condition), fitted(chosen, extents), fitted(otherwise, extents));
}

Item either(const Count& condition, const Item& chosen, const Item& otherwise) {
  if (condition == 1) return chosen;
  const Terms* first = std::get_if<Terms>(&chosen);
  const Terms* second = std::get_if<Terms>(&otherwise);
  if (!first || !second) return either(condition, tensor_in(chosen), tensor_in(otherwise));
  if (first->size() != second->size())
    fail("the data decides the length of a sequence; expected one that the shapes decide");
  Terms merged;
  for (std::size_t i = 0; i < first->size(); ++i)
    merged.push_back(either(condition, (*first)[i], (*second)[i]));
  return merged;
}

Items if_node(const Site& node) {
  const Count condition = decision(node.input(0));
  if (condition.is_fixed()) return node.run(condition == 0 ? "else_branch" : "then_branch", {});
  Items results = run_if(node, condition, "then_branch", {});
  const Items others = run_if(node, 1 - condition, "else_branch", {});
  for (std::size_t i = 0; i < results.size(); ++i)
    results[i] = either(condition, results[i], others[i]);
  return results;
}

/// What the iterations gave for one of the body's outputs. With none, the file tells the shape.
Term stacked(const Site& node, const Terms& slices, std::size_t output, std::int64_t axis) {
  if (!slices.empty()) return stack(slices, axis);
  const Graph& body = node.body("body");
  const auto& [value, declared] = body.outputs()[output];
  Shape shape{0};
  for (const Dimension& dimension : declared.value_or(std::vector<Dimension>{}))
    shape.push_back(dimension.extent.value_or(0));
  return move_axis(node.builder().constant(Tensor(body.type(value), shape)), 0, axis);
}

class Loop {
 public:
  explicit Loop(const Site& node) : node_(node), b_(node.builder()) {
    for (std::size_t i = 2; i < node.input_count(); ++i) carried_.push_back(node.item(i));
    results_ = carried_;
    slices_.resize(node.body("body").outputs().size() - 1 - carried_.size());
    if (node.has(0)) trips_ = decision(node.input(0));
    if (node.has(1)) is_running_ = decision(node.input(1));
  }

  Items run() && {
    const std::int64_t bound = b_.bounds().max_iterations.value_or(
        trips_.most() <= kNaturalIterations ? trips_.most() : kDefaultIterations);
    for (std::int64_t i = 0;; ++i) {
      is_running_ = minimum(b_, is_running_, is_less(b_, i, trips_));
      if (is_running_ == 0) break;
      if (i == limits::kIterations && is_running_ == 1)
        fail("it does not end within {} iterations, which is qfuse's limit", i);
      if (i >= bound && is_running_ != 1) {
        checked(b_, is_running_, 0, 0,
                formatted("it does not end within {} iterations, the bound that the engine was "
                          "built for\n  help: raise it with --max-iterations",
                          i));
        break;
      }
      if (!iterate(i)) break;
    }
    for (std::size_t i = 0; i < slices_.size(); ++i) {
      const Term all = stacked(node_, slices_[i], 1 + carried_.size() + i, 0);
      Counts extents = all.extents;
      extents.front() = iterations_;
      results_.emplace_back(fitted(all, extents));
    }
    return std::move(results_);
  }

 private:
  /// False if it cannot be built, such as for an index beyond the end, and a run may never get
  /// there.
  bool iterate(std::int64_t number) {
    Items arguments{b_.integer(number), b_.integer(1, DType::boolean)};
    arguments.insert(arguments.end(), carried_.begin(), carried_.end());
    Items outputs;
    try {
      outputs = run_if(node_, is_running_, "body", std::move(arguments));
      if (number > 0) require_slices_like_the_first(outputs);
    } catch (const Error& error) {
      if (number == 0 || is_running_ == 1) throw;
      checked(b_, is_running_, 0, 0, error.what());
      return false;
    }
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      carried_[i] = outputs[1 + i];
      results_[i] = either(is_running_, carried_[i], results_[i]);
    }
    for (std::size_t i = 0; i < slices_.size(); ++i)
      slices_[i].push_back(tensor_in(outputs[1 + carried_.size() + i]));
    iterations_ = iterations_ + is_running_;
    is_running_ = minimum(b_, is_running_, decision(tensor_in(outputs.front())));
    return true;
  }

  void require_slices_like_the_first(const Items& outputs) const {
    for (std::size_t i = 0; i < slices_.size(); ++i) {
      const Term& first = slices_[i].front();
      const Term& next = tensor_in(outputs[1 + carried_.size() + i]);
      if (!first.is_open() && !next.is_open() && first.extents != next.extents)
        fail("its body gives {}, and later {}; expected one shape", first.shown(), next.shown());
    }
  }

  const Site& node_;
  Builder& b_;
  Count trips_ = INT64_MAX;
  Count is_running_ = 1;
  Count iterations_;
  Items carried_;  ///< As if every iteration counted, which keeps a counter known.
  Items results_;
  std::vector<Terms> slices_;
};

Items loop(const Site& node) {
  if (const std::optional<Term> masks = paste_masks(node)) return {*masks};
  return Loop(node).run();
}

Items scan(const Site& node) {
  const std::size_t scanned = node.require<std::int64_t>("num_scan_inputs");
  const std::size_t states = node.input_count() - scanned;
  const auto setting = [&](std::string_view name, std::size_t number) {
    const Integers all = node.integers(name);
    return number < all.size() ? all[number] : 0;
  };
  const std::int64_t steps = node.input(states).length(setting("scan_input_axes", 0));
  if (steps > limits::kIterations)
    fail("it has {} iterations; qfuse's limit is {}", steps, limits::kIterations);

  Items state;
  for (std::size_t i = 0; i < states; ++i) state.push_back(node.item(i));
  std::vector<Terms> slices(node.body("body").outputs().size() - states);
  for (std::int64_t step = 0; step < steps; ++step) {
    for (std::size_t i = 0; i < scanned; ++i) {
      const Term& x = node.input(states + i);
      const std::int64_t axis = setting("scan_input_axes", i);
      if (x.length(axis) != steps) fail("{} does not have {} steps", x.shown(), steps);
      state.emplace_back(
          pick(x, axis, setting("scan_input_directions", i) != 0 ? steps - 1 - step : step));
    }
    state = node.run("body", std::move(state));
    for (std::size_t i = 0; i < slices.size(); ++i)
      slices[i].push_back(tensor_in(state[states + i]));
    state.resize(states);
  }
  for (std::size_t i = 0; i < slices.size(); ++i) {
    if (setting("scan_output_directions", i) != 0) std::ranges::reverse(slices[i]);
    state.emplace_back(stacked(node, slices[i], states + i, setting("scan_output_axes", i)));
  }
  return state;
}

}  // namespace

Definitions control_flow_operators() {
  return {{"If", if_node, 1, 1, {"else_branch", "then_branch"}, {}},
          {"Loop", loop, 0, SIZE_MAX, {"body"}, {}},
          {"Scan",
           scan,
           1,
           SIZE_MAX,
           {"body", "num_scan_inputs", "scan_input_axes", "scan_input_directions",
            "scan_output_axes", "scan_output_directions"},
           {}}};
}

}  // namespace qfuse::expand
