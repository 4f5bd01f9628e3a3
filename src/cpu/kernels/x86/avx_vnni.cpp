#include "cpu/kernels/x86/avx2.h"

#include "cpu/kernels/make_kernels.h"

namespace qfuse::cpu {
namespace {

struct Vnni {
  static constexpr std::int64_t kCodesPerWord = 4;
  static __m256i dot(__m256i sums, __m256i patch, __m256i weights) {
    return _mm256_dpbusd_avx_epi32(sums, patch, weights);
  }
};

}  // namespace

constinit const Kernels kAvxVnniKernels = make_kernels<Avx2<Vnni>>();

}  // namespace qfuse::cpu
