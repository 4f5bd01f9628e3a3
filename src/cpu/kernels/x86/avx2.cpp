#include "cpu/kernels/x86/avx2.h"

#include "cpu/kernels/make_kernels.h"

namespace qfuse::cpu {
namespace {

/// Codes are widened to 16 bits, because the instruction that multiplies bytes saturates.
struct Pairs {
  static constexpr std::int64_t kCodesPerWord = 2;
  static __m256i dot(__m256i sums, __m256i patch, __m256i weights) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(patch, weights));
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2<Pairs>>();

}  // namespace qfuse::cpu
