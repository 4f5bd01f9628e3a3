#include "engine/sample_sizes.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "core/math.h"
#include "images/frames.h"

namespace qfuse::engine {
namespace {

/// For the width, the height and the depth, which are the axes from the last one backwards.
using PerAxis = std::array<std::int64_t, 3>;

/// Replaces each symbolic extent but the batch size by `change` of it and its place in a PerAxis.
/// Extents with one symbol stay equal, and frames stay as they are.
graph::InputShapes changed(const graph::Graph& model, graph::InputShapes shapes,
                           const auto& change) {
  std::map<std::string, std::int64_t> symbols;
  for (const graph::Port& port : model.inputs()) {
    if (!port.declared || images::frame_input(model, port.value)) continue;
    Shape& shape = shapes.at(model.name(port.value));
    for (std::size_t axis = 1; axis < shape.size(); ++axis) {
      const graph::Dimension& dimension = (*port.declared)[axis];
      if (dimension.extent) continue;
      shape[axis] = change(shape[axis], (shape.size() - 1 - axis) % 3);
      if (!dimension.symbol.empty())
        shape[axis] = symbols.emplace(dimension.symbol, shape[axis]).first->second;
    }
  }
  return shapes;
}

/// Frames change only the layer that fits them. Few sizes therefore do, if they include odd pitches
/// and both a wide and a tall picture. NV12 needs rows in threes, and a pitch may have a least
/// value.
void offer_frame_sizes(const graph::Graph& model, const graph::InputShapes& built,
                       const auto& offer) {
  for (const graph::Port& port : model.inputs()) {
    if (!images::frame_input(model, port.value)) continue;
    const std::string& name = model.name(port.value);
    const auto offer_frame = [&](std::int64_t rows, std::int64_t columns) {
      graph::InputShapes shapes = built;
      shapes.at(name)[1] = rows;
      shapes.at(name)[2] = columns;
      return offer(shapes);
    };
    constexpr std::int64_t kManyRows = 16380;
    const std::int64_t columns = built.at(name)[2];
    for (const std::int64_t more : {0, 1, 2}) offer_frame(6 * (more + 1), columns + more);
    if (!offer_frame(kManyRows, 3) && !offer_frame(kManyRows, 2)) offer_frame(kManyRows, columns);
  }
}

}  // namespace

bool has_symbolic_sizes(const graph::Graph& model) {
  return std::ranges::any_of(model.inputs(), [](const graph::Port& port) {
    return port.declared && !port.declared->empty() &&
           std::any_of(port.declared->begin() + 1, port.declared->end(),
                       [](const graph::Dimension& dimension) { return !dimension.extent; });
  });
}

void offer_sample_sizes(const graph::Graph& model, const graph::InputShapes& built,
                        std::span<const graph::InputShapes> further,
                        const std::function<bool(const graph::InputShapes&)>& take) {
  std::set<graph::InputShapes> taken;
  const auto offer = [&](const graph::InputShapes& shapes) {
    return taken.contains(shapes) || (take(shapes) && taken.insert(shapes).second);
  };
  // A size's twin has the same remainders, and so the same kinds of layers, with other numbers.
  const auto offer_with_twin = [&](const graph::InputShapes& from, std::int64_t unit,
                                   PerAxis steps) {
    const auto offer_times = [&](PerAxis times) {
      return offer(changed(model, from, [&](std::int64_t extent, std::size_t place) {
        return times.at(place) * round_up(extent, unit) + steps.at(place);
      }));
    };
    if (!offer_times({1, 1, 1})) return false;
    if (!offer_times({2, 3, 2})) offer_times({2, 2, 2});
    return true;
  };
  offer_with_twin(built, 1, {});
  // Strides are powers of two, and the patches of many transformers 14 pixels.
  for (const std::int64_t step : {1, 2, 4, 8, 14, 16, 28, 32, 64, 128}) {
    // A multiple of 32 is even wherever a network halves it, and the next size is odd there.
    const std::int64_t unit = step % 7 == 0 ? 2 * step : std::max<std::int64_t>(2 * step, 32);
    if (!offer_with_twin(built, unit, {step, step, step})) continue;
    for (const auto [width, height, depth] : {PerAxis{0, 0, 0}, {0, 1, 1}, {1, 0, 1}, {10, 23, 4}})
      offer_with_twin(built, unit, {width * step, height * step, depth * step});
    // Short rows are lowered to other layers than long ones. Tiny planes would be a case of their
    // own.
    for (const PerAxis eighths : {PerAxis{4, 4, 4}, {3, 5, 6}})
      offer(changed(model, built, [&](std::int64_t extent, std::size_t place) {
        return std::max(round_up(extent * eighths.at(place) / 8, step), std::min(extent, 2 * unit));
      }));
    // One size may suit by chance: 350 pixels, in steps of 14, give the planes that 352 do.
    if (offer_with_twin(built, unit, {})) break;
  }
  offer_frame_sizes(model, built, offer);
  for (const graph::InputShapes& shapes : further) offer_with_twin(shapes, 1, {});
}

}  // namespace qfuse::engine
