#include "cuda/jit/epilogue_code.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <utility>

#include "core/elements.h"
#include "core/error.h"
#include "core/math.h"
#include "core/overloaded.h"
#include "cuda/jit/lookups.h"
#include "plan/ir/faults.h"
#include "plan/ir/ranges.h"

namespace qfuse::cuda {
namespace {

/// Gives the expression of each step, in which register N is the variable rN.
class Translator {
 public:
  Translator(EpilogueCode& code, const std::vector<plan::ValueRange>& ranges,
             bool stores_unsigned_codes)
      : code_(code), ranges_(ranges), stores_unsigned_codes_(stores_unsigned_codes) {}

  std::string operator()(const plan::Source&) { return "source"; }

  std::string operator()(const plan::Load& step) { return formatted("operand[{}]", step.operand); }

  std::string operator()(const plan::Affine& step) {
    const std::string scale = constant(step.scale);
    return formatted("fmaf(r{}, {}, {})", step.x, scale, constant(step.bias));
  }

  std::string operator()(const plan::ScaledSum& step) {
    return formatted("fmaf(r{}, {}, r{})", step.x, constant({step.scale}), step.y);
  }

  std::string operator()(const plan::Divide& step) {
    return formatted("__fdiv_rn(r{}, {})", step.x, constant(step.divisor));
  }

  std::string operator()(const plan::Activate& step) {
    const bool is_relu = step.function == plan::Activation::relu;
    // The assembler would merge a Relu into a conversion to uint8, as an instruction that Hopper
    // refuses. A clamp's bound is an argument, which it cannot see.
    if (is_relu && stores_unsigned_codes_) return (*this)(plan::Clamp{step.x, 0, HUGE_VALF});
    // The GPU merges these two into its neighbours' instructions, but they turn a NaN into 0.
    if (ranges_[step.x].is_finite)
      return is_relu ? formatted("fmaxf(r{}, 0.0f)", step.x)
                     : formatted("__saturatef(r{})", step.x);
    const std::string raised = formatted("at_least(r{}, 0.0f)", step.x);
    return is_relu ? raised : formatted("at_most({}, 1.0f)", raised);
  }

  std::string operator()(const plan::Multiply& step) {
    return formatted("r{} * r{}", step.x, step.y);
  }

  std::string operator()(const plan::Quotient& step) {
    return formatted("__fdiv_rn(r{}, r{})", step.x, step.y);
  }

  std::string operator()(const plan::Clamp& step) {
    const bool is_finite = ranges_[step.x].is_finite;
    std::string value = formatted("r{}", step.x);
    if (step.lowest != -HUGE_VALF)
      value =
          formatted("{}({}, {})", is_finite ? "fmaxf" : "at_least", value, constant({step.lowest}));
    if (step.highest != HUGE_VALF)
      value =
          formatted("{}({}, {})", is_finite ? "fminf" : "at_most", value, constant({step.highest}));
    return value;
  }

  std::string operator()(const plan::Leak& step) {
    return formatted("r{0} < 0 ? r{0} * {1} : r{0}", step.x, constant(step.slope));
  }

  std::string operator()(const plan::Curve& step) {
    using Function = plan::Curve::Function;
    const auto call = [&](std::string_view name, float factor) {
      return formatted("curve_{}(r{}, {})", name, step.x, constant({factor}));
    };
    // As a literal, a gain of 1 costs no instruction.
    const auto with_coarse_form = [&](std::string_view name) {
      return formatted("{}_{}(r{}, {})", may_be_coarse ? "coarse" : "curve", name, step.x,
                       step.gain == 1 ? "1.0f" : constant({step.gain}));
    };
    switch (step.function) {
      case Function::logistic: return call("logistic", 1 / step.gain);
      case Function::swish: return with_coarse_form("swish");
      case Function::tanh: return call("tanh", step.gain);
      case Function::erf: return call("erf", step.gain);
      case Function::gelu: return with_coarse_form("gelu");
      case Function::gelu_tanh: return with_coarse_form("gelu_tanh");
      case Function::softplus: return call("softplus", step.gain);
      case Function::mish: return call("mish", 1 / step.gain);
    }
    bug("unknown curve");
  }

  std::string operator()(const plan::Power& step) {
    return formatted("powf(r{}, {})", step.x, constant({step.exponent}));
  }

  std::string operator()(const plan::Constant& step) { return constant(step.value); }

  std::string operator()(const plan::Unary& step) {
    using Function = plan::Unary::Function;
    const auto call = [&](std::string_view name) { return formatted("{}(r{})", name, step.x); };
    switch (step.function) {
      case Function::magnitude: return call("fabsf");
      case Function::square_root: return call("__fsqrt_rn");
      case Function::sign: return call("sign_of");
      case Function::floor: return call("floorf");
      case Function::ceil: return call("ceilf");
      case Function::nearest: return call("rintf");
      case Function::truncate: return call("truncf");
      case Function::exp: return call("expf");
      case Function::log: return call("logf");
      case Function::expm1: return call("expm1f");
      case Function::log1p: return call("log1pf");
      case Function::sin: return call("sinf");
      case Function::cos: return call("cosf");
      case Function::tan: return call("tanf");
      case Function::asin: return call("asinf");
      case Function::acos: return call("acosf");
      case Function::atan: return call("atanf");
      case Function::sinh: return call("sinhf");
      case Function::cosh: return call("coshf");
      case Function::asinh: return call("asinhf");
      case Function::acosh: return call("acoshf");
      case Function::atanh: return call("atanhf");
    }
    bug("unknown function of one register");
  }

  std::string operator()(const plan::Binary& step) {
    using Function = plan::Binary::Function;
    const auto call = [&](std::string_view name) {
      return formatted("{}(r{}, r{})", name, step.x, step.y);
    };
    switch (step.function) {
      case Function::minimum: return call("minimum_or_nan");
      case Function::maximum: return call("maximum_or_nan");
      case Function::remainder: return call("fmodf");
      case Function::power: return call("powf");
      case Function::equal: return formatted("r{} == r{}", step.x, step.y);
      case Function::less: return formatted("r{} < r{}", step.x, step.y);
      case Function::less_or_equal: return formatted("r{} <= r{}", step.x, step.y);
    }
    bug("unknown function of two registers");
  }

  std::string operator()(const plan::Select& step) {
    return formatted("r{} != 0 ? r{} : r{}", step.condition, step.x, step.y);
  }

  std::string operator()(const plan::Round& step) {
    if (is_half(step.type))
      return formatted("round_to_half<{}>(r{})", kernel_type(step.type), step.x);
    if (is_float8(step.type))
      return formatted("round_to_float8<{}>(r{})", kernel_type(step.type), step.x);
    return formatted("saturate_code<{}>({})", kernel_type(step.type), shifted(step));
  }

  /// A store rounds and saturates by itself, so a final Round to its type leaves that to it.
  /// But a store of E5M2 keeps infinities.
  std::string result(const plan::Epilogue& epilogue, plan::Register stored, DType type) {
    const auto* round = std::get_if<plan::Round>(&epilogue.steps[stored]);
    if (round == nullptr || round->type != type || type == DType::f8e5m2)
      return formatted("r{}", stored);
    return round->zero_point == 0 ? formatted("r{}", round->x) : shifted(*round);
  }

  /// In place of its result's step.
  std::string look_up(const plan::Round& code, DType entry) {
    const std::int64_t first =
        std::exchange(code_.lookup_bytes, code_.lookup_bytes + kEntriesOfALookup * size_of(entry));
    return formatted("look_up<{}, {}>(lookups + {}, {})", kernel_type(code.type),
                     kernel_type(entry), first, shifted(code));
  }

  bool may_be_coarse = false;  ///< Of the next step.

 private:
  std::string shifted(const plan::Round& step) {
    const auto [known, is_new] = zero_points_.try_emplace(&step);
    if (is_new) known->second = constant({static_cast<float>(step.zero_point)});
    return formatted("round_and_shift(r{}, {})", step.x, known->second);
  }

  std::string constant(const std::vector<float>& values) {
    if (values.size() > 1) {
      code_.tables.push_back(values);
      return formatted("table[{}]", code_.tables.size() - 1);
    }
    code_.scalars.push_back(values.at(0));
    return formatted("scalar[{}]", code_.scalars.size() - 1);
  }

  EpilogueCode& code_;
  const std::vector<plan::ValueRange>& ranges_;
  bool stores_unsigned_codes_;
  std::map<const plan::Round*, std::string> zero_points_;
};

/// The registers whose small errors are lost in a rounding to halves or codes. Codes count only
/// after a convolution: other sources may have so few values that one flipped code is frequent.
std::vector<bool> find_coarse_registers(const plan::Stage& stage) {
  const plan::Epilogue& epilogue = stage.epilogue;
  const auto* conv = stage.as<plan::Convolution>();
  const auto hides_errors = [&](DType type) {
    // FP8 resolves tiny numbers, but not those that come from its own products.
    return is_half(type) || (conv && (is_integer_code(type) || is_float8(conv->operand_type)));
  };
  std::vector<bool> is_coarse(epilogue.steps.size(), true);
  for (std::size_t i = 0; i < epilogue.results.size(); ++i)
    if (!is_half(stage.outputs[i].type)) is_coarse[epilogue.results[i]] = false;
  for (std::size_t i = epilogue.steps.size(); i-- > 0;) {
    const bool own = is_coarse[i];
    const Overloaded takes_coarse{[&](const plan::Round& step) { return hides_errors(step.type); },
                                  [&](const plan::Affine&) { return own; },
                                  [&](const plan::ScaledSum&) { return own; },
                                  [&](const plan::Divide&) { return own; },
                                  [&](const plan::Multiply&) { return own; },
                                  [](const auto&) { return false; }};
    if (!std::visit(takes_coarse, epilogue.steps[i]))
      plan::for_each_argument(epilogue.steps[i], [&](plan::Register x) { is_coarse[x] = false; });
  }
  return is_coarse;
}

/// If register `stored` is a Relu's result, perhaps rounded.
std::optional<plan::Register> input_of_relu(const plan::Epilogue& epilogue, plan::Register stored) {
  const auto* round = std::get_if<plan::Round>(&epilogue.steps[stored]);
  if (round != nullptr && round->type == DType::f16) stored = round->x;
  const auto* step = std::get_if<plan::Activate>(&epilogue.steps[stored]);
  if (step == nullptr || step->function != plan::Activation::relu) return std::nullopt;
  return step->x;
}

}  // namespace

EpilogueCode translate_epilogue(const plan::Stage& stage) {
  const plan::Epilogue& epilogue = stage.epilogue;
  const std::vector<plan::View>& outputs = stage.outputs;
  const std::vector<plan::ValueRange> ranges =
      plan::ranges_of(epilogue, plan::source_range(stage), stage.operands);
  // An infinity may lie beside an overflow, even in channels that are only padding, and must not
  // hide it.
  const bool makes_infinities = !stage.as<plan::Convolution>();
  EpilogueCode code;
  Translator translator(code, ranges,
                        std::ranges::count(outputs, DType::u8, &plan::View::type) > 0);
  code.function =
      "INLINE float run(float source, const float* table, const float* scalar,\n"
      "    const char* lookups, const float* operand, float* result, int* code) {\n";
  const std::vector<bool> is_coarse = find_coarse_registers(stage);
  const Lookups code_of = find_lookups(epilogue);
  for (plan::Register r = 0; r < std::ssize(epilogue.steps); ++r) {
    translator.may_be_coarse = is_coarse[r];
    // The compiler drops the steps that a lookup replaces. Their scalars still tell tables apart.
    std::string value = std::visit(translator, epilogue.steps[r]);
    if (code_of.contains(r)) {
      code.function +=
          formatted("  const auto entry{} = {};\n", r,
                    translator.look_up(std::get<plan::Round>(epilogue.steps[code_of.at(r)]),
                                       entry_type(epilogue.steps[r])));
      value = formatted("entry{}", r);
    }
    code.function += formatted("  const float r{} = {};\n", r, value);
  }
  code.is_code.resize(outputs.size());
  std::map<plan::Register, std::size_t> checked;  // With a result that holds each.
  for (std::size_t i = 0; i < epilogue.results.size(); ++i) {
    const plan::Register stored = epilogue.results[i];
    code.function +=
        formatted("  result[{}] = {};\n", i,
                  code_of.contains(stored) ? formatted("r{}", stored)
                                           : translator.result(epilogue, stored, outputs[i].type));
    code.is_code[i] = code_of.contains(stored) && is_integer_code(outputs[i].type) &&
                      entry_type(epilogue.steps[stored]) == outputs[i].type;
    if (code.is_code[i] != 0) code.function += formatted("  code[{}] = entry{};\n", i, stored);
    if (plan::checks_overflow(outputs[i]) && !(ranges[stored].magnitude < kHalfOverflow))
      checked.emplace(stored, i);
  }
  code.checks_halves = !checked.empty();
  std::string largest = "0";
  for (const auto& [stored, result] : checked) {
    const std::string own =
        formatted("{}(result[{}])", makes_infinities ? "finite_magnitude" : "fabsf", result);
    largest = largest == "0" ? own : formatted("fmaxf({}, {})", largest, own);
  }
  // A Relu is free within the conversion to FP16, unless the check needs its result too. But a
  // signed check lets a NaN hide the other channels, and groups can have one in some channels only.
  const auto* conv = stage.as<plan::Convolution>();
  if (checked.size() == 1 && conv && conv->groups == 1)
    if (const auto input = input_of_relu(epilogue, checked.begin()->first)) {
      largest = formatted("r{}", *input);
      code.checks_signed = true;
    }
  code.function += formatted("  return {};\n}}\n", largest);
  return code;
}

std::vector<float> scalars_of(const plan::Layer& layer) {
  std::vector<float> all;
  for (const plan::Stage& stage : layer.stages) {
    const std::vector<float> own = translate_epilogue(stage).scalars;
    all.insert(all.end(), own.begin(), own.end());
  }
  return all;
}

std::vector<float> padded_tables(const plan::Stage& stage, std::int64_t run) {
  std::vector<float> all;
  for (const std::vector<float>& table : translate_epilogue(stage).tables) {
    all.insert(all.end(), table.begin(), table.end());
    all.resize(round_up(std::ssize(all), run));
  }
  return all;
}

std::int64_t count_tables(const plan::Epilogue& epilogue) {
  EpilogueCode code;
  const std::vector<plan::ValueRange> unknown(epilogue.steps.size());
  Translator translator(code, unknown, false);
  for (const plan::Step& step : epilogue.steps) std::visit(translator, step);
  return std::ssize(code.tables);
}

std::string_view kernel_type(DType type) {
  switch (type) {
    case DType::f32: return "Type::f32";
    case DType::f16: return "Type::f16";
    case DType::bf16: return "Type::bf16";
    case DType::f64: return "Type::f64";
    case DType::f8e4m3: return "Type::e4m3";
    case DType::f8e5m2: return "Type::e5m2";
    case DType::i8: return "Type::i8";
    case DType::u8: return "Type::u8";
    case DType::i32: return "Type::i32";
    case DType::i64: return "Type::i64";
    default: bug(formatted("no kernel takes {}", to_string(type)));
  }
}

}  // namespace qfuse::cuda
