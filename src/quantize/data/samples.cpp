#include "quantize/data/samples.h"

#include <algorithm>

#include "core/elements.h"
#include "core/error.h"
#include "expand/expand.h"
#include "graph/reference/reference.h"
#include "quantize/data/tiles.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

std::optional<std::int64_t> declared_batch(const Graph& graph) {
  std::optional<std::optional<std::int64_t>> common;
  bool has_samples = false;
  for (const auto& [value, declared] : graph.inputs()) {
    if (declared && declared->empty()) return std::nullopt;
    const std::optional<std::int64_t> extent = declared ? declared->front().extent : std::nullopt;
    if (common && *common != extent) return std::nullopt;
    common.emplace(extent);
    has_samples = has_samples || !declared || declared->size() > 1;
  }
  if (!has_samples) return std::nullopt;
  return std::max<std::int64_t>(common->value_or(1), 1);
}

/// The first axis may instead hold an image's rows or colours, or the frames of one clip. Then it
/// does not reach the first convolution as its batch, or no output has it.
bool first_axis_counts_samples(const Graph& graph, std::int64_t declared) {
  constexpr std::int64_t kOpenBatch = 160;
  constexpr std::int64_t kOpenSide = 224;
  const std::int64_t batch = declared > 1 ? declared : kOpenBatch;
  InputShapes shapes;
  for (const auto& [value, axes] : graph.inputs()) {
    if (!axes || axes->front().extent == 1) return true;
    Shape& shape = shapes[graph.name(value)];
    for (const Dimension& axis : *axes) shape.push_back(axis.extent.value_or(kOpenSide));
    shape.front() = batch;
  }
  try {
    const Graph bound = expand::with_shapes(graph, shapes);
    const auto has_batch = [&](ValueId value) {
      return !bound.shape(value).empty() && bound.shape(value).front() % batch == 0;
    };
    const std::vector<NodeId> convolutions = bound.find_all<Conv>();
    return (convolutions.empty() || has_batch(bound.input(convolutions.front(), 0))) &&
           (declared == 1 || std::ranges::any_of(bound.outputs(), has_batch, &Port::value));
  } catch (const Error&) {
    return true;  // It takes other sizes than these, and most models have a batch.
  }
}

std::optional<std::int64_t> common_batch(const Graph& graph) {
  const std::optional<std::int64_t> declared = declared_batch(graph);
  return declared && first_axis_counts_samples(graph, *declared) ? declared : std::nullopt;
}

bool is_real(DType type) { return is_half_or_single(type) || type == DType::f64; }

}  // namespace

bool has_batch_axis(const Graph& graph) { return common_batch(graph).has_value(); }

Shape shape_as_input(const Graph& graph, const Port& input, DType type, const Shape& shape) {
  const DType expected = graph.type(input.value);
  Shape batched = shape;
  if (const std::optional<std::size_t> colours = volume_channel_axis(input.declared);
      colours && shape.size() == 3)
    batched.insert(*colours == 1 ? batched.begin() : batched.end(), 1);
  if (input.declared && input.declared->size() == batched.size() + 1)
    batched.insert(batched.begin(), 1);
  bool fits = (type == expected || (is_real(type) && is_real(expected))) &&
              element_count(shape) > 0 &&
              (input.declared ? input.declared->size() == batched.size() : !shape.empty());
  for (std::size_t axis = 1; fits && input.declared && axis < batched.size(); ++axis) {
    const std::int64_t wanted = (*input.declared)[axis].extent.value_or(batched[axis]);
    const bool is_cut = volume_channel_axis(input.declared).value_or(axis) != axis;
    fits = is_cut ? batched[axis] >= wanted : batched[axis] == wanted;
  }
  if (!fits)
    fail("found {} {}; expected {} {} for the input '{}'", to_string(type), to_string(shape),
         to_string(expected), describe(input.declared), graph.name(input.value));
  return batched;
}

std::int64_t smallest_batch(const Graph& graph, const Sample& sample) {
  const std::optional<std::int64_t> declared = common_batch(graph);
  if (declared != 1) return declared.value_or(1);
  // A Squeeze without axes takes the batch axis of a single sample away.
  for (const std::int64_t size : {1, 2}) {
    InputShapes shapes;
    for (const auto& [name, tensor] : sample.inputs) (shapes[name] = tensor.shape()).front() = size;
    try {
      expand::with_shapes(graph, shapes);
      return size;
    } catch (const Error&) {
      continue;
    }
  }
  return 1;  // The first run names the fault.
}

bool same_shapes(const NamedTensors& a, const NamedTensors& b) {
  return std::ranges::equal(
      a, b, [](const auto& x, const auto& y) { return x.second.shape() == y.second.shape(); });
}

Tensor sample_of(const Tensor& batch, std::int64_t index) {
  Shape shape = batch.shape();
  shape.front() = 1;
  Tensor sample(batch.type(), shape);
  const std::size_t bytes = sample.bytes().size();
  std::ranges::copy(batch.bytes().subspan(index * bytes, bytes), sample.bytes().begin());
  return sample;
}

Batch stack(std::span<const Sample> samples, std::int64_t size) {
  Batch batch{.inputs = samples.front().inputs, .size = size};
  for (const Sample& sample : samples) batch.samples.push_back(sample.info);
  if (size == 1) return batch;
  for (auto& [name, whole] : batch.inputs) {
    Shape shape = whole.shape();
    shape.front() = size;
    whole = Tensor(whole.type(), shape);
    for (std::int64_t i = 0; i < size; ++i) {
      const std::span<const std::byte> bytes = samples[i % samples.size()].inputs.at(name).bytes();
      std::ranges::copy(bytes, whole.bytes().data() + i * bytes.size());
    }
  }
  return batch;
}

std::optional<Sample> SampleReader::next() {
  if (waiting_.empty()) read_item();
  if (waiting_.empty()) return std::nullopt;
  Sample sample = std::move(waiting_.front());
  waiting_.pop_front();
  return sample;
}

void SampleReader::read_item() {
  const std::optional<NamedTensors> given = data_.next();
  if (!given) return;
  ++items_;
  const NamedTensors item = checked(*given);
  const std::int64_t count = has_batch_ ? item.begin()->second.shape().front() : 1;
  const std::vector<std::int64_t> labels =
      data_.labels ? data_.labels() : std::vector<std::int64_t>{};
  if (!labels.empty() && std::ssize(labels) != count)
    fail("item {} of the data has {} labels; expected {}, one for each sample", items_,
         labels.size(), count);
  has_seen_labels_ = has_seen_labels_ || !labels.empty();
  for (std::int64_t i = 0; i < count; ++i) {
    NamedTensors inputs;
    for (const auto& [name, tensor] : item) {
      // Always a copy, as the caller may use its memory again.
      const Tensor copy =
          has_batch_ ? sample_of(tensor, i)
                     : sample_of(tensor.reshaped({1, tensor.size()}), 0).reshaped(tensor.shape());
      inputs[name] = reference::converted(copy, graph_.type(*graph_.find_value(name)));
    }
    const SampleInfo info{++samples_, labels.empty() ? std::nullopt : std::optional(labels[i])};
    for (NamedTensors& tile : cut_into_tiles(graph_, inputs))
      waiting_.push_back({std::move(tile), info});
  }
}

NamedTensors SampleReader::checked(const NamedTensors& item) const try {
  for (const auto& [name, tensor] : item) check_input_name(graph_, name);
  NamedTensors shaped;
  for (const Port& input : graph_.inputs()) {
    const std::string& name = graph_.name(input.value);
    if (!item.contains(name)) fail("the input '{}' is missing", name);
    const Tensor& tensor = item.at(name);
    const Shape shape = shape_as_input(graph_, input, tensor.type(), tensor.shape());
    if (has_batch_ && !shaped.empty() && shaped.begin()->second.shape().front() != shape.front())
      fail("the input '{}' has {} samples; expected {}, as '{}' has", name, shape.front(),
           shaped.begin()->second.shape().front(), shaped.begin()->first);
    shaped[name] = tensor.reshaped(shape);
  }
  return shaped;
} catch (const Error& error) {
  fail("item {} of the data: {}", items_, error.what());
}

}  // namespace qfuse::quantizer
