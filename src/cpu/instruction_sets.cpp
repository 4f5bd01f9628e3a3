#include "cpu/instruction_sets.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "cpu/kernels/kernels.h"

namespace qfuse::cpu {

std::vector<InstructionSet> available_instruction_sets() {
  std::vector<InstructionSet> sets{{"portable", &kPortableKernels}};
#if defined(__x86_64__)
  // Every processor with AVX2 and FMA also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.push_back({"avx2", &kAvx2Kernels});

  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (avx512) sets.push_back({"avx512", &kAvx512Kernels});

  // Clang's __builtin_cpu_supports has no name for this one.
  unsigned features = 0;
  unsigned other = 0;
  if (__get_cpuid_count(7, 1, &features, &other, &other, &other) && (features & bit_AVXVNNI))
    sets.push_back({"avx-vnni", &kAvxVnniKernels});

  if (avx512 && __builtin_cpu_supports("avx512vnni"))
    sets.push_back({"avx512-vnni", &kAvx512VnniKernels});
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) sets.push_back({"neon-dot", &kNeonDotKernels});
#endif
  return sets;
}

}  // namespace qfuse::cpu
