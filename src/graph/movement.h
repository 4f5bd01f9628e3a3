#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/infer.h"

// Where the elements of Slice, Pad, Resize and their kin come from. The operands, as operands_of()
// gives them, must have shapes and known parameters. Lists have an entry for each axis of x.

namespace qfuse::graph {

/// Index i of the result is index start + i * step of the input.
struct SliceAxis {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t output = 0;
};
std::vector<SliceAxis> slice_of(const Slice& op, const Operands& inputs);
std::vector<SliceAxis> slice_of(const Split& op, const Operands& inputs);

/// Negative pads crop.
struct PadAxis {
  std::int64_t before = 0;
  std::int64_t input = 0;
  std::int64_t after = 0;

  std::int64_t output() const { return before + input + after; }
};
std::vector<PadAxis> pads_of(const Operands& inputs);

/// What Pad::Mode::constant fills in.
double pad_value(const Operands& inputs);

struct ResizeAxis {
  std::int64_t input = 0;
  std::int64_t output = 0;
  double scale = 1;
  double region_start = 0;
  double region_end = 1;

  bool is_unchanged() const {
    return input == output && scale == 1 && region_start == 0 && region_end == 1;
  }
};
std::vector<ResizeAxis> resize_of(const Resize& op, const Operands& inputs);

/// A MoveBlocks reshapes x to `parts`, transposes those, and reshapes them to `result`.
struct BlockMoves {
  Shape parts;
  std::vector<std::size_t> permutation;
  Shape result;
};
BlockMoves moves_of(const MoveBlocks& op, const Shape& x);

}  // namespace qfuse::graph
