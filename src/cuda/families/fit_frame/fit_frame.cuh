// plan::FitFrame: a thread makes all channels of kRows pixels, one below the other. They share
// the sums along the frame's rows.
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
template <Size kFrom, Size kTo, int kExtent>
struct Taps {
  static constexpr bool kIsFixed = is_fixed(kFrom) && is_fixed(kTo);

  static constexpr int reach() { return 2 * (kFrom > kTo ? kFrom : kTo); }

  /// The pixels of the frame that `places` cover.
  static constexpr int pixels_under(int places) {
    return kIsFixed ? ceil_div(places, kTo) : divided(unsigned(places + kTo - 1), kTo);
  }

  static constexpr int count() { return smaller(pixels_under(reach()), kFrom); }

  /// Of so many neighbours together.
  static constexpr int count_for(int neighbours) {
    return smaller(count() + pixels_under((neighbours - 1) * kFrom), kFrom);
  }

  bool is_border;
  int first;
  int first_distance;  ///< From the pixel's centre.

  Taps() = default;

  INLINE explicit Taps(int index) {
    const i64 place = i64(index) + (kTo - kExtent) / 2, centre = (2 * place + 1) * kFrom;
    const i64 start = centre - reach() + kTo;
    is_border = place < 0 || place >= kTo;
    // All taps lie inside the frame, so that their addresses differ by constants.
    first = min(start > 0 ? int(divided(u64(start) / 2, kTo)) : 0, kFrom - count());
    first_distance = i64(2 * first + 1) * kTo - centre;
  }

  /// 0 for a pixel beyond the taps.
  INLINE float weight_at(int index) const {
    const int distance = abs(first_distance + (index - first) * (2 * kTo));
    return max(reach() - distance, 0);
  }

  INLINE float total() const {
    float sum = 0;
#pragma unroll(kIsFixed ? 8 : 2)
    for (int tap = 0; tap < count(); ++tap) sum += weight_at(first + tap);
    return sum;
  }
};

/// NV12's colours are computed from 0 to 1, where clamping them is free.
constexpr float kLevelsPerUnit = kIsNv12 ? 255 : 1;

/// Of the pixel `down` rows and `across` columns from (y, x). Knowing whether y is odd, the
/// compiler lets two rows of NV12 share their chroma.
template <bool kIsOddRow>
INLINE Colour colour_at(const unsigned char* frame, int y, int x, int down, int across) {
  constexpr Stride kPitch = kInput.height_stride;
  if constexpr (kIsNv12) {
    constexpr float kUnit = 1 / kLevelsPerUnit;
    const unsigned char* chroma =
        frame + (i64(kLengths.h) + unsigned(y) / 2) * kPitch + (x + across % 2 & ~1);
    const unsigned char* pair = chroma + ((kIsOddRow + down) / 2 * kPitch + across / 2 * 2);
    const float level = (frame + y * kPitch + x)[down * kPitch + across];
    const float luma = __saturatef(fmaf(level, kUnit, -16 * kUnit));
    const auto with_luma = [&](float rest) { return __saturatef(fmaf(kLumaGain, luma, rest)); };
    const float u = pair[0], v = pair[1];
    constexpr float kMiddle = 128 * kUnit;
    const float green = fmaf(u, kGreenOfU * kUnit, -kMiddle * (kGreenOfU + kGreenOfV));
    return {with_luma(fmaf(v, kRedOfV * kUnit, -kMiddle * kRedOfV)),
            with_luma(fmaf(v, kGreenOfV * kUnit, green)),
            with_luma(fmaf(u, kBlueOfU * kUnit, -kMiddle * kBlueOfU))};
  } else {
    const unsigned char* pixel = frame + y * kPitch + 3 * x + (down * kPitch + 3 * across);
    return {float(pixel[kReadsBgr ? 2 : 0]), float(pixel[1]), float(pixel[kReadsBgr ? 0 : 2])};
  }
}

using Rows = Taps<kLengths.h, kScaled.h, kResult.size.h>;
using Columns = Taps<kLengths.w, kScaled.w, kResult.size.w>;

/// With its padding, a pixel is one store instead of three parts of one.
INLINE void finish_pixel(const Arguments& arguments, const Element& at, const Colour& colour) {
  const auto [red, green, blue] = colour;
  if constexpr (kResult.channels == 1) {
    finish_element(arguments, at, kRedShare * red + kGreenShare * green + kBlueShare * blue);
  } else {
    const float sources[3] = {kGivesBgr ? blue : red, green, kGivesBgr ? red : blue};
    float results[3][kOutputCount];
#pragma unroll
    for (int i = 0; i < 3; ++i)
      apply_epilogue<0>(arguments, with(at, kChannelAxis, i), sources[i], results[i]);
    for_each_index<kOutputCount>([&]<int kIndex>() {
      constexpr View kView = kOutputs[kIndex];
      if constexpr (kView.padding > 0 && size_of(kView.type) <= 4) {
        Run<16 / size_of(kView.type)> run{};
        run.template set_four<kView.type>(
            0, {results[0][kIndex], results[1][kIndex], results[2][kIndex], 0});
        store_run<kView>(arguments.output(kIndex), offset_of<kView>(at), 0, run);
      } else {
#pragma unroll
        for (int i = 0; i < 3; ++i)
          store_float<kView>(arguments.output(kIndex), with(at, kChannelAxis, i),
                             results[i][kIndex]);
      }
    });
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void fit_frame(
    const __grid_constant__ Arguments arguments) {
  constexpr Extents kStrips = with(with(extents_of(kResult), kChannelAxis, 1), kHeightAxis,
                                   ceil_div(kResult.size.h, kRows));
  const Element strip = element_of<kStrips, true>(u64(blockIdx.x) * kThreads + threadIdx.x);
  const int top = strip.along[kHeightAxis] * kRows;
  const Columns columns(strip.along[kWidthAxis]);
  Rows rows[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = Rows(top + i);
  await_previous_kernel();
  if (strip.along[0] >= arguments.samples) return;

  const auto* frame = static_cast<const unsigned char*>(arguments.input) +
                      offset_of<kInput>(Element{strip.along[0]});
  Colour sums[kRows] = {};
  bool has_picture = false;
#pragma unroll
  for (const Rows& row : rows) has_picture |= !row.is_border;
  if (has_picture && !columns.is_border) {
    const int first = min(rows[0].first, kLengths.h - Rows::count_for(kRows));
    const auto add_rows = [&]<bool kIsOddRow>() {
#pragma unroll(!Rows::kIsFixed ? 2 : Rows::count_for(kRows) <= 12 ? Rows::count_for(kRows) : 4)
      for (int down = 0; down < Rows::count_for(kRows); ++down) {
        Colour line{};
#pragma unroll(Columns::kIsFixed ? 8 : 2)
        for (int tap = 0; tap < Columns::count(); ++tap)
          line.add(columns.weight_at(columns.first + tap),
                   colour_at<kIsOddRow>(frame, first, columns.first, down, tap));
#pragma unroll
        for (int i = 0; i < kRows; ++i) sums[i].add(rows[i].weight_at(first + down), line);
      }
    };
    if (kIsNv12 && first % 2 != 0)
      add_rows.operator()<true>();
    else
      add_rows.operator()<false>();
  }

#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (top + i >= kResult.size.h) break;
    Colour mean{};
    if (rows[i].is_border || columns.is_border)
      mean = {kBorder, kBorder, kBorder};
    else
      mean.add(__fdiv_rn(kLevelsPerUnit, rows[i].total() * columns.total()), sums[i]);
    finish_pixel(arguments, with(strip, kHeightAxis, top + i), mean);
  }
}
