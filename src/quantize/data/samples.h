#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "qfuse/data.h"

namespace qfuse::quantizer {

/// Where a sample came from.
struct SampleInfo {
  std::int64_t number = 0;  ///< Its place in the data, from 1.
  std::optional<std::int64_t> label;
};

/// In the model's types, with a batch size of 1 if has_batch_axis().
struct Sample {
  NamedTensors inputs;
  SampleInfo info;
};

/// The inputs of one run. Samples that are only repeated to fill it are not listed.
struct Batch {
  NamedTensors inputs;
  std::vector<SampleInfo> samples;
  std::int64_t size = 1;
};

/// The shape under which an array of this type and shape serves `input`: its own, or that with a
/// batch axis. The batch may have any size, and a volume may be larger. Throws Error if it cannot
/// serve.
Shape shape_as_input(const graph::Graph& graph, const graph::Port& input, DType type,
                     const Shape& shape);

/// Whether the first axis of every input counts the same samples.
bool has_batch_axis(const graph::Graph& graph);

/// The fewest samples like this one that the model runs at once.
std::int64_t smallest_batch(const graph::Graph& graph, const Sample& sample);

bool same_shapes(const NamedTensors& a, const NamedTensors& b);

/// A copy of one index of the first axis, which stays, with the extent 1.
Tensor sample_of(const Tensor& batch, std::int64_t index);

/// At most `size` samples of the same shapes, repeated if they are fewer.
Batch stack(std::span<const Sample> samples, std::int64_t size);

/// Takes the items of the data apart. The graph and the data must outlive it.
class SampleReader {
 public:
  SampleReader(const graph::Graph& graph, const CalibrationData& data)
      : graph_(graph), data_(data), has_batch_(has_batch_axis(graph)) {}

  /// Nothing after the last.
  std::optional<Sample> next();

  /// How many times the data has given inputs, and how many samples those had.
  std::int64_t items() const { return items_; }
  std::int64_t samples() const { return samples_; }
  bool has_seen_labels() const { return has_seen_labels_; }

 private:
  void read_item();
  NamedTensors checked(const NamedTensors& item) const;

  const graph::Graph& graph_;
  const CalibrationData& data_;
  bool has_batch_;
  std::deque<Sample> waiting_;
  std::int64_t items_ = 0;
  std::int64_t samples_ = 0;
  bool has_seen_labels_ = false;
};

}  // namespace qfuse::quantizer
