#pragma once

#include <immintrin.h>

#include <cstdint>

namespace qfuse::cpu {

/// 512-bit vectors. `Codes` adds kCodesPerWord and dot.
template <class Codes>
struct Avx512 {
  static constexpr std::int64_t kLanes = 16;
  static constexpr int kPanelVectors = 4;
  static constexpr std::int64_t kCodesPerWord = Codes::kCodesPerWord;
  using Floats = float __attribute__((vector_size(64)));
  using Ints = std::int32_t __attribute__((vector_size(64)));
  using Words = std::uint32_t __attribute__((vector_size(64)));

  // The unmasked conversions start from an undefined vector, of which GCC 12 warns.
  static constexpr __mmask16 kAll = 0xffff;

  static Words dot(Words sums, Words patch, Words weights) {
    return Words(Codes::dot(__m512i(sums), __m512i(patch), __m512i(weights)));
  }

  static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
  static Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }

  static Ints widen(const std::int8_t* codes) {
    return Ints(_mm512_maskz_cvtepi8_epi32(kAll, _mm_loadu_epi8(codes)));
  }
  static Ints widen(const std::uint8_t* codes) {
    return Ints(_mm512_maskz_cvtepu8_epi32(kAll, _mm_loadu_epi8(codes)));
  }
  static Floats widen(const std::uint16_t* halves) {
    return _mm512_maskz_cvtph_ps(kAll, _mm256_loadu_epi16(halves));
  }

  static void narrow(Ints values, void* codes) {
    _mm_storeu_epi8(codes, _mm512_maskz_cvtepi32_epi8(kAll, __m512i(values)));
  }
  static void narrow(Floats values, std::uint16_t* halves) {
    _mm256_storeu_epi16(halves, _mm512_maskz_cvtps_ph(kAll, values, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace qfuse::cpu
