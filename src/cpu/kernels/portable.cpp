#include <cstdint>

#include "core/elements.h"
#include "cpu/kernels/make_kernels.h"

namespace qfuse::cpu {
namespace {

/// The compiler's generic vectors, which become SSE2, NEON or scalar code.
struct Portable {
  static constexpr std::int64_t kLanes = 4;
  static constexpr int kPanelVectors = 2;
  static constexpr std::int64_t kCodesPerWord = 2;
  using Floats = float __attribute__((vector_size(16)));
  using Ints = std::int32_t __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));
  using Shorts = std::int16_t __attribute__((vector_size(16)));

  /// An unsigned code times a signed one fits in 16 bits.
  static Words dot(Words sums, Words patch, Words weights) {
    const auto pairs = Words(Shorts(patch) * Shorts(weights));
    return sums + Words((Ints(pairs << 16) >> 16) + (Ints(pairs) >> 16));
  }

  static Floats fma(Floats a, Floats b, Floats c) {
    for (int lane = 0; lane < kLanes; ++lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    return c;
  }
  static Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

  template <class Code>
  static Ints widen(const Code* codes) {
    return Ints{codes[0], codes[1], codes[2], codes[3]};
  }
  static Floats widen(const std::uint16_t* halves) {
    return Floats{half_to_float(halves[0]), half_to_float(halves[1]), half_to_float(halves[2]),
                  half_to_float(halves[3])};
  }

  template <class Code>
  static void narrow(Ints values, Code* codes) {
    for (int lane = 0; lane < kLanes; ++lane) codes[lane] = static_cast<Code>(values[lane]);
  }
  static void narrow(Floats values, std::uint16_t* halves) {
    for (int lane = 0; lane < kLanes; ++lane) halves[lane] = float_to_half(values[lane]);
  }
};

}  // namespace

constinit const Kernels kPortableKernels = make_kernels<Portable>();

}  // namespace qfuse::cpu
