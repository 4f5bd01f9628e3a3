// Non-maximum suppression, in ONNX's form and in that of TensorRT's plugin.

#include <cmath>

#include "expand/apply.h"
#include "expand/indices.h"
#include "expand/operators/site.h"
#include "expand/padding.h"
#include "expand/sizes.h"

namespace qfuse::expand {

using namespace graph;

namespace {

Term corners_of(const Term& boxes, bool has_centres) {
  if (boxes.extent(-1) != 4) fail("the boxes are {}; expected four numbers each", boxes.shown());
  if (!has_centres) return boxes;
  const Term centre = slice(boxes, -1, 0, 2);
  const Term half = slice(boxes, -1, 2, 4) * 0.5;
  return concat({centre - half, centre + half}, -1);
}

/// The count of the flags of a list that are set, within the user's bound.
Count count_of(const Term& flags) {
  const Term total = reduce(Reduce::Kind::sum, cast(flags, DType::i64), {0}, false);
  if (total.known()) return number_of(total);
  return as_extent(*flags.builder, Count(Symbol{total.id, 0, flags.length(0)}));
}

Items non_max_suppression(const Site& node) {
  Builder& b = node.builder();
  const Term& given = node.input(1);
  require_rank(node.input(0), 3);
  require_rank(given, 3);
  const std::int64_t samples = given.length(0);
  const std::int64_t classes = given.length(1);
  const std::string misfit =
      formatted("the scores {} do not fit {}", given.shown(), node.input(0).shown());
  if (node.input(0).length(0) != samples) fail("{}", misfit);
  const Count length = agreed(b, given.extent(2), node.input(0).extent(1), misfit);
  const Term boxes =
      fitted(corners_of(node.input(0), node.flag("center_point_box")), {samples, length, 4});

  const Count wanted = node.has(2) ? number_of(node.input(2)) : 0;
  // One more than the user's bound shows that it is exceeded.
  const std::int64_t limit = std::min(
      {wanted.most(), length.most(), b.bounds().max_dynamic_size.value_or(length.most()) + 1});
  if (limit <= 0 || samples * classes == 0) return {b.constant(Tensor(DType::i64, {0, 3}))};

  const Term nan = b.number(NAN, given.type());
  Term scores =
      fill_padding(fitted(given, {samples, classes, length}), {false, false, true}, nan).padded();
  if (node.has(4)) scores = where(greater(scores, reshape(node.input(4), {})), scores, nan);
  const Term overlap = node.has(3) ? reshape(node.input(3), {}) : b.number(0, DType::f32);
  const Term kept = b.emit(Suppress{limit}, {scores, unsqueeze(boxes.padded(), 1), overlap});
  Term is_kept = greater(kept, -1);
  if (!wanted.is_fixed()) is_kept = both(is_kept, less(b.iota(limit), scalar_of(b, wanted)));

  const Term list = reshape(kept, {samples * classes * limit, 1});
  const Term row = unsqueeze(b.iota(samples * classes * limit), 1) / b.integer(limit);
  const Term triples = concat(
      {row / b.integer(classes), combine(Combine::Kind::mod, row, b.integer(classes)), list}, 1);
  // Those of a single class have no gaps to close.
  if (samples * classes == 1) return {fitted(triples, {count_of(flatten(is_kept)), 3})};
  return {take(triples, positions_of(flatten(is_kept)), 0)};
}

/// [N, classes, boxes], with NaN for each box that is no candidate of that class.
Term candidate_scores(const Site& node) {
  Builder& b = node.builder();
  Term scores = node.input(1);
  if (scores.rank() == 4) scores = squeeze(scores, 3);
  require_rank(scores, 3);
  scores = transpose(cast(scores, DType::f32), {0, 2, 1});
  if (node.flag("score_activation")) scores = apply_op(Sigmoid{}, {scores});
  Term counts =
      combine(Combine::Kind::greater_or_equal, scores, node.real("score_threshold", 0.5F));
  if (const std::int64_t background = node.integer("background_class", -1); background >= 0)
    counts =
        both(counts, negated(equal(unsqueeze(b.iota(scores.length(1)), 1), b.integer(background))));
  return where(counts, scores, NAN);
}

Items efficient_nms(const Site& node) {
  Builder& b = node.builder();
  const Term scores = candidate_scores(node);
  const Shape shape = scores.shape();
  const std::int64_t samples = shape[0];
  const std::int64_t length = shape[2];
  const std::int64_t pairs = shape[1] * length;
  const auto limit = node.require<std::int64_t>("max_output_boxes");
  if (limit < 1) fail("max_output_boxes is {}; expected at least 1", limit);

  Term boxes = corners_of(cast(node.input(0), DType::f32), node.flag("box_coding"));
  if (boxes.rank() == 3) boxes = unsqueeze(boxes, 2);
  require_rank(boxes, 4);
  boxes = transpose(boxes, {0, 2, 1, 3});
  if (boxes.extents != Counts{samples, boxes.extent(1) == 1 ? 1 : shape[1], length, 4} ||
      pairs == 0)
    fail("the scores {} do not fit {}", node.input(1).shown(), node.input(0).shown());

  // Unlike ONNX, the plugin also drops a box whose overlap is just the threshold.
  const Term overlap =
      b.number(std::nextafter(node.real("iou_threshold", 0.5F), -1.0F), DType::f32);
  const bool is_agnostic = node.flag("class_agnostic");
  const std::int64_t groups = is_agnostic ? 1 : shape[1];
  const Term rivals = is_agnostic ? reshape(broadcast(boxes, {samples, shape[1], length, 4}),
                                            {samples, 1, pairs, 4})
                                  : boxes;
  const std::int64_t each = std::min(limit, pairs / groups);
  const Term kept =
      b.emit(Suppress{each}, {reshape(scores, {samples, groups, pairs / groups}), rivals, overlap});

  // A pair is a class and a box, in one number. The best of all classes come first.
  const Term starts = unsqueeze(b.iota(groups), 1) * b.integer(length);
  const auto as_rows = [&](const Term& x, double filler) {
    return pad(reshape(x, {samples, groups * each}), 1,
               std::max<std::int64_t>(limit - groups * each, 0), filler);
  };
  const Term candidates = as_rows(combine(Combine::Kind::max, kept, 0) + starts, 0);
  const Term found =
      where(cast(as_rows(cast(greater(kept, -1), DType::f32), 0), DType::boolean),
            gather_elements(reshape(scores, {samples, pairs}), candidates, 1), -HUGE_VAL);
  const Term best = top_indices(found, limit, true);
  const Term best_scores = gather_elements(found, best, 1);
  const Term best_pairs = gather_elements(candidates, best, 1);
  const Term is_real = greater(best_scores, -HUGE_VAL);
  const std::int64_t stored = boxes.length(1) * length;
  const Term best_boxes =
      gather_elements(reshape(boxes, {samples, stored, 4}),
                      unsqueeze(combine(Combine::Kind::mod, best_pairs, b.integer(stored)), 2), 1);
  return {reduce(Reduce::Kind::sum, cast(is_real, DType::i32), {1}),
          cast(where(unsqueeze(is_real, 2), best_boxes, 0), node.input(0).type()),
          cast(where(is_real, best_scores, 0), node.input(0).type()),
          cast(where(is_real, best_pairs / b.integer(length), 0), DType::i32)};
}

}  // namespace

Definitions detection_operators() {
  Definition plugin{
      "EfficientNMS_TRT",
      efficient_nms,
      2,
      2,
      {"background_class", "box_coding", "class_agnostic", "iou_threshold", "max_output_boxes",
       "plugin_namespace", "plugin_version", "score_activation", "score_threshold"},
      {{DType::i32}, {}, {}, {DType::i32}}};
  Definition in_own_domain = plugin;
  in_own_domain.domain = "TRT";
  return {{"NonMaxSuppression",
           non_max_suppression,
           2,
           5,
           {"center_point_box"},
           {{.type = DType::i64, .decides_size = true}}},
          plugin,
          in_own_domain};
}

}  // namespace qfuse::expand
