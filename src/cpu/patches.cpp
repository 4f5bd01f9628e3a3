#include "cpu/patches.h"

#include <algorithm>
#include <cstring>

#include "core/elements.h"
#include "core/float8.h"
#include "core/math.h"
#include "cpu/pixels.h"

namespace qfuse::cpu {
namespace {

/// Adjacent channels are copied in whole chunks. What a chunk takes beyond them is overwritten by
/// the next tap, or lands behind the row's terms, where there is room for it.
constexpr std::int64_t kChunk = 16;
constexpr std::int64_t kRoomBytes = kChunk * sizeof(float);

template <class Packed>
struct CopyCodes {
  using Element = std::uint8_t;
  using Term = Packed;

  Term one(Element code) const { return code ^ sign_bit; }

  void chunk(const Element* from, Term* to) const {
    Element codes[kChunk];
    std::memcpy(codes, from, sizeof codes);
    for (std::int64_t lane = 0; lane < kChunk; ++lane) to[lane] = one(codes[lane]);
  }

  Element sign_bit;  ///< Flipping it adds 128 to a signed code.
  Term padding;
};

struct CopyFloats {
  using Element = float;
  using Term = float;

  static Term one(Element value) { return value; }
  static void chunk(const Element* from, Term* to) { std::memcpy(to, from, kChunk * sizeof *to); }

  static constexpr Term padding = 0;
};

struct CopyHalves {
  using Element = std::uint16_t;
  using Term = float;

  static Term one(Element bits) { return half_to_float(bits); }
  void chunk(const Element* from, Term* to) const { kernels->widen_halves(from, kChunk, to); }

  const Kernels* kernels;
  static constexpr Term padding = 0;
};

struct CopyBfloat16 {
  using Element = std::uint16_t;
  using Term = float;

  static Term one(Element bits) { return bfloat16_to_float(bits); }
  static void chunk(const Element* from, Term* to) { std::transform(from, from + kChunk, to, one); }

  static constexpr Term padding = 0;
};

struct CopyFloat8 {
  using Element = std::uint8_t;
  using Term = float;

  Term one(Element code) const { return values[code]; }
  void chunk(const Element* from, Term* to) const {
    for (std::int64_t lane = 0; lane < kChunk; ++lane) to[lane] = one(from[lane]);
  }

  const float* values;
  static constexpr Term padding = 0;
};

/// The index after the view's highest element.
std::int64_t end_of(const plan::View& view, std::int64_t samples) {
  const auto reach = [](std::int64_t extent, std::int64_t stride) {
    return std::max<std::int64_t>((extent - 1) * stride, 0);
  };
  std::int64_t last = view.offset + reach(samples, view.stride.batch) +
                      reach(view.extent.channels, view.stride.channels);
  for (int axis = 0; axis < 3; ++axis)
    last += reach(view.extent.spatial[axis], view.stride.spatial[axis]);
  return last + 1;
}

template <class Term>
std::uint32_t sum_of(const std::byte* row, std::int64_t terms) {
  const auto* codes = reinterpret_cast<const Term*>(row);
  std::uint32_t sum = 0;
#pragma omp simd reduction(+ : sum)
  for (std::int64_t term = 0; term < terms; ++term) sum += codes[term];
  return sum;
}

}  // namespace

PatchPacker::PatchPacker(const plan::View& input, const plan::Convolution& conv,
                         const ProductShape& shape, const Kernels& kernels)
    : input_(input),
      conv_(conv),
      shape_(shape),
      kernels_(kernels),
      pitch_bytes_(round_up(shape.words * 4 + kRoomBytes, 64)) {
  const plan::Window& window = conv.window;
  for (Pixel tap(0, window.kernel); tap.sample == 0; tap.advance()) {
    const plan::Spatial at{tap.at[0] * window.dilation[0], tap.at[1] * window.dilation[1],
                           tap.at[2] * window.dilation[2]};
    taps_.push_back({at, input.index(0, 0, at) - input.offset});
    highest_offset_ = std::max(highest_offset_, taps_.back().offset);
  }
}

template <class Copy>
void PatchPacker::pack_with(Copy copy, const Frame& frame, const PatchBlock& block,
                            std::byte* patches) const {
  // Copies, because the compiler must assume that a store of codes changes anything else.
  const plan::Window window = conv_.window;
  const std::int64_t channels = shape_.channels;
  const std::int64_t stride = input_.stride.channels;
  const auto* data = reinterpret_cast<const typename Copy::Element*>(frame.buffers[input_.buffer]);
  const std::int64_t last_chunked =
      stride == 1 ? end_of(input_, frame.samples) - round_up(channels, kChunk) : -1;

  Pixel pixel(block.pixel, window.output);
  for (std::int64_t row = 0; row < block.rows; ++row, pixel.advance()) {
    const plan::Spatial origin = window_origin(window, pixel.at);
    const std::int64_t first = input_.index(pixel.sample, block.group * channels, origin);
    auto* to = reinterpret_cast<typename Copy::Term*>(patches + row * pitch_bytes_);
    const auto inside = [&](const Tap& tap) {
      const auto along = [&](int axis) {
        return origin[axis] + tap.at[axis] >= 0 && origin[axis] + tap.at[axis] < window.input[axis];
      };
      return along(2) && along(1) && along(0);
    };

    // Most windows need no check per tap, which would cost more than copying a few channels.
    if (channels <= kChunk && inside(taps_.front()) && inside(taps_.back()) &&
        first + highest_offset_ <= last_chunked) {
      for (const Tap& tap : taps_) {
        copy.chunk(data + first + tap.offset, to);
        to += channels;
      }
      continue;
    }
    for (const Tap& tap : taps_) {
      const std::int64_t index = first + tap.offset;
      if (!inside(tap)) {
        std::fill_n(to, channels, copy.padding);
      } else if (index <= last_chunked) {
#pragma GCC unroll 4
        for (std::int64_t at = 0; at < channels; at += kChunk)
          copy.chunk(data + index + at, to + at);
      } else {
        for (std::int64_t at = 0; at < channels; ++at) to[at] = copy.one(data[index + at * stride]);
      }
      to += channels;
    }
  }
}

void PatchPacker::pack(const Frame& frame, const PatchBlock& block, std::byte* patches) const {
  if (input_.type == DType::f32) return pack_with(CopyFloats{}, frame, block, patches);
  if (input_.type == DType::f16) return pack_with(CopyHalves{&kernels_}, frame, block, patches);
  if (input_.type == DType::bf16) return pack_with(CopyBfloat16{}, frame, block, patches);
  if (is_float8(input_.type))
    return pack_with(CopyFloat8{float8_values(input_.type)}, frame, block, patches);
  const std::uint8_t sign_bit = input_.type == DType::i8 ? 0x80 : 0;
  const auto padding = static_cast<std::uint8_t>(conv_.input_zero_point + sign_bit);
  if (shape_.terms_per_word == 4)
    return pack_with(CopyCodes<std::uint8_t>{sign_bit, padding}, frame, block, patches);
  pack_with(CopyCodes<std::uint16_t>{sign_bit, padding}, frame, block, patches);
}

void PatchPacker::sum(const std::byte* patches, std::int64_t rows, std::uint32_t* sums) const {
  const auto sum_row = shape_.terms_per_word == 4 ? sum_of<std::uint8_t> : sum_of<std::uint16_t>;
  for (std::int64_t row = 0; row < rows; ++row)
    sums[row] = sum_row(patches + row * pitch_bytes_, shape_.terms);
}

}  // namespace qfuse::cpu
