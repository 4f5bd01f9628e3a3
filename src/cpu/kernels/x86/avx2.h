#pragma once

#include <immintrin.h>

#include <cstdint>

namespace qfuse::cpu {

/// 256-bit vectors. `Codes` adds kCodesPerWord and dot.
template <class Codes>
struct Avx2 {
  static constexpr std::int64_t kLanes = 8;
  static constexpr int kPanelVectors = 2;
  static constexpr std::int64_t kCodesPerWord = Codes::kCodesPerWord;
  using Floats = float __attribute__((vector_size(32)));
  using Ints = std::int32_t __attribute__((vector_size(32)));
  using Words = std::uint32_t __attribute__((vector_size(32)));

  static Words dot(Words sums, Words patch, Words weights) {
    return Words(Codes::dot(__m256i(sums), __m256i(patch), __m256i(weights)));
  }

  static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  static Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }

  static Ints widen(const std::int8_t* codes) {
    return Ints(_mm256_cvtepi8_epi32(_mm_loadu_si64(codes)));
  }
  static Ints widen(const std::uint8_t* codes) {
    return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(codes)));
  }
  static Floats widen(const std::uint16_t* halves) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves)));
  }

  static void narrow(Ints values, void* codes) {
    const auto bytes = __m256i(values & 0xff);
    const __m128i shorts =
        _mm_packus_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256(bytes, 1));
    _mm_storeu_si64(codes, _mm_packus_epi16(shorts, shorts));
  }
  static void narrow(Floats values, std::uint16_t* halves) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(halves),
                     _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
  }
};

}  // namespace qfuse::cpu
