#include "quantize/data/tiles.h"

#include "core/error.h"
#include "core/math.h"
#include "graph/interpreter.h"
#include "passes/builders.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

std::vector<Tensor> tiles_of(const Tensor& volume, const DeclaredShape& declared) {
  std::vector<Tensor> tiles{volume};
  for (std::int64_t axis = 1; volume_channel_axis(declared) && axis < 5; ++axis) {
    const std::int64_t whole = volume.shape()[axis];
    const std::int64_t size = (*declared)[axis].extent.value_or(whole);
    const std::int64_t count = ceil_div(whole, size);
    if (count == 1) continue;
    std::vector<Tensor> parts;
    for (const Tensor& tile : tiles) {
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t start = i * (whole - size) / (count - 1);
        parts.push_back(
            evaluate(Slice{}, {tile, passes::integers({start}), passes::integers({start + size}),
                               passes::integers({axis})}));
      }
    }
    tiles = std::move(parts);
  }
  return tiles;
}

}  // namespace

std::optional<std::size_t> volume_channel_axis(const DeclaredShape& declared) {
  if (!declared || declared->size() != 5) return std::nullopt;
  return (*declared)[4].extent.value_or(INT64_MAX) < (*declared)[1].extent.value_or(INT64_MAX) ? 4
                                                                                               : 1;
}

std::vector<NamedTensors> cut_into_tiles(const Graph& graph, const NamedTensors& sample) {
  std::vector<NamedTensors> samples{sample};
  for (const auto& [value, declared] : graph.inputs()) {
    const std::string& name = graph.name(value);
    const std::vector<Tensor> tiles = tiles_of(sample.at(name), declared);
    if (tiles.size() == 1) continue;
    if (samples.size() > 1 && samples.size() != tiles.size())
      fail("the volume for '{}' makes {} tiles; expected {}, as for the inputs before it", name,
           tiles.size(), samples.size());
    samples.resize(tiles.size(), sample);
    for (std::size_t i = 0; i < tiles.size(); ++i) samples[i][name] = tiles[i];
  }
  return samples;
}

}  // namespace qfuse::quantizer
