// Loads and stores of adjacent channels of one pixel, as wide as the view allows.
#pragma once

#include "device/common/arithmetic.cuh"

/// kCount channels, a multiple of 4, packed as in memory. Narrow types leave the last words unused.
/// Long integers are held as floats.
template <int kCount>
struct Run {
  unsigned words[kCount];

  template <Type kType>
  INLINE unsigned bits(int index) const {
    constexpr int kPerWord = 4 / size_of(kType), kBits = 8 * size_of(kType);
    return words[index / kPerWord] >> index % kPerWord * kBits & ~0u >> (32 - kBits);
  }

  template <Type kType>
  INLINE int code(int index) const {
    return kType == Type::i8 ? int((signed char)bits<kType>(index)) : int(bits<kType>(index));
  }

  template <Type kType>
  INLINE float value(int index) const {
    if constexpr (size_of(kType) >= 4) {
      return __uint_as_float(words[index]);
    } else if constexpr (is_half(kType)) {
      return half_to_float<kType>(bits<kType>(index));
    } else if constexpr (is_float8(kType)) {
      return float8_to_float<kType>(words[index / 4], index % 4);
    } else {
      // The byte becomes the mantissa of 2^23, which avoids the slow conversion unit.
      constexpr unsigned kSigns = kType == Type::i8 ? 0x80808080 : 0;
      const unsigned biased =
          __byte_perm(0x4b000000, words[index / 4] ^ kSigns, 0x3214 + index % 4);
      return __uint_as_float(biased) - (8388608.0f + (kSigns & 0xff));
    }
  }

  /// Sets channels `first` to `first + 3`, rounding and saturating.
  template <Type kType>
  INLINE void set_four(int first, const float (&values)[4]) {
    if constexpr (size_of(kType) >= 4) {
#pragma unroll
      for (int i = 0; i < 4; ++i) words[first + i] = __float_as_uint(values[i]);
    } else if constexpr (is_half(kType)) {
      words[first / 2] = pack_halves<kType>(values[0], values[1]);
      words[first / 2 + 1] = pack_halves<kType>(values[2], values[3]);
    } else if constexpr (is_float8(kType)) {
      words[first / 4] = pack_float8<kType>(values);
    } else {
      words[first / 4] = pack_codes<kType>(values);
    }
  }
};

template <Type kType>
using BitsOf =
    typename Choose<kType == Type::f32, unsigned,
                    typename Choose<is_half(kType), unsigned short, unsigned char>::Result>::Result;

template <Type kType>
using IntegerOf =
    typename Choose<is_code(kType),
                    typename Choose<kType == Type::i8, signed char, unsigned char>::Result,
                    typename Choose<kType == Type::i32, int, i64>::Result>::Result;

template <View kView>
INLINE i64 offset_of(Position at) {
  return at.sample * kView.batch_stride + at.d * kView.depth_stride + at.h * kView.height_stride +
         at.w * kView.width_stride;
}

template <View kView>
INLINE i64 offset_of(unsigned pixel) {
  if constexpr (kView.pitch != 0)
    return pixel * kView.pitch;
  else
    return offset_of<kView>(position_of(pixel, kView.size));
}

/// A pixel at a distance from another that is known at compile time, and so costs no instruction.
struct Nearby {
  unsigned first;
  int down, across;
};

template <View kView>
INLINE i64 offset_of(Nearby at) {
  return offset_of<kView>(at.first) +
         (at.down * kView.height_stride + at.across * kView.width_stride);
}

/// Reads kBytes, in pieces of kWidth.
template <int kBytes, int kWidth>
INLINE void load_words(const void* from, unsigned* words) {
#pragma unroll
  for (int i = 0; i < kBytes / kWidth; ++i) {
    if constexpr (kWidth == 16) {
      const uint4 piece = static_cast<const uint4*>(from)[i];
      words[4 * i] = piece.x, words[4 * i + 1] = piece.y;
      words[4 * i + 2] = piece.z, words[4 * i + 3] = piece.w;
    } else if constexpr (kWidth == 8) {
      const uint2 piece = static_cast<const uint2*>(from)[i];
      words[2 * i] = piece.x, words[2 * i + 1] = piece.y;
    } else {
      words[i] = static_cast<const unsigned*>(from)[i];
    }
  }
}

template <int kBytes, int kWidth>
INLINE void store_words(void* to, const unsigned* words) {
#pragma unroll
  for (int i = 0; i < kBytes / kWidth; ++i) {
    if constexpr (kWidth == 16)
      static_cast<uint4*>(to)[i] = {words[4 * i], words[4 * i + 1], words[4 * i + 2],
                                    words[4 * i + 3]};
    else if constexpr (kWidth == 8)
      static_cast<uint2*>(to)[i] = {words[2 * i], words[2 * i + 1]};
    else
      static_cast<unsigned*>(to)[i] = words[i];
  }
}

/// How a run of a view is moved: in wide pieces where it is whole, else element by element.
template <View kView, int kCount, int kChannels = kView.channels>
struct RunAccess {
  static constexpr int kBytes = kCount * size_of(kView.type);
  static constexpr int kWidth = smaller(kBytes, kView.alignment);
  static constexpr bool kSomeWide =
      is_always(kView.channel_stride, 1) && kWidth >= 4 && kChannels >= kCount;
  static constexpr bool kAllWide = kSomeWide && kChannels % kCount == 0;
};

/// `channel` is a multiple of kCount inside the view. Channels past the last read as zero bits.
template <View kView, int kCount>
INLINE Run<kCount> load_run(const void* tensor, i64 pixel_offset, int channel) {
  using Access = RunAccess<kView, kCount>;
  const auto* first = static_cast<const BitsOf<kView.type>*>(tensor) + pixel_offset +
                      channel * kView.channel_stride;
  Run<kCount> run{};
  if constexpr (Access::kSomeWide) {
    if (Access::kAllWide || channel + kCount <= kView.channels) {
      load_words<Access::kBytes, Access::kWidth>(first, run.words);
      return run;
    }
  }
  if constexpr (!Access::kAllWide) {
    constexpr int kPerWord = 4 / size_of(kView.type);
#pragma unroll
    for (int i = 0; i < (Access::kSomeWide ? kView.channels % kCount : kCount); ++i)
      if (channel + i < kView.channels)
        run.words[i / kPerWord] |= unsigned(first[i * kView.channel_stride])
                                   << i % kPerWord * (32 / kPerWord);
  }
  return run;
}

/// `channel` is a multiple of kCount inside the view or its padding. Nothing beyond is written.
template <View kView, int kCount>
INLINE void store_run(void* tensor, i64 pixel_offset, int channel, const Run<kCount>& run) {
  constexpr int kChannels = kView.channels + kView.padding;
  using Access = RunAccess<kView, kCount, kChannels>;
  auto* first =
      static_cast<BitsOf<kView.type>*>(tensor) + pixel_offset + channel * kView.channel_stride;
  if constexpr (Access::kSomeWide) {
    if (Access::kAllWide || channel + kCount <= kChannels)
      return store_words<Access::kBytes, Access::kWidth>(first, run.words);
  }
  if constexpr (!Access::kAllWide) {
#pragma unroll
    for (int i = 0; i < (Access::kSomeWide ? kChannels % kCount : kCount); ++i)
      if (channel + i < kChannels)
        first[i * kView.channel_stride] = run.template bits<kView.type>(i);
  }
}

template <View kView, int kCount>
requires(is_long_integer(kView.type)) INLINE Run<kCount> load_run(const void* tensor,
                                                                  i64 pixel_offset, int channel) {
  const auto* pixel = static_cast<const IntegerOf<kView.type>*>(tensor) + pixel_offset;
  Run<kCount> run{};
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    if (channel + i < kView.channels)
      run.words[i] = __float_as_uint(float(pixel[(channel + i) * kView.channel_stride]));
  return run;
}

template <View kView, int kCount>
requires(is_long_integer(kView.type)) INLINE
    void store_run(void* tensor, i64 pixel_offset, int channel, const Run<kCount>& run) {
  auto* pixel = static_cast<IntegerOf<kView.type>*>(tensor) + pixel_offset;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    if (channel + i < kView.channels)
      pixel[(channel + i) * kView.channel_stride] = __uint_as_float(run.words[i]);
}
