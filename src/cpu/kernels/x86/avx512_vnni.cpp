#include "cpu/kernels/x86/avx512.h"

#include "cpu/kernels/make_kernels.h"

namespace qfuse::cpu {
namespace {

struct Vnni {
  static constexpr std::int64_t kCodesPerWord = 4;
  static __m512i dot(__m512i sums, __m512i patch, __m512i weights) {
    return _mm512_dpbusd_epi32(sums, patch, weights);
  }
};

}  // namespace

constinit const Kernels kAvx512VnniKernels = make_kernels<Avx512<Vnni>>();

}  // namespace qfuse::cpu
