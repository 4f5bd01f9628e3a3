// The parts of a transformer that ONNX and ONNX Runtime each write as one node.

#include <cmath>
#include <limits>

#include "core/elements.h"
#include "expand/apply.h"
#include "expand/operators/site.h"
#include "expand/padding.h"
#include "graph/infer.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// From [batch, tokens, heads * width] to [batch, heads, tokens, width].
Term split_heads(const Term& x, std::int64_t heads) {
  require_rank(x, 3);
  if (heads < 1 || x.length(2) % heads != 0)
    fail("{} does not split into {} heads", x.shown(), heads);
  return transpose(reshape(x, {x.extent(0), x.extent(1), heads, x.length(2) / heads}),
                   {0, 2, 1, 3});
}

Term merge_heads(const Term& x) {
  return reshape(transpose(x, {0, 2, 1, 3}), {x.extent(0), x.extent(2), x.length(1) * x.length(3)});
}

/// Repeats each head of keys or values for the queries' heads that share it.
Term for_all_heads(const Term& x, std::int64_t heads) {
  const std::int64_t own = x.length(1);
  if (own == heads || own == 1) return x;
  if (own == 0 || heads % own != 0) fail("{} heads cannot share those of {}", heads, x.shown());
  return gather(x, x.builder->iota(heads) / x.builder->integer(heads / own), 1);
}

Term logits_of(const Term& queries, const Term& keys, float scale) {
  require_rank(queries, 4);
  require_rank(keys, 4);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(queries.length(3)));
  return matmul(queries * scale, transpose(for_all_heads(keys, queries.length(1)), {0, 1, 3, 2}));
}

/// For each query and key, how far the key lies ahead. The first query is at key number `offset`.
Term lead_of_keys(const Term& logits, const Term& offset) {
  Builder& b = *logits.builder;
  return numbers_below(b, logits.extent(3)) -
         (unsqueeze(numbers_below(b, logits.extent(2)), 1) + offset);
}

/// What ONNX's Attention adds to its logits: the mask, and -infinity for each key out of reach.
std::optional<Term> attention_bias(const Site& node, const Term& logits) {
  Builder& b = node.builder();
  std::optional<Term> bias;
  const auto allow = [&](const Term& flags) {
    bias = where(flags, bias.value_or(b.number(0, logits.type())), -HUGE_VAL);
  };
  if (const std::optional<Term> mask = node.optional_input(3)) {
    const bool has_flags = mask->type() == DType::boolean;
    const std::int64_t lacking = mask->is_open() ? 0 : logits.length(3) - mask->length(-1);
    const Term whole = pad(has_flags ? *mask : cast(*mask, logits.type()), -1,
                           std::max<std::int64_t>(lacking, 0), has_flags ? 0 : -HUGE_VAL);
    if (has_flags)
      allow(whole);
    else
      bias = whole;
  }
  Term offset = b.integer(node.has(4) ? node.input(4).length(2) : 0);
  if (node.has(6)) {
    const Term lengths = along_axis(node.input(6), 0, 4);
    offset = lengths - b.integer(logits.length(2));
    allow(less(numbers_below(b, logits.extent(3)), lengths));
  }
  const std::int64_t ahead = node.flag("is_causal") ? 0 : node.integer("right_window_size", -1);
  const std::int64_t behind = node.integer("left_window_size", -1);
  if (ahead >= 0) allow(negated(greater(lead_of_keys(logits, offset), b.integer(ahead))));
  if (behind >= 0) allow(negated(less(lead_of_keys(logits, offset), b.integer(-behind))));
  return bias;
}

Items attention(const Site& node) {
  const bool has_heads = node.input(0).rank() == 4;
  const auto heads_of = [&](std::size_t input, std::string_view count) {
    return has_heads ? node.input(input)
                     : split_heads(node.input(input), node.require<std::int64_t>(count));
  };
  const Term queries = heads_of(0, "q_num_heads");
  Term keys = heads_of(1, "kv_num_heads");
  Term values = heads_of(2, "kv_num_heads");
  require_rank(queries, 4);
  require_rank(values, 4);
  if (node.has(4) || node.has(5)) {
    keys = concat({node.input(4), keys}, 2);
    values = concat({node.input(5), values}, 2);
  }

  // The steps that the fourth output can show. Halves would lose the small differences of logits.
  const auto widened = [&](const Term& x) {
    require_rank(x, 4);
    return cast(for_all_heads(x, queries.length(1)), DType::f32);
  };
  Terms steps{logits_of(widened(queries), widened(keys), node.real("scale", 0))};
  const float cap = node.real("softcap", 0);
  steps.push_back(cap > 0 ? apply_op(Tanh{}, {steps.back() / cap}) * cap : steps.back());
  const std::optional<Term> bias = attention_bias(node, steps.back());
  steps.push_back(bias ? steps.back() + *bias : steps.back());
  steps.push_back(apply_op(Softmax{}, {steps.back()}));
  Term result = cast(matmul(steps.back(), widened(values)), queries.type());
  // A query that may see no key attends to nothing.
  if (bias && bias->rank() > 0 &&
      (node.has(3) || node.has(6) || node.integer("left_window_size", -1) >= 0)) {
    const Term sees_a_key = greater(reduce(Reduce::Kind::max, *bias, {-1}), -HUGE_VAL);
    for (Term* rows : {&result, &steps.back()}) *rows = where(sees_a_key, *rows, 0);
  }
  const std::int64_t shown = node.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown > 3) fail("qk_matmul_output_mode is {}; expected 0 to 3", shown);
  // There ONNX Runtime has the lowest number for a key that flags hide.
  if (shown == 2 && node.has(3) && node.input(3).type() == DType::boolean)
    steps[2] = combine(Combine::Kind::max, steps[2], std::numeric_limits<float>::lowest());
  return {has_heads ? result : merge_heads(result), keys, values,
          cast(steps[shown], queries.type())};
}

/// Which keys count, from any of the forms that ONNX Runtime's mask has.
Term visible_keys(const Term& mask, const Term& logits) {
  const std::int64_t batch = logits.length(0);
  if (mask.rank() == 2) return greater(reshape(mask, {batch, 1, 1, mask.extent(1)}), 0);
  if (mask.rank() == 3) return greater(unsqueeze(mask, 1), 0);
  if (mask.extents != Counts{batch} && mask.extents != Counts{2 * batch})
    fail("the mask {} has a form that qfuse does not know", mask.shown());
  const Term key = cast(numbers_below(*mask.builder, logits.extent(3)), mask.type());
  const Term before_end = less(key, along_axis(slice(mask, 0, 0, batch), 0, 4));
  if (mask.length(0) == batch) return before_end;
  return both(before_end, negated(less(key, along_axis(slice(mask, 0, batch, 2 * batch), 0, 4))));
}

/// The inputs have their heads apart. `mask` and `bias` are numbers of the node's inputs.
Term attend_as_ort(const Site& node, const Terms& inputs, std::size_t mask, std::size_t bias) {
  Term logits = logits_of(inputs[0], inputs[1], node.real("scale", 0));
  if (node.has(bias)) logits = logits + node.input(bias);
  if (node.has(mask))
    logits = logits + where(visible_keys(node.input(mask), logits),
                            node.builder().number(0, logits.type()),
                            node.real("mask_filter_value", -10000));
  if (node.flag("unidirectional"))
    logits = where(less(lead_of_keys(logits, node.builder().integer(0)), 1), logits, -HUGE_VAL);
  return merge_heads(matmul(apply_op(Softmax{}, {logits}), inputs[2]));
}

Items ort_attention(const Site& node) {
  if (node.has(4) || node.flag("do_rotary")) fail("a past state and do_rotary are not supported");
  Integers widths = node.integers("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, node.input(1).length(1) / 3);
  if (widths.size() != 3) fail("qkv_hidden_sizes has {} numbers; expected 3", widths.size());
  Term all = matmul(node.input(0), node.input(1));
  if (node.has(2)) all = all + node.input(2);
  Terms inputs;
  for (std::int64_t part = 0; part < 3; ++part)
    inputs.push_back(
        split_heads(apply_op(Split{2, part, 3}, {all, node.builder().integers(widths)}),
                    node.require<std::int64_t>("num_heads")));
  return {attend_as_ort(node, inputs, 3, 5)};
}

Items multi_head_attention(const Site& node) {
  Terms inputs;
  std::int64_t first = 0;
  for (const std::size_t number : {0, 1, 2}) {
    Term x = node.input(number);
    if (x.rank() == 3 && node.has(3)) x = x + slice(node.input(3), 0, first, first + x.length(2));
    first += x.length(-1) * (x.rank() == 4 ? x.length(1) : 1);
    inputs.push_back(x.rank() == 4 ? x : split_heads(x, node.require<std::int64_t>("num_heads")));
  }
  return {attend_as_ort(node, inputs, 4, 5)};
}

Items rotary_embedding(const Site& node) {
  const Term& given = node.input(0);
  const Term heads =
      given.rank() == 4 ? given : split_heads(given, node.require<std::int64_t>("num_heads"));
  const Term x = cast(heads, DType::f32);
  const std::int64_t asked = node.integer("rotary_embedding_dim", 0);
  const std::int64_t turned = asked > 0 ? asked : x.length(3);
  if (turned % 2 != 0 || turned > x.length(3))
    fail("it cannot turn {} numbers of {}", turned, x.shown());
  const auto angles = [&](std::size_t input) {
    const Term table = slice(cast(node.input(input), DType::f32), -1, 0, turned / 2);
    return unsqueeze(node.has(3) ? gather(table, node.input(3), 0) : table, 1);
  };
  const bool alternates = node.flag("interleaved");
  const Term real = alternates ? slice(x, 3, 0, turned, 2) : slice(x, 3, 0, turned / 2);
  const Term imaginary = alternates ? slice(x, 3, 1, turned, 2) : slice(x, 3, turned / 2, turned);
  const Term cos = angles(1);
  const Term sin = angles(2);
  Counts extents = x.extents;
  extents.back() = turned;
  Term result = reshape(
      stack({real * cos - imaginary * sin, real * sin + imaginary * cos}, alternates ? 4 : 3),
      extents);
  if (turned < x.length(3)) result = concat({result, slice(x, 3, turned, INT64_MAX)}, 3);
  return {cast(given.rank() == 4 ? result : merge_heads(result), given.type())};
}

/// The result, and the inverse of each row's root mean square.
Terms by_root_mean_square(const Term& given, const Term& scale, std::int64_t axis, float epsilon) {
  const Term x = cast(given, DType::f32);
  Integers axes;
  double length = 1;
  for (auto i = static_cast<std::int64_t>(resolve_axis(axis, x.rank())); i < std::ssize(x.extents);
       ++i)
    length *= static_cast<double>(x.length(axes.emplace_back(i)));
  // Its root is what reaches memory, where a sum of squares would overflow FP16.
  const Term norm = reduce(Reduce::Kind::l2, x, axes);
  const Term root = math(Math::Kind::sqrt, norm * norm / length + epsilon);
  return {cast(x / root * cast(scale, DType::f32), scale.type()),
          x.builder->number(1, DType::f32) / root};
}

Items rms_normalization(const Site& node) {
  const Terms results = by_root_mean_square(node.input(0), node.input(1), node.integer("axis", -1),
                                            node.real("epsilon", 1e-5F));
  return {results.begin(), results.end()};
}

Items skip_rms_normalization(const Site& node) {
  Term sum = node.input(0) + node.input(1);
  if (node.has(3)) sum = sum + node.input(3);
  const Terms results = by_root_mean_square(sum, node.input(2), -1, node.real("epsilon", 1e-12F));
  return {results[0], broadcast(node.builder().number(0, DType::f32), results[1].extents),
          results[1], sum};
}

}  // namespace

Definitions attention_operators() {
  constexpr std::string_view kOrt = "com.microsoft";
  const Output floats{DType::f32};
  return {{"Attention",
           attention,
           3,
           7,
           {"is_causal", "kv_num_heads", "left_window_size", "q_num_heads", "qk_matmul_output_mode",
            "right_window_size", "scale", "softcap", "softmax_precision"},
           {{}, {.like = 1}, {.like = 2}, {}},
           23},
          {"RotaryEmbedding",
           rotary_embedding,
           3,
           4,
           {"interleaved", "num_heads", "rotary_embedding_dim"},
           {{}},
           23},
          {"RMSNormalization",
           rms_normalization,
           2,
           2,
           {"axis", "epsilon", "stash_type"},
           {{.like = 1}},
           23},
          {"SimplifiedLayerNormalization",
           rms_normalization,
           2,
           2,
           {"axis", "epsilon", "stash_type"},
           {{.like = 1}, floats}},
          {"SkipSimplifiedLayerNormalization",
           skip_rms_normalization,
           3,
           4,
           {"epsilon"},
           {{.like = 2}, floats, floats, {}},
           0,
           kOrt},
          {"Attention",
           ort_attention,
           2,
           6,
           {"do_rotary", "mask_filter_value", "num_heads", "qkv_hidden_sizes",
            "rotary_embedding_dim", "scale", "unidirectional"},
           {{}},
           0,
           kOrt},
          {"MultiHeadAttention",
           multi_head_attention,
           3,
           6,
           {"mask_filter_value", "num_heads", "scale", "unidirectional"},
           {{}},
           0,
           kOrt}};
}

}  // namespace qfuse::expand
