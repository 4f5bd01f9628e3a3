#include "cuda/device/hopper/wgmma.h"

#include "core/elements.h"

namespace qfuse::cuda {

std::string wgmma_function(DType type, std::int64_t width, Pixels pixels, Filters order) {
  const bool in_registers = pixels != Pixels::in_shared_memory;
  const bool codes = is_integer_code(type);
  const std::int64_t count = width / 2;
  std::string registers;
  std::string operands;
  for (std::int64_t i = 0; i < count; ++i) {
    registers += formatted("{}%{}", i > 0 ? "," : "", i);
    operands += formatted(R"({}"+{}"(sums[{}]))", i > 0 ? "," : "", codes ? 'r' : 'f', i);
  }
  const std::string_view unsigned_types =
      pixels == Pixels::as_columns ? "k32.s32.s8.u8" : "k32.s32.u8.s8";
  const std::string_view types = type == DType::i8       ? "k32.s32.s8.s8"
                                 : type == DType::u8     ? unsigned_types
                                 : type == DType::f8e4m3 ? "k32.f32.e4m3.e4m3"
                                 : type == DType::f8e5m2 ? "k32.f32.e5m2.e5m2"
                                 : type == DType::f16    ? "k16.f32.f16.f16"
                                 : type == DType::bf16   ? "k16.f32.bf16.bf16"
                                                         : "k8.f32.tf32.tf32";
  const std::string transposes =
      is_half(type) ? formatted("{}, {:d}", in_registers ? "" : ", 0", order == Filters::by_columns)
                    : "";
  const std::int64_t filters = count + (in_registers ? 4 : 1);
  const std::string left =
      in_registers ? formatted("{{%{},%{},%{},%{}}}", count, count + 1, count + 2, count + 3)
                   : formatted("%{}", count);
  return formatted(
      "INLINE void wgmma({}* sums, {} left, u64 right, int accumulate) {{\n"
      "  asm volatile(\"{{.reg .pred p; setp.ne.b32 p, %{}, 0;\"\n"
      "      \"wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, p{}{};}}\"\n"
      "      : {} : {}, \"l\"(right), \"r\"(accumulate));\n}}\n",
      codes ? "int" : "float", in_registers ? "const unsigned*" : "u64", filters + 1, width, types,
      registers, left, filters, codes ? "" : ", 1, 1", transposes, operands,
      in_registers ? R"("r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))" : R"("l"(left))");
}

Verdict wgmma_applies(const plan::Layer& layer, const Target& target) {
  const auto& conv = geometry_of(layer);
  if (target.sm != 90) return Verdict::no("needs sm_90; the target is sm_{}", target.sm);
  if (conv.operand_type == DType::f32 && !conv.allow_tf32)
    return Verdict::no("multiplies float32 as TF32, which --no-tf32 forbids")
        .unless("leave out --no-tf32, or add --fp16");
  if (!target.tensor_cores)
    return Verdict::no("needs tensor cores, which --no-tensor-cores forbids")
        .unless("leave out --no-tensor-cores");
  for (const plan::Stage& stage : layer.stages)
    if (const auto* each = stage.as<plan::Convolution>())
      if (Verdict verdict = weights_apply(*each); !verdict) return verdict;
  return Verdict::yes();
}

void add_wgmma_constants(KernelSource& source, const plan::Layer& layer, Branches stages,
                         const FilterTiles& tiles) {
  tiles.add_constants(source, layer, stages);
  source.function(wgmma_function(geometry_of(stages.front()).operand_type, tiles.product_width(),
                                 Pixels::in_shared_memory));
}

}  // namespace qfuse::cuda
