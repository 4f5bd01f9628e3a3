// An Einsum multiplies its operands two at a time, from the left, each time by one matrix product.

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>

#include "expand/indices.h"
#include "expand/operators/site.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "graph/infer.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// A letter, or for the axes under an ellipsis -1, -2 and so on, from the last.
using Labels = std::vector<int>;

struct Factor {
  Term term;
  Labels labels;
};

bool has_label(const Labels& labels, int label) { return std::ranges::count(labels, label) > 0; }

std::int64_t axis_of(const Factor& x, int label) {
  return std::ranges::find(x.labels, label) - x.labels.begin();
}

Labels joined(Labels first, const Labels& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Labels read_labels(std::string_view text, std::int64_t unnamed_axes) {
  Labels labels;
  const std::size_t dots = text.find("...");
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (i == dots) {
      for (std::int64_t axis = -unnamed_axes; axis < 0; ++axis)
        labels.push_back(static_cast<int>(axis));
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(text[i])) != 0 && text[i] > 0) {
      labels.push_back(text[i]);
    } else {
      fail("its equation has the term '{}'; expected letters and at most one ellipsis", text);
    }
  }
  return labels;
}

/// With its axes in this order. One that it lacks has length 1.
Term arranged(const Factor& x, const Labels& order) {
  Integers axes;
  Counts extents;
  for (const int label : order) {
    if (has_label(x.labels, label)) axes.push_back(axis_of(x, label));
    extents.push_back(has_label(x.labels, label) ? x.term.extent(axes.back()) : 1);
  }
  return reshape(axes.empty() ? x.term : transpose(x.term, axes), extents);
}

/// Takes the diagonal wherever a label repeats.
Factor without_repeats(Factor x) {
  for (std::int64_t second = std::ssize(x.labels) - 1; second > 0; --second) {
    const std::int64_t first = axis_of(x, x.labels[second]);
    if (first == second) continue;
    const std::int64_t length = x.term.length(first);
    if (x.term.length(second) != length) fail("{} has no diagonal", x.term.shown());
    Counts extents(x.labels.size(), 1);
    extents[first] = length;
    x.term = squeeze(
        gather_elements(x.term, reshape(x.term.builder->iota(length), extents), second), second);
    x.labels.erase(x.labels.begin() + second);
  }
  return x;
}

Factor summed_but_for(Factor x, const Labels& kept) {
  Integers axes;
  for (const int label : x.labels)
    if (!has_label(kept, label)) axes.push_back(axis_of(x, label));
  if (axes.empty()) return x;
  std::erase_if(x.labels, [&](int label) { return !has_label(kept, label); });
  return {reduce(Reduce::Kind::sum, x.term, axes, false), x.labels};
}

Factor contracted(Factor a, Factor b, const Labels& needed) {
  a = summed_but_for(a, joined(needed, b.labels));
  b = summed_but_for(b, joined(needed, a.labels));
  Labels batch;
  Labels rows;
  Labels terms;
  Labels columns;
  for (const int label : a.labels)
    (!has_label(b.labels, label) ? rows
     : has_label(needed, label)  ? batch
                                 : terms)
        .push_back(label);
  for (const int label : b.labels)
    if (!has_label(a.labels, label)) columns.push_back(label);
  const Labels result = joined(joined(batch, rows), columns);
  if (terms.empty() || !is_float(a.term.type())) {
    const Labels all = joined(result, terms);
    return summed_but_for({arranged(a, all) * arranged(b, all), all}, result);
  }

  const auto extents_of = [](const Factor& x, const Labels& labels) {
    Counts extents;
    for (const int label : labels) extents.push_back(x.term.extent(axis_of(x, label)));
    return extents;
  };
  const auto matrices = [&](const Factor& x, const Labels& first, const Labels& second) {
    Counts extents = extents_of(x, batch);
    for (const Labels* side : {&first, &second})
      extents.push_back(volume(*x.term.builder, extents_of(x, *side)));
    return reshape(arranged(x, joined(joined(batch, first), second)), extents);
  };
  Counts extents = extents_of(a, joined(batch, rows));
  for (const Count& extent : extents_of(b, columns)) extents.push_back(extent);
  return {reshape(matmul(matrices(a, rows, terms), matrices(b, terms, columns)), extents), result};
}

/// Gives each label one extent. An axis of length 1 that broadcasts is dropped.
void fit_factors(std::vector<Factor>& factors) {
  std::map<int, Count> extents;
  for (const Factor& x : factors)
    for (const int label : x.labels) {
      const Count& own = x.term.extent(axis_of(x, label));
      Count& common = extents.try_emplace(label, 1).first->second;
      if (own != 1)
        common = common == 1
                     ? own
                     : agreed(*x.term.builder, common, own,
                              formatted("{} does not fit the other operands", x.term.shown()));
    }
  for (Factor& x : factors) {
    Counts fitting;
    for (const int label : Labels(x.labels)) {
      if (const std::int64_t axis = axis_of(x, label);
          x.term.extent(axis) == 1 && extents[label] != 1) {
        x.term = squeeze(x.term, axis);
        std::erase(x.labels, label);
      } else {
        fitting.push_back(extents[label]);
      }
    }
    x.term = fitted(x.term, fitting);
  }
}

Items einsum(const Site& node) {
  auto equation = node.require<std::string>("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow) + ",";
  if (static_cast<std::size_t>(std::ranges::count(left, ',')) != node.input_count())
    fail("the equation '{}' does not have {} operands", equation, node.input_count());

  std::vector<Factor> factors;
  std::map<int, int> uses;
  for (std::size_t start = 0; start < left.size(); start = left.find(',', start) + 1) {
    const std::string text = left.substr(start, left.find(',', start) - start);
    const Term& x = node.input(factors.size());
    const Labels labels = read_labels(text, std::ssize(x.extents) - std::ssize(text) + 3);
    if (labels.size() != x.rank()) fail("the term '{}' does not fit {}", text, x.shown());
    for (const int label : labels) ++uses[label];
    factors.push_back(without_repeats({x, labels}));
  }
  fit_factors(factors);

  Labels result;
  for (const auto& [label, count] : uses)
    if (label < 0 || count == 1) result.push_back(label);
  if (arrow != std::string::npos)
    result = read_labels(equation.substr(arrow + 2),
                         std::ranges::count_if(result, [](int label) { return label < 0; }));
  for (const int label : result)
    if (!uses.contains(label) || std::ranges::count(result, label) > 1)
      fail("the result of the equation '{}' has a new or repeated letter", equation);

  Factor product = factors.front();
  for (std::size_t i = 1; i < factors.size(); ++i) {
    Labels needed = result;
    for (const Factor& later : std::span(factors).subspan(i + 1))
      needed = joined(needed, later.labels);
    product = contracted(product, factors[i], needed);
  }
  return {arranged(summed_but_for(product, result), result)};
}

}  // namespace

Definitions einsum_operators() { return {{"Einsum", einsum, 1, SIZE_MAX, {"equation"}}}; }

}  // namespace qfuse::expand
