#include <arm_neon.h>

#include <cstdint>

#include "cpu/kernels/make_kernels.h"

namespace qfuse::cpu {
namespace {

/// 128-bit vectors, with the dot products of Armv8.2.
struct NeonDot {
  static constexpr std::int64_t kLanes = 4;
  static constexpr int kPanelVectors = 4;
  static constexpr std::int64_t kCodesPerWord = 4;
  using Floats = float __attribute__((vector_size(16)));
  using Ints = std::int32_t __attribute__((vector_size(16)));
  using Words = std::uint32_t __attribute__((vector_size(16)));

  /// Both sides of the instruction are signed, so it multiplies each code less 128.
  static constexpr std::int32_t kCodeShift = 128;
  static Words dot(Words sums, Words patch, Words weights) {
    return Words(vdotq_s32(int32x4_t(sums), int8x16_t(patch ^ 0x80808080U), int8x16_t(weights)));
  }

  static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
  static Floats multiply_add(Floats a, Floats b, Floats c) { return fma(a, b, c); }

  static Ints widen(const std::int8_t* codes) {
    return vmovl_s16(vget_low_s16(vmovl_s8(int8x8_t(four_bytes(codes)))));
  }
  static Ints widen(const std::uint8_t* codes) {
    return Ints(vmovl_u16(vget_low_u16(vmovl_u8(uint8x8_t(four_bytes(codes))))));
  }
  static Floats widen(const std::uint16_t* halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves)));
  }

  static void narrow(Ints values, void* codes) {
    const int16x4_t shorts = vmovn_s32(values);
    const int8x8_t bytes = vmovn_s16(vcombine_s16(shorts, shorts));
    __builtin_memcpy(codes, &bytes, kLanes);
  }
  static void narrow(Floats values, std::uint16_t* halves) {
    vst1_u16(halves, vreinterpret_u16_f16(vcvt_f16_f32(values)));
  }

 private:
  static uint32x2_t four_bytes(const void* codes) {
    std::uint32_t word = 0;
    __builtin_memcpy(&word, codes, sizeof word);
    return vdup_n_u32(word);
  }
};

}  // namespace

constinit const Kernels kNeonDotKernels = make_kernels<NeonDot>(NeonDot::kCodeShift);

}  // namespace qfuse::cpu
