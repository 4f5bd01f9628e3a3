// Each iteration of this loop resizes a mask to its box, crops it to the image, and pads it with
// zeros. Nothing in the file bounds a box, so the loop cannot be unrolled within fixed buffers.

#include "expand/operators/paste_masks.h"

#include <map>

#include "expand/apply.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "graph/infer.h"
#include "graph/reference/reference.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// Numbers formulas, so that equal ones get the same number.
class Formulas {
 public:
  using Id = std::size_t;

  Id operator()(const std::string& name, const std::vector<Id>& inputs = {}) {
    return ids_.try_emplace({name, inputs}, ids_.size()).first->second;
  }
  Id number(double value) { return (*this)(formatted("{}", value)); }

 private:
  std::map<std::pair<std::string, std::vector<Id>>, Id> ids_;
};

std::string name_with_attributes(const Op& op) {
  if (const auto* resize = std::get_if<Resize>(&op))
    return resize->mode == Resize::Mode::linear && !resize->antialias && resize->axes.empty() &&
                   resize->coordinates == Resize::Coordinates::half_pixel &&
                   resize->aspect == Resize::Aspect::stretch
               ? "Resize"
               : "another Resize";
  if (const auto* gather = std::get_if<Gather>(&op)) return formatted("Gather {}", gather->axis);
  if (const auto* concat = std::get_if<Concat>(&op)) return formatted("Concat {}", concat->axis);
  return std::string(signature(op).name);
}

/// Spells the values of a loop's body as formulas of its arguments. It builds the first iteration
/// as far as that has fixed shapes, to fold the arithmetic on those.
class BodyReader {
 public:
  BodyReader(const Site& loop, Formulas& formulas)
      : b_(loop.builder()), body_(loop.body("body")), f_(formulas), values_(body_.value_limit()) {
    argument(0) = {f_("i"), b_.integer(0), true};
    argument(1) = constant(b_.integer(1, DType::boolean));
    argument(2) = {f_("done")};
    for (std::size_t i = 0; i < loop.captures().size(); ++i)
      if (const Term* term = std::get_if<Term>(&loop.captures()[i]))
        argument(3 + i) = capture(*term);
    for (const NodeId node : body_.nodes()) values_[index_of(body_.output(node))] = visit(node);
  }

  Formulas::Id output(std::size_t number) { return of(body_.outputs()[number].value).formula; }

  std::optional<Term> masks;
  std::optional<Term> boxes;

 private:
  struct Spelling {
    Formulas::Id formula = SIZE_MAX;
    std::optional<Term> term;  ///< In the first iteration.
    bool varies = false;       ///< Whether it differs in the others.
  };

  Spelling& argument(std::size_t number) { return values_[index_of(body_.inputs()[number].value)]; }

  Spelling of(ValueId value) {
    const Tensor* elements = body_.constant(value);
    return elements ? constant(b_.constant(*elements)) : values_[index_of(value)];
  }

  Spelling constant(const Term& term) {
    const Tensor doubles = reference::converted(term.known().value(), DType::f64);
    std::vector<Formulas::Id> numbers;
    for (const double number : doubles.values<double>()) numbers.push_back(f_.number(number));
    return {numbers.size() == 1 ? numbers.front() : f_("list", numbers), term};
  }

  Spelling capture(const Term& term) {
    if (term.known()) return constant(term);
    std::optional<Term>& role = is_float(term.type()) ? masks : boxes;
    if (role) return {};
    role = term;
    return {f_(is_float(term.type()) ? "masks" : "boxes"), term.padded(), true};
  }

  Spelling visit(NodeId id) {
    const Node& node = body_.node(id);
    Spelling result;
    std::vector<Formulas::Id> formulas;
    Terms terms;
    for (const ValueId input : node.inputs) {
      const Spelling own = of(input);
      formulas.push_back(own.formula);
      if (own.term) terms.push_back(*own.term);
      result.varies |= own.varies && !is<ShapeOf>(node.op);
    }
    if (terms.size() == formulas.size() && !is<Composite>(node.op) && is_plain(node.op, terms))
      result.term = b_.emit(node.op, terms);
    if (result.term && result.term->known() && !result.varies) return constant(*result.term);

    const DType type = body_.type(node.inputs.front());
    const bool changes_nothing =
        is<Identity>(node.op) || (is_reshape(node.op) && !is_float(type)) ||
        (is<Cast>(node.op) && body_.type(body_.output(id)) == type) ||
        (is<Expand>(node.op) && result.term &&
         volume(b_, result.term->extents) == volume(b_, terms.front().extents));
    // These have only lists to reduce, and no region or scales.
    if (is<Reduce>(node.op)) formulas.resize(1);
    if (is<Resize>(node.op)) formulas = {formulas.front(), formulas.back()};
    result.formula =
        changes_nothing ? formulas.front() : f_(name_with_attributes(node.op), formulas);
    return result;
  }

  Builder& b_;
  const Graph& body_;
  Formulas& f_;
  std::vector<Spelling> values_;
};

/// What the body must compute, for an image of this height and width.
Formulas::Id pasting(Formulas& f, std::int64_t height, std::int64_t width) {
  using Id = Formulas::Id;
  const auto n = [&](std::int64_t number) { return f.number(static_cast<double>(number)); };
  const auto pick = [&](Id x, Id index) { return f("Gather 0", {x, index}); };
  const auto pair = [&](Id a, Id b) { return f("Concat 0", {a, b}); };
  const auto cut = [&](Id x, Id axis, Id from, Id to) {
    return f("Slice", {x, from, to, axis, n(1)});
  };
  const auto zeros = [&](Id rows, Id columns) { return f("Expand", {n(0), pair(rows, columns)}); };
  const auto extent = [&](Id x, Id axis) { return pick(f("Shape", {x}), axis); };

  struct Span {
    Id start, length, first, end, after;
  };
  const auto span = [&](std::int64_t coordinate, std::int64_t side) {
    const Id box = pick(f("boxes"), f("i"));
    const Id start = pick(box, n(coordinate));
    const Id stop = pick(box, n(coordinate + 2));
    const Id end = f("ReduceMin", {pair(f("Add", {stop, n(1)}), n(side))});
    return Span{start, f("ReduceMax", {pair(f("Add", {f("Sub", {stop, start}), n(1)}), n(1))}),
                f("ReduceMax", {pair(start, n(0))}), end, f("Sub", {n(side), end})};
  };
  const auto crop = [&](Id mask, Id axis, const Span& along) {
    return cut(mask, axis, f("Sub", {along.first, along.start}),
               f("Sub", {along.end, along.start}));
  };
  const Span x = span(0, width);
  const Span y = span(1, height);

  const Id sizes = pair(f("list", {n(1), n(1)}), pair(y.length, x.length));
  const Id resized = f("Resize", {pick(pick(f("masks"), f("i")), n(0)), sizes});
  Id mask = crop(crop(pick(pick(resized, n(0)), n(0)), n(0), y), n(1), x);
  const Id columns = extent(mask, n(1));
  mask = f("Concat 0", {zeros(y.first, columns), mask, zeros(y.after, columns)});
  mask = cut(cut(mask, n(0), n(0), n(height)), n(1), n(0), n(INT64_MAX));
  const Id rows = extent(mask, n(0));
  mask = f("Concat 1", {zeros(rows, x.first), mask, zeros(rows, x.after)});
  mask = cut(cut(mask, n(0), n(0), n(INT64_MAX)), n(1), n(0), n(width));
  return pair(f("done"), f("Unsqueeze", {mask, n(0)}));
}

/// [boxes, pixels, cells]: the weight of each cell of a mask in each pixel, along one axis.
Term cell_weights(const Term& boxes, std::int64_t coordinate, std::int64_t pixels,
                  std::int64_t cells) {
  Builder& b = *boxes.builder;
  const auto side = [&](std::int64_t column) {
    return unsqueeze(cast(slice(boxes, 1, column, column + 1), DType::f32), 2);
  };
  const Term start = side(coordinate);
  const Term length = side(coordinate + 2) - start + 1;
  const Term inside = unsqueeze(cast(b.iota(pixels), DType::f32), 1) - start;
  const Term last = b.number(static_cast<double>(cells - 1), DType::f32);
  const Term centre = (inside + 0.5) * (last + 1) / combine(Combine::Kind::max, length, 1) - 0.5;
  const Term place = apply_op(Clip{}, {centre, b.number(0, DType::f32), last});
  const Term distance = math(Math::Kind::abs, place - cast(b.iota(cells), DType::f32));
  return where(both(greater(inside, -1), less(inside, length)),
               combine(Combine::Kind::max, distance * -1 + 1, 0), 0);
}

}  // namespace

std::optional<Term> paste_masks(const Site& loop) {
  const Graph& body = loop.body("body");
  const auto has_computed_sizes = [&](NodeId node) {
    return body.is_run_time(body.node(node).inputs.back());
  };
  const Term* done = loop.input_count() == 3 ? std::get_if<Term>(&loop.item(2)) : nullptr;
  if (std::ranges::none_of(body.find_all<Resize>(), has_computed_sizes) || done == nullptr ||
      done->rank() != 3 || done->is_open() || body.outputs().size() != 2 || !loop.has(0) ||
      (loop.has(1) && number_of(loop.input(1)) != 1))
    return std::nullopt;

  Formulas formulas;
  BodyReader reader(loop, formulas);
  const std::int64_t height = done->length(1);
  const std::int64_t width = done->length(2);
  if (!reader.masks || !reader.boxes || reader.output(0) != formulas.number(1) ||
      reader.output(1) != pasting(formulas, height, width))
    return std::nullopt;

  Builder& b = loop.builder();
  const Term& masks = *reader.masks;
  require_rank(masks, 4);
  require_rank(*reader.boxes, 2);
  const Count count =
      checked(b, number_of(loop.input(0)), 0, minimum(b, masks.extent(0), reader.boxes->extent(0)),
              "it has more iterations than masks or boxes");
  const Term boxes = fitted(*reader.boxes, {count, 4});
  const Term cells =
      cast(squeeze(fitted(masks, {count, 1, masks.length(2), masks.length(3)}), 1), DType::f32);
  const Term rows = matmul(cell_weights(boxes, 1, height, cells.length(1)), cells);
  const Term images =
      matmul(rows, transpose(cell_weights(boxes, 0, width, cells.length(2)), {0, 2, 1}));
  return concat({*done, cast(images, done->type())}, 0);
}

}  // namespace qfuse::expand
