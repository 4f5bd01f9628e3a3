#include "cuda/jit/lookups.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <optional>

#include "core/elements.h"
#include "core/error.h"
#include "core/float8.h"
#include "core/math.h"
#include "core/overloaded.h"

namespace qfuse::cuda {
namespace {

bool gives_a_code(const plan::Step& step) {
  const auto* round = std::get_if<plan::Round>(&step);
  return round != nullptr && is_integer_code(round->type);
}

/// Whether value_of() knows it, and it treats all channels alike.
bool fits_a_table(const plan::Step& step) {
  const Overloaded fits{
      [](const plan::Affine& kind) { return kind.scale.size() == 1 && kind.bias.size() == 1; },
      [](const plan::Divide& kind) { return kind.divisor.size() == 1; },
      [](const plan::Leak& kind) { return kind.slope.size() == 1; },
      [](const plan::ScaledSum&) { return true; },
      [](const plan::Multiply&) { return true; },
      [](const plan::Activate&) { return true; },
      [](const plan::Clamp&) { return true; },
      [](const plan::Curve&) { return true; },
      [](const plan::Round&) { return true; },
      [](const auto&) { return false; }};
  return std::visit(fits, step);
}

/// Each of these takes at least as long as a lookup.
bool is_slow(const plan::Step& step) {
  return std::holds_alternative<plan::Curve>(step) || std::holds_alternative<plan::Divide>(step);
}

double curve_at(plan::Curve::Function function, double x) {
  using enum plan::Curve::Function;
  const auto sigmoid = [](double y) { return 1 / (1 + std::exp(-y)); };
  const double soft = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
  switch (function) {
    case logistic: return 1 / (1 + std::exp2(x));
    case swish: return 2 * x * sigmoid(2 * x);
    case tanh: return std::tanh(x);
    case erf: return std::erf(x);
    case gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case gelu_tanh:
      return x * sigmoid(std::sqrt(8 / std::numbers::pi) * x * (1 + 0.044715 * x * x));
    case softplus: return soft;
    case mish: return x * std::tanh(soft);
  }
  bug("unknown curve");
}

float rounded(const plan::Round& step, float x) {
  if (is_float8(step.type)) return round_to_float8(step.type, x);
  alignas(float) std::array<std::byte, sizeof(float)> element{};
  write_element(element.data(), step.type, 0,
                is_integer_code(step.type) ? std::rint(x) + double(step.zero_point) : x);
  return static_cast<float>(read_element(element.data(), step.type, 0));
}

float value_of(const plan::Step& step, const std::vector<float>& r) {
  const auto clamped = [](float x, float lowest, float highest) {
    return std::min(x <= lowest ? lowest : x, highest);
  };
  const Overloaded value{
      [&](const plan::Affine& kind) { return std::fma(r[kind.x], kind.scale[0], kind.bias[0]); },
      [&](const plan::Divide& kind) { return r[kind.x] / kind.divisor[0]; },
      [&](const plan::Leak& kind) { return r[kind.x] * (r[kind.x] < 0 ? kind.slope[0] : 1); },
      [&](const plan::ScaledSum& kind) { return std::fma(r[kind.x], kind.scale, r[kind.y]); },
      [&](const plan::Multiply& kind) { return r[kind.x] * r[kind.y]; },
      [&](const plan::Activate& kind) {
        return clamped(r[kind.x], 0, kind.function == plan::Activation::relu ? HUGE_VALF : 1);
      },
      [&](const plan::Clamp& kind) { return clamped(r[kind.x], kind.lowest, kind.highest); },
      [&](const plan::Curve& kind) {
        return static_cast<float>(kind.gain * curve_at(kind.function, r[kind.x]));
      },
      [&](const plan::Round& kind) { return rounded(kind, r[kind.x]); },
      [](const auto&) -> float { bug("a step fits no table"); }};
  return std::visit(value, step);
}

/// What a register follows from.
struct Origin {
  std::optional<plan::Register> code;
  bool is_slow = false;  ///< Whether the steps since then are.
};

std::vector<Origin> origins_of(const plan::Epilogue& epilogue) {
  std::vector<Origin> origins;
  for (const plan::Step& step : epilogue.steps) {
    std::optional<Origin> common;
    plan::for_each_argument(step, [&](plan::Register x) {
      if (!common) common = origins[x];
      if (common->code != origins[x].code) common->code.reset();
      common->is_slow |= origins[x].is_slow;
    });
    if (common && common->code && fits_a_table(step)) {
      // A code costs nothing more when it is stored, but four instructions when it is read.
      bool reads_later_code = false;
      plan::for_each_argument(step, [&](plan::Register x) {
        reads_later_code |= x != common->code && gives_a_code(epilogue.steps[x]);
      });
      origins.push_back({common->code, common->is_slow || is_slow(step) || reads_later_code});
    } else if (gives_a_code(step)) {
      origins.push_back({static_cast<plan::Register>(origins.size())});
    } else {
      origins.emplace_back();
    }
  }
  return origins;
}

void append_entries(const plan::Epilogue& epilogue, plan::Register code, plan::Register result,
                    std::vector<std::byte>& entries) {
  const std::vector<Origin> origins = origins_of(epilogue);
  const DType type = std::get<plan::Round>(epilogue.steps[code]).type;
  const DType entry = entry_type(epilogue.steps[result]);
  const std::size_t first = entries.size();
  entries.resize(first + kEntriesOfALookup * size_of(entry));
  std::vector<float> values(epilogue.steps.size());
  for (int index = 0; index < kEntriesOfALookup; ++index) {
    const auto byte = static_cast<std::byte>(index);
    values[code] = static_cast<float>(read_element(&byte, type, 0));
    for (plan::Register r = code + 1; r <= result; ++r)
      if (origins[r].code == code) values[r] = value_of(epilogue.steps[r], values);
    write_element(&entries[first], entry, index, values[result]);
  }
}

}  // namespace

Lookups find_lookups(const plan::Epilogue& epilogue) {
  const std::vector<Origin> origins = origins_of(epilogue);
  std::vector<bool> leaves_its_code(origins.size());
  for (const plan::Register result : epilogue.results) leaves_its_code[result] = true;
  for (std::size_t reader = 0; reader < origins.size(); ++reader)
    plan::for_each_argument(epilogue.steps[reader], [&](plan::Register x) {
      if (origins[x].code != origins[reader].code) leaves_its_code[x] = true;
    });

  Lookups found;
  for (plan::Register r = 0; r < std::ssize(origins); ++r) {
    const auto [code, is_slow] = origins[r];
    if (!code || !is_slow || !leaves_its_code[r]) continue;
    // A last DQ is quicker to compute than floats are to look up.
    const auto* affine = std::get_if<plan::Affine>(&epilogue.steps[r]);
    const bool dequantizes = affine && gives_a_code(epilogue.steps[affine->x]);
    found[dequantizes ? affine->x : r] = *code;
  }
  return found;
}

DType entry_type(const plan::Step& step) {
  return gives_a_code(step) ? std::get<plan::Round>(step).type : DType::f32;
}

std::int64_t shared_bytes_for_lookups(const plan::Layer& layer) {
  constexpr std::int64_t kAlignment = 1024;  // Of the dynamic shared memory after it.
  constexpr std::int64_t kMostBytes = 4096;
  std::int64_t bytes = 0;
  for (const plan::Stage& stage : layer.stages)
    for (const auto& [result, code] : find_lookups(stage.epilogue))
      bytes += kEntriesOfALookup * size_of(entry_type(stage.epilogue.steps[result]));
  return bytes <= kMostBytes ? round_up(bytes, kAlignment) : 0;
}

std::vector<std::byte> lookup_entries(const plan::Layer& layer) {
  std::vector<std::byte> entries;
  for (const plan::Stage& stage : layer.stages)
    for (const auto& [result, code] : find_lookups(stage.epilogue))
      append_entries(stage.epilogue, code, result, entries);
  entries.resize(std::max(std::ssize(entries), shared_bytes_for_lookups(layer)));
  return entries;
}

}  // namespace qfuse::cuda
