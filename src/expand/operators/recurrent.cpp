// RNN, GRU and LSTM, unrolled. One product serves the inputs of all steps.

#include <algorithm>
#include <cmath>
#include <functional>

#include "expand/apply.h"
#include "expand/operators/site.h"
#include "expand/padding.h"

namespace qfuse::expand {

using namespace graph;

namespace {

using Activation = std::function<Term(const Term&)>;

/// Those of all directions. Each takes the next alpha or beta, if it has one.
class ActivationReader {
 public:
  explicit ActivationReader(const Site& node)
      : alphas_(node.find<std::vector<float>>("activation_alpha").value_or(std::vector<float>{})),
        betas_(node.find<std::vector<float>>("activation_beta").value_or(std::vector<float>{})) {}

  Activation read(std::string name) {
    for (char& letter : name)
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    if (name == "sigmoid") return plain(Sigmoid{});
    if (name == "tanh") return plain(Tanh{});
    if (name == "relu") return plain(Relu{});
    if (name == "softplus") return plain(Softplus{});
    if (name == "softsign") return [](const Term& x) { return x / (math(Math::Kind::abs, x) + 1); };
    if (name == "leakyrelu") return plain(LeakyRelu{next(alphas_, 0.01F)});
    if (name == "hardsigmoid") return plain(HardSigmoid{next(alphas_, 0.2F), next(betas_, 0.5F)});
    const float alpha = next(alphas_, 1);
    if (name == "thresholdedrelu")
      return [=](const Term& x) { return where(greater(x, alpha), x, 0); };
    if (name == "elu")
      return
          [=](const Term& x) { return where(less(x, 0), math(Math::Kind::expm1, x) * alpha, x); };
    const float beta = next(betas_, name == "affine" ? 0 : 1);
    if (name == "affine") return [=](const Term& x) { return x * alpha + beta; };
    if (name == "scaledtanh")
      return [=](const Term& x) { return apply_op(Tanh{}, {x * beta}) * alpha; };
    fail("the activation '{}' is not one of ONNX's", name);
  }

 private:
  static Activation plain(const Op& op) {
    return [=](const Term& x) { return apply_op(op, {x}); };
  }

  static float next(std::vector<float>& numbers, float otherwise) {
    if (numbers.empty()) return otherwise;
    const float first = numbers.front();
    numbers.erase(numbers.begin());
    return first;
  }

  std::vector<float> alphas_;
  std::vector<float> betas_;
};

/// The weights of one direction. A state is the hidden values [batch, width], and an LSTM's cells.
struct Cell {
  const Site& node;
  std::int64_t direction;
  std::int64_t width;
  Term recurrence;                     ///< [width, gates * width]
  std::optional<Term> recurrent_bias;  ///< Unless it is among the inputs already.
  std::span<const Activation> activations;

  Term gate(const Term& all, std::int64_t first, std::int64_t count = 1) const {
    return slice(all, -1, first * width, (first + count) * width);
  }

  Term activate(std::size_t number, const Term& x) const {
    const std::optional<float> clip = node.find<float>("clip");
    if (!clip) return activations[number](x);
    const Term most = x.builder->number(*clip, x.type());
    return activations[number](apply_op(Clip{}, {x, most * -1, most}));
  }
};

/// From the products of this step's inputs, and the last state.
using Step = Terms (*)(const Cell&, const Term&, const Terms&);

Terms rnn_step(const Cell& cell, const Term& inputs, const Terms& state) {
  return {cell.activate(0, matmul(state[0], cell.recurrence) + inputs)};
}

Terms gru_step(const Cell& cell, const Term& inputs, const Terms& state) {
  const Term& h = state[0];
  const Term gates =
      cell.activate(0, matmul(h, cell.gate(cell.recurrence, 0, 2)) + cell.gate(inputs, 0, 2));
  const Term reset = cell.gate(gates, 1);
  const bool resets_last = cell.node.flag("linear_before_reset");
  Term recalled = matmul(resets_last ? h : h * reset, cell.gate(cell.recurrence, 2));
  if (cell.recurrent_bias) recalled = recalled + *cell.recurrent_bias;
  const Term candidate =
      cell.activate(1, (resets_last ? recalled * reset : recalled) + cell.gate(inputs, 2));
  return {candidate + cell.gate(gates, 0) * (h - candidate)};
}

Terms lstm_step(const Cell& cell, const Term& inputs, const Terms& state) {
  const Term sums = matmul(state[0], cell.recurrence) + inputs;
  const auto gate = [&](std::int64_t number, const Term& cells) {
    Term sum = cell.gate(sums, number);
    if (const std::optional<Term> peepholes = cell.node.optional_input(7))
      sum = sum + cells * cell.gate(pick(*peepholes, 0, cell.direction), number);
    return cell.activate(0, sum);
  };
  const Term input = gate(0, state[1]);
  const Term forget = cell.node.flag("input_forget") ? input * -1 + 1 : gate(2, state[1]);
  const Term cells = forget * state[1] + input * cell.activate(1, cell.gate(sums, 3));
  return {cell.activations[2](cells) * gate(1, cells), cells};
}

class Recurrence {
 public:
  Recurrence(const Site& node, Step step, const std::vector<std::string>& usual_activations)
      : node_(node),
        step_(step),
        is_batch_first_(node.flag("layout")),
        x_(time_first(node.input(0))),
        order_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(order_ == 2 ? 2 : 1),
        width_(node.input(2).length(-1)),
        states_(step == lstm_step ? 2 : 1),
        gates_(step == lstm_step  ? 4
               : step == gru_step ? 3
                                  : 1) {
    require_shape(1, {directions_, gates_ * width_, x_.extent(2)});
    require_shape(2, {directions_, gates_ * node.integer("hidden_size", width_), width_});
    require_shape(3, {directions_, 2 * gates_ * width_});
    require_shape(7, {directions_, 3 * width_});
    const auto names =
        node.find<std::vector<std::string>>("activations").value_or(usual_activations);
    if (names.size() < usual_activations.size()) fail("it has too few activations");
    ActivationReader reader(node);
    for (std::size_t i = 0; i < usual_activations.size() * directions_; ++i)
      activations_.push_back(reader.read(names[i % names.size()]));
  }

  Items run() const {
    std::vector<Terms> results(1 + states_);
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      const Terms own = run(direction);
      for (std::size_t i = 0; i < own.size(); ++i) results[i].push_back(own[i]);
    }
    const Term all = stack(results.front(), 1);
    Items outputs{is_batch_first_ ? move_axis(all, 2, 0) : all};
    for (const Terms& state : std::span(results).subspan(1))
      outputs.emplace_back(stack(state, is_batch_first_ ? 1 : 0));
    return outputs;
  }

 private:
  Term time_first(const Term& x) const {
    require_rank(x, 3);
    return is_batch_first_ ? transpose(x, {1, 0, 2}) : x;
  }

  void require_shape(std::size_t input, const Counts& extents) const {
    if (node_.has(input) && node_.input(input).extents != extents)
      fail("{} does not have the shape {}", node_.input(input).shown(),
           to_string(capacity_of(extents)));
  }

  /// The hidden values of all steps, and the last state.
  Terms run(std::int64_t direction) const {
    Builder& b = node_.builder();
    const auto own = [&](std::size_t input) { return pick(node_.input(input), 0, direction); };
    const std::size_t each = activations_.size() / directions_;
    Cell cell{node_,  direction,
              width_, transpose(own(2), {1, 0}),
              {},     std::span(activations_).subspan(direction * each, each)};
    Term inputs = matmul(x_, transpose(own(1), {1, 0}));
    if (node_.has(3)) {
      Term second = cell.gate(own(3), gates_, gates_);
      if (step_ == gru_step) {
        cell.recurrent_bias = cell.gate(second, 2);
        second = pad(cell.gate(second, 0, 2), 0, width_, 0);
      }
      inputs = inputs + (cell.gate(own(3), 0, gates_) + second);
    }
    Terms state;
    for (std::size_t input = 5; input < 5 + states_; ++input)
      state.push_back(broadcast(node_.has(input)
                                    ? pick(time_first(node_.input(input)), 0, direction)
                                    : b.number(0, x_.type()),
                                {x_.extent(1), width_}));

    const std::int64_t steps = x_.length(0);
    const bool runs_back = order_ == 1 || direction == 1;
    Terms hidden;
    for (std::int64_t i = 0; i < steps; ++i) {
      const std::int64_t time = runs_back ? steps - 1 - i : i;
      Terms next = step_(cell, pick(inputs, 0, time), state);
      hidden.push_back(next.front());
      if (node_.has(4)) {
        const Term counts = unsqueeze(greater(node_.input(4), static_cast<double>(time)), 1);
        hidden.back() = where(counts, next.front(), 0);
        for (std::size_t part = 0; part < states_; ++part)
          next[part] = where(counts, next[part], state[part]);
      }
      state = next;
    }
    if (runs_back) std::ranges::reverse(hidden);
    state.insert(state.begin(), stack(hidden, 0));
    return state;
  }

  const Site& node_;
  Step step_;
  bool is_batch_first_;
  Term x_;
  std::size_t order_;
  std::int64_t directions_;
  std::int64_t width_;
  std::size_t states_;
  std::int64_t gates_;
  std::vector<Activation> activations_;
};

Items rnn(const Site& node) { return Recurrence(node, rnn_step, {"Tanh"}).run(); }
Items gru(const Site& node) { return Recurrence(node, gru_step, {"Sigmoid", "Tanh"}).run(); }
Items lstm(const Site& node) {
  return Recurrence(node, lstm_step, {"Sigmoid", "Tanh", "Tanh"}).run();
}

}  // namespace

Definitions recurrent_operators() {
  const auto attributes = [](std::vector<std::string_view> own) {
    own.insert(own.end(), {"activation_alpha", "activation_beta", "activations", "clip",
                           "direction", "hidden_size", "layout"});
    return own;
  };
  return {{"RNN", rnn, 3, 6, attributes({}), {{}, {}}},
          {"GRU", gru, 3, 6, attributes({"linear_before_reset"}), {{}, {}}},
          {"LSTM", lstm, 3, 8, attributes({"input_forget"}), {{}, {}, {}}}};
}

}  // namespace qfuse::expand
