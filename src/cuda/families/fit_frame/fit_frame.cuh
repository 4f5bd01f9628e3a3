// plan::FitFrame: a thread makes all channels of one pixel.
#include "device/common/elements.cuh"

constexpr View kResult = kOutputs[0];

struct Colour {
  float red, green, blue;

  INLINE void add(float weight, const Colour& other) {
    red = fmaf(weight, other.red, red);
    green = fmaf(weight, other.green, green);
    blue = fmaf(weight, other.blue, blue);
  }
};

/// The taps of one pixel along one axis. Places count 2 * kTo to a pixel of the frame, so that they
/// are whole numbers.
template <i64 kFrom, i64 kTo, int kExtent>
struct Taps {
  static constexpr i64 kReach = 2 * (kFrom > kTo ? kFrom : kTo);
  static constexpr int kCount = (kReach + kTo - 1) / kTo;

  bool is_border;
  int first;
  int first_distance;  ///< From the pixel's centre.

  INLINE explicit Taps(int index) {
    const i64 place = index + (kTo - kExtent) / 2, centre = (2 * place + 1) * kFrom;
    const i64 start = centre - kReach + kTo;
    is_border = place < 0 || place >= kTo;
    first = start > 0 ? u64(start) / (2 * kTo) : 0;
    first_distance = (2 * first + 1) * kTo - centre;
  }

  /// Those beyond the frame read its last pixel, with no weight.
  INLINE int index(int tap) const { return min(first + tap, int(kFrom) - 1); }
  INLINE float weight(int tap) const {
    const int distance = abs(first_distance + tap * int(2 * kTo));
    return first + tap < kFrom ? max(int(kReach) - distance, 0) : 0;
  }
};

INLINE float clamped(float level) { return fminf(fmaxf(level, 0), 255); }

INLINE Colour colour_at(const unsigned char* frame, int y, int x) {
  constexpr i64 kPitch = kInput.size.w;
  if constexpr (kIsNv12) {
    constexpr i64 kHeight = kLengths[0];
    const unsigned char* pair = frame + (kHeight + y / 2) * kPitch + (x & ~1);
    const float luma = kLumaGain * max(frame[y * kPitch + x] - 16, 0);
    const float u = pair[0] - 128, v = pair[1] - 128;
    return {clamped(fmaf(kRedOfV, v, luma)), clamped(fmaf(kGreenOfV, v, fmaf(kGreenOfU, u, luma))),
            clamped(fmaf(kBlueOfU, u, luma))};
  } else {
    const unsigned char* pixel = frame + y * kPitch + 3 * x;
    return {float(pixel[kReadsBgr ? 2 : 0]), float(pixel[1]), float(pixel[kReadsBgr ? 0 : 2])};
  }
}

using Rows = Taps<kLengths[0], kScaled[0], kResult.size.h>;
using Columns = Taps<kLengths[1], kScaled[1], kResult.size.w>;

INLINE Colour mean_colour(const unsigned char* frame, const Rows& rows, const Columns& columns) {
  if (rows.is_border || columns.is_border) return {kBorder, kBorder, kBorder};
  Colour sum{};
  float row_total = 0, column_total = 0;
#pragma unroll 8
  for (int column = 0; column < Columns::kCount; ++column) column_total += columns.weight(column);
#pragma unroll 4
  for (int row = 0; row < Rows::kCount; ++row) {
    Colour line{};
#pragma unroll 8
    for (int column = 0; column < Columns::kCount; ++column)
      line.add(columns.weight(column), colour_at(frame, rows.index(row), columns.index(column)));
    sum.add(rows.weight(row), line);
    row_total += rows.weight(row);
  }
  Colour mean{};
  mean.add(__fdiv_rn(1, row_total * column_total), sum);
  return mean;
}

extern "C" __global__ __launch_bounds__(kThreads) void fit_frame(
    const __grid_constant__ Arguments arguments) {
  const Element at = element_of<with(extents_of(kResult), kChannelAxis, 1), true>(
      u64(blockIdx.x) * kThreads + threadIdx.x);
  const Rows rows(at.along[3]);
  const Columns columns(at.along[4]);
  await_previous_kernel();
  if (at.along[0] >= arguments.samples) return;

  const auto* frame =
      static_cast<const unsigned char*>(arguments.input) + offset_of<kInput>(Element{at.along[0]});
  const auto [red, green, blue] = mean_colour(frame, rows, columns);
  if constexpr (kResult.channels == 1) {
    finish_element(arguments, at, kRedShare * red + kGreenShare * green + kBlueShare * blue);
  } else {
    finish_element(arguments, at, kGivesBgr ? blue : red);
    finish_element(arguments, with(at, kChannelAxis, 1), green);
    finish_element(arguments, with(at, kChannelAxis, 2), kGivesBgr ? red : blue);
  }
}
