#pragma once

#include <cstdint>

#include "core/float8.h"
#include "cpu/kernels/kernels.h"

// `Simd` describes an instruction set:
//   kLanes, Floats, Ints, Words   vectors of float, int32_t and uint32_t
//   kPanelVectors                 vectors of filters that fit in registers, times kProductRows
//   kCodesPerWord, dot            adds to each word the products of its codes, without saturating
//   fma, multiply_add             a * b + c: rounded once, or whichever way is faster
//   widen, narrow                 convert kLanes halves or codes from and to memory

namespace qfuse::cpu {

enum class Bfloat16 : std::uint16_t {};
enum class E4m3 : std::uint8_t {};
enum class E5m2 : std::uint8_t {};

/// Moves vectors between registers and memory. Elements are float, uint16_t (the bits of a half),
/// Bfloat16, int8_t, uint8_t, E4m3 or E5m2.
template <class Simd>
struct Vectors {
  using Floats = typename Simd::Floats;
  using Ints = typename Simd::Ints;
  using Words = typename Simd::Words;
  static constexpr std::int64_t kLanes = Simd::kLanes;

  template <class Vector = Floats>
  static Vector read(const void* from) {
    Vector vector;
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
  }

  static void write(float* to, Floats vector) { __builtin_memcpy(to, &vector, sizeof vector); }

  /// Subtracting zero keeps a negative zero, which adding it would not.
  static Floats broadcast(float value) { return value - Floats{}; }

  /// The first `count` lanes, or all if there are fewer, from elements `stride` apart.
  template <class Element>
  static Floats load(const Element* from, std::int64_t stride, std::int64_t count) {
    return stride == 1 && count >= kLanes ? load(from) : gather(from, stride, count);
  }

  template <class Element>
  static void store(Floats vector, Element* to, std::int64_t stride, std::int64_t count) {
    if (stride == 1 && count >= kLanes) return store(vector, to);
    Element elements[kLanes];
    store(vector, elements);
    for (std::int64_t lane = 0; lane < count && lane < kLanes; ++lane)
      to[lane * stride] = elements[lane];
  }

  template <class Element>
  static Floats load(const Element* from) {
    if constexpr (sizeof(Element) == 4) return read(from);
    if constexpr (sizeof(Element) == 2) return Simd::widen(from);
    if constexpr (sizeof(Element) == 1) return __builtin_convertvector(Simd::widen(from), Floats);
  }

  template <class Element>
  static void store(Floats vector, Element* to) {
    if constexpr (sizeof(Element) == 4) write(to, vector);
    if constexpr (sizeof(Element) == 2) Simd::narrow(vector, to);
    if constexpr (sizeof(Element) == 1) Simd::narrow(__builtin_convertvector(vector, Ints), to);
  }

  static Floats load(const Bfloat16* from) {
    Words words{};
    for (int lane = 0; lane < kLanes; ++lane) words[lane] = static_cast<std::uint16_t>(from[lane]);
    words <<= 16;
    return read(&words);
  }

  static void store(Floats vector, Bfloat16* to) {
    const auto bits = read<Words>(&vector);
    // Just under half a step, and the rest of it for an odd mantissa. A NaN might carry to zero.
    const Words rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const Words kept = (bits & 0x7fffffff) > 0x7f800000 ? Words{} + 0x7fff : rounded;
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<Bfloat16>(kept[lane]);
  }

  static Floats load(const E4m3* from) { return load_float8(DType::f8e4m3, from); }
  static Floats load(const E5m2* from) { return load_float8(DType::f8e5m2, from); }
  static void store(Floats vector, E4m3* to) { store_float8(DType::f8e4m3, vector, to); }
  static void store(Floats vector, E5m2* to) { store_float8(DType::f8e5m2, vector, to); }

  /// Calls `use` with the address's data as a pointer to its elements.
  template <class Use>
  static void with_elements(const TileAddress& address, Use use) {
    switch (address.type) {
      case DType::i8: return use(static_cast<std::int8_t*>(address.data));
      case DType::u8: return use(static_cast<std::uint8_t*>(address.data));
      case DType::f8e4m3: return use(static_cast<E4m3*>(address.data));
      case DType::f8e5m2: return use(static_cast<E5m2*>(address.data));
      case DType::f16: return use(static_cast<std::uint16_t*>(address.data));
      case DType::bf16: return use(static_cast<Bfloat16*>(address.data));
      default: return use(static_cast<float*>(address.data));
    }
  }

 private:
  [[gnu::noinline]] static Floats load_float8(DType type, const void* from) {
    const float* values = float8_values(type);
    float lanes[kLanes];
    for (std::int64_t lane = 0; lane < kLanes; ++lane)
      lanes[lane] = values[static_cast<const std::uint8_t*>(from)[lane]];
    return read(lanes);
  }

  [[gnu::noinline]] static void store_float8(DType type, Floats vector, void* to) {
    for (int lane = 0; lane < kLanes; ++lane)
      static_cast<std::uint8_t*>(to)[lane] = float_to_float8(type, vector[lane]);
  }

  template <class Element>
  static Floats gather(const Element* from, std::int64_t stride, std::int64_t count) {
    Element elements[kLanes] = {};
    for (std::int64_t lane = 0; lane < count && lane < kLanes; ++lane)
      elements[lane] = from[lane * stride];
    return load(elements);
  }
};

}  // namespace qfuse::cpu
