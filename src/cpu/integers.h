#pragma once

#include <cstdint>

#include "core/elements.h"
#include "cpu/routine.h"

// Single elements in memory, for the layers that a tile of floats does not suit.

namespace qfuse::cpu {

inline std::int64_t read_integer(const void* data, DType type, std::int64_t index) {
  switch (type) {
    case DType::i64: return static_cast<const std::int64_t*>(data)[index];
    case DType::i32: return static_cast<const std::int32_t*>(data)[index];
    case DType::i8: return static_cast<const std::int8_t*>(data)[index];
    default: return static_cast<const std::uint8_t*>(data)[index];
  }
}

inline void write_integer(void* data, DType type, std::int64_t index, std::int64_t value) {
  if (type == DType::i64)
    static_cast<std::int64_t*>(data)[index] = value;
  else if (type == DType::i32)
    static_cast<std::int32_t*>(data)[index] = static_cast<std::int32_t>(value);
  else
    static_cast<std::uint8_t*>(data)[index] = static_cast<std::uint8_t>(value);
}

inline std::int64_t index_in(const plan::View& view, const plan::Axes& at) {
  return view.index(at.batch, at.channels, at.spatial);
}

inline std::int64_t read_integer(const Frame& frame, const plan::View& view, const plan::Axes& at) {
  return read_integer(frame.buffers[view.buffer], view.type, index_in(view, at));
}

inline float read_float(const Frame& frame, const plan::View& view, const plan::Axes& at) {
  const std::byte* data = frame.buffers[view.buffer];
  if (view.type == DType::f32) return reinterpret_cast<const float*>(data)[index_in(view, at)];
  return static_cast<float>(read_element(data, view.type, index_in(view, at)));
}

/// To every output, past the epilogue. Narrower types keep the low bits.
inline void write_outputs(const Frame& frame, const plan::Stage& stage, const plan::Axes& at,
                          std::int64_t value) {
  for (const plan::View& output : stage.outputs)
    write_integer(frame.buffers[output.buffer], output.type, index_in(output, at), value);
}

}  // namespace qfuse::cpu
