#include "cpu/kernels/x86/avx512.h"

#include "cpu/kernels/make_kernels.h"

namespace qfuse::cpu {
namespace {

/// Codes are widened to 16 bits, because the instruction that multiplies bytes saturates.
struct Pairs {
  static constexpr std::int64_t kCodesPerWord = 2;
  static __m512i dot(__m512i sums, __m512i patch, __m512i weights) {
    return _mm512_add_epi32(sums, _mm512_madd_epi16(patch, weights));
  }
};

}  // namespace

constinit const Kernels kAvx512Kernels = make_kernels<Avx512<Pairs>>();

}  // namespace qfuse::cpu
