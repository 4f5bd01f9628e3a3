#include "quantize/weights/compensation.h"

#include <Eigen/Cholesky>
#include <algorithm>

#include "core/interrupt.h"
#include "core/math.h"
#include "graph/window.h"

namespace qfuse::quantizer {

using namespace graph;

std::optional<PatchCovariance> PatchCovariance::of(const Graph& graph, NodeId layer,
                                                   std::size_t batches) {
  constexpr std::int64_t kMostTerms = 256;
  const WeightLayout layout(graph, layer);
  const bool is_plain =
      !is<ConvTranspose>(graph.node(layer).op) && layout.input_axis == layout.output_axis;
  if (!is_plain || layout.terms() == 1 || layout.terms() > kMostTerms) return std::nullopt;
  return PatchCovariance(graph, layer, batches);
}

PatchCovariance::PatchCovariance(const Graph& graph, NodeId layer, std::size_t batches)
    : layout_(graph, layer),
      weight_shape_(graph.shape(graph.input(layer, 1))),
      patches_per_batch_(ceil_div(std::max<std::int64_t>(16 * layout_.terms(), 1024),
                                  static_cast<std::int64_t>(batches))),
      sums_(layout_.groups * layout_.terms()),
      products_(sums_.size() * layout_.terms()) {
  if (const auto* conv = std::get_if<Conv>(&graph.node(layer).op)) conv_ = *conv;
}

void PatchCovariance::draw_patch(const Tensor& input, std::vector<double>& patches) {
  const Window window = conv_ ? resolve_window(*conv_, input.shape(), weight_shape_) : Window{};
  const auto draw = [&](std::int64_t count) {
    return static_cast<std::int64_t>(random_() % count);
  };
  std::int64_t pixels = 1;
  std::vector<std::int64_t> taps{0};  // Negative in the padding.
  for (const WindowAxis& axis : window) {
    const std::int64_t first = draw(axis.output) * axis.stride - axis.pad_before;
    std::vector<std::int64_t> more;
    for (const std::int64_t outer : taps)
      for (std::int64_t at = first; at < first + axis.kernel * axis.dilation; at += axis.dilation)
        more.push_back(outer < 0 || at < 0 || at >= axis.input ? -1 : outer * axis.input + at);
    taps = std::move(more);
    pixels *= axis.input;
  }
  const std::int64_t per_sample = layout_.channels * pixels;
  const float* plane = input.values<float>().data() + draw(input.size() / per_sample) * per_sample;
  for (std::int64_t channel = 0; channel < layout_.channels; ++channel, plane += pixels)
    for (const std::int64_t tap : taps) patches.push_back(tap < 0 ? 0 : plane[tap]);
}

void PatchCovariance::add(const Tensor& input) {
  const std::int64_t count = std::min(patches_per_batch_, input.size() / layout_.channels);
  std::vector<double> drawn;
  for (std::int64_t i = 0; i < count; ++i) draw_patch(input, drawn);
  count_ += count;

  const std::int64_t terms = layout_.terms();
  const Eigen::Map<Eigen::MatrixXd> patches(drawn.data(), std::ssize(sums_), count);
  Eigen::Map<Eigen::VectorXd>(sums_.data(), std::ssize(sums_)) += patches.rowwise().sum();
  for (std::int64_t group = 0; group < layout_.groups; ++group)
    Eigen::Map<Eigen::MatrixXd>(&products_[group * terms * terms], terms, terms)
        .selfadjointView<Eigen::Lower>()
        .rankUpdate(patches.middleRows(group * terms, terms));
}

void PatchCovariance::round(std::span<float> weights,
                            const std::function<float(float)>& nearest_code) const {
  constexpr std::int64_t kFewestPatchesPerTerm = 4;
  // Keeps weights from leaning on directions that the samples happen to lack.
  constexpr double kDamping = 0.01;
  const std::int64_t terms = layout_.terms();
  if (count_ < kFewestPatchesPerTerm * terms) return;
  const std::int64_t per_group = layout_.filters / layout_.groups;
  const std::int64_t filter_step = layout_.filters_first ? terms : 1;
  const std::int64_t term_step = layout_.filters_first ? 1 : layout_.filters;
  for (std::int64_t group = 0; group < layout_.groups; ++group) {
    // The bias takes care of the mean.
    const Eigen::Map<const Eigen::VectorXd> sums(&sums_[group * terms], terms);
    Eigen::MatrixXd covariance =
        Eigen::Map<const Eigen::MatrixXd>(&products_[group * terms * terms], terms, terms);
    covariance.noalias() -= sums * (sums.transpose() / static_cast<double>(count_));
    covariance.diagonal().array() += kDamping * covariance.diagonal().mean();
    const Eigen::LLT<Eigen::MatrixXd> factors(covariance);
    if (factors.info() != Eigen::Success) continue;  // The input never changed.

    // The error is |L' e|^2. Going backwards, each weight cancels what the later ones left in its
    // row.
    const Eigen::MatrixXd& lower = factors.matrixLLT();
    Eigen::VectorXd errors(terms);
    for (std::int64_t filter = group * per_group; filter < (group + 1) * per_group; ++filter) {
      poll_interrupt();
      for (std::int64_t term = terms - 1; term >= 0; --term) {
        const std::int64_t later = terms - 1 - term;
        const double owed = lower.col(term).tail(later).dot(errors.tail(later)) / lower(term, term);
        float& weight = weights[filter * filter_step + term * term_step];
        const float code = nearest_code(static_cast<float>(weight - owed));
        errors[term] = code - weight;
        weight = code;
      }
    }
  }
}

}  // namespace qfuse::quantizer
