#include <cfenv>
#include <cmath>

#include "core/elements.h"
#include "statement.h"

namespace qfuse::emulator {
namespace {

using std::int32_t;
using std::uint32_t;
using std::uint64_t;

/// The outcomes for which a comparison holds, as bits: less, equal, greater, unordered.
unsigned outcomes_of(const std::string& comparison) {
  static const std::map<std::string, unsigned> kOutcomes{
      {"lt", 1},  {"lo", 1},   {"eq", 2},   {"le", 3},   {"ls", 3},   {"gt", 4},
      {"hi", 4},  {"ne", 5},   {"ge", 6},   {"hs", 6},   {"num", 7},  {"nan", 8},
      {"ltu", 9}, {"equ", 10}, {"leu", 11}, {"gtu", 12}, {"neu", 13}, {"geu", 14}};
  return kOutcomes.at(comparison);
}

template <class T>
Effect compare(const Statement& s) {
  if (s.operands.size() != 3 || s.operands[0].registers.size() != 1) return {};
  return lanewise<T, T>(s, [outcomes = outcomes_of(s.words[1])](T a, T b) {
    return (outcomes & (a < b ? 1 : a == b ? 2 : a > b ? 4 : 8)) != 0;
  });
}

template <class T>
Effect float_arithmetic(const Statement& s) {
  static const std::map<std::string, T (*)(T)> kUnary{
      {"abs", [](T a) { return std::abs(a); }},   {"neg", [](T a) { return -a; }},
      {"rcp", [](T a) { return 1 / a; }},         {"sqrt", [](T a) { return std::sqrt(a); }},
      {"ex2", [](T a) { return std::exp2(a); }},  {"lg2", [](T a) { return std::log2(a); }},
      {"sin", [](T a) { return std::sin(a); }},   {"cos", [](T a) { return std::cos(a); }},
      {"tanh", [](T a) { return std::tanh(a); }}, {"rsqrt", [](T a) { return 1 / std::sqrt(a); }}};
  static const std::map<std::string, T (*)(T, T)> kBinary{
      {"add", [](T a, T b) { return a + b; }},
      {"sub", [](T a, T b) { return a - b; }},
      {"mul", [](T a, T b) { return a * b; }},
      {"div", [](T a, T b) { return a / b; }},
      {"min", [](T a, T b) { return std::fmin(a, b); }},
      {"max", [](T a, T b) { return std::fmax(a, b); }},
      {"copysign", [](T a, T b) { return std::copysign(b, a); }}};
  const auto finish = [saturates = s.has("sat"), flushes = s.has("ftz")](T x) -> T {
    if (saturates) return std::fmin(std::fmax(x, T{0}), T{1});
    return flushes && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(T{0}, x) : x;
  };
  if (s.name() == "setp") return compare<T>(s);
  if (s.name() == "fma")
    return lanewise<T, T, T>(s, [=](T a, T b, T c) { return finish(std::fma(a, b, c)); });
  if (kUnary.contains(s.name()))
    return lanewise<T>(s, [=, apply = kUnary.at(s.name())](T a) { return finish(apply(a)); });
  if (!kBinary.contains(s.name())) return {};
  return lanewise<T, T>(s, [=, apply = kBinary.at(s.name()), keeps_nan = s.has("NaN")](T a, T b) {
    return keeps_nan && std::isunordered(a, b) ? a + b : finish(apply(a, b));
  });
}

template <class T>
Effect multiply_integers(const Statement& s) {
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  const auto product = [shift = s.has("hi") ? 8 * sizeof(T) : 0](T a, T b) {
    return static_cast<uint64_t>(Wide{a} * b >> shift);
  };
  if (s.name() == "mul") return lanewise<T, T>(s, product);
  return lanewise<T, T, uint64_t>(s, [=](T a, T b, uint64_t c) { return product(a, b) + c; });
}

template <class T>
Effect work_on_bits(const Statement& s) {
  using Bits = std::make_unsigned_t<T>;
  constexpr uint32_t kWidth = 8 * sizeof(T);
  const std::string& name = s.name();
  if (name == "shl")
    return lanewise<uint64_t, uint32_t>(
        s, [](uint64_t a, uint32_t b) { return b < kWidth ? a << b : 0; });
  if (name == "shr")
    return lanewise<T, uint32_t>(s, [](T a, uint32_t b) {
      return static_cast<T>(b < kWidth ? a >> b : a >> (kWidth - 1) >> 1);
    });
  if (name == "popc") return lanewise<Bits>(s, [](Bits a) { return std::popcount(a); });
  if (name == "clz") return lanewise<Bits>(s, [](Bits a) { return std::countl_zero(a); });
  if (name == "brev")
    return lanewise<Bits>(s, [](Bits a) {
      uint64_t reversed = 0;
      for (uint32_t i = 0; i < kWidth; ++i) reversed = reversed << 1 | (a >> i & 1);
      return reversed;
    });
  if (name == "bfind" && std::is_unsigned_v<T>)
    return lanewise<Bits>(s, [from_top = s.has("shiftamt")](Bits a) {
      return from_top && a != 0 ? std::countl_zero(a) : static_cast<int>(std::bit_width(a)) - 1;
    });
  if (name == "bfe")
    return lanewise<Bits, uint32_t, uint32_t>(s, [](Bits a, uint32_t start, uint32_t length) {
      if (length == 0 || start >= kWidth) return T{0};
      length = std::min(length, kWidth - start);
      return static_cast<T>(static_cast<T>(a << (kWidth - start - length)) >> (kWidth - length));
    });
  if (name == "bfi")
    return lanewise<uint64_t, uint64_t, uint32_t, uint32_t>(
        s, [](uint64_t field, uint64_t rest, uint32_t start, uint32_t length) {
          const uint64_t mask = ((uint64_t{1} << length) - 1) << start;
          return (rest & ~mask) | (field << start & mask);
        });
  return {};
}

template <class T>
Effect integer_arithmetic(const Statement& s) {
  const std::string& name = s.name();
  if (name == "setp") return compare<T>(s);
  if (name == "mul" || name == "mad") return multiply_integers<T>(s);
  if (name == "min") return lanewise<T, T>(s, [](T a, T b) { return std::min(a, b); });
  if (name == "max") return lanewise<T, T>(s, [](T a, T b) { return std::max(a, b); });
  if (name == "abs") return lanewise<T>(s, [](T a) { return std::max<__int128>(a, -__int128{a}); });
  if (name == "div") return lanewise<T, T>(s, [](T a, T b) { return b ? __int128{a} / b : -1; });
  if (name == "rem") return lanewise<T, T>(s, [](T a, T b) { return b ? __int128{a} % b : -1; });
  return work_on_bits<T>(s);
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t choices) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, choices >>= 4) {
    const uint32_t byte = (uint64_t{high} << 32 | low) >> 8 * (choices & 7) & 0xff;
    result |= ((choices & 8) != 0 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

/// Those whose low bits do not depend on the type. A predicate is its lowest bit.
Effect untyped_arithmetic(const Statement& s) {
  const std::string& name = s.name();
  using Word = uint64_t;
  if (name == "add") return lanewise<Word, Word>(s, std::plus{});
  if (name == "sub") return lanewise<Word, Word>(s, std::minus{});
  if (name == "and") return lanewise<Word, Word>(s, std::bit_and{});
  if (name == "or") return lanewise<Word, Word>(s, std::bit_or{});
  if (name == "xor") return lanewise<Word, Word>(s, std::bit_xor{});
  if (name == "not") return lanewise<Word>(s, std::bit_not{});
  if (name == "neg") return lanewise<Word>(s, std::negate{});
  if (name == "prmt" && s.words.size() == 2)
    return lanewise<uint32_t, uint32_t, uint32_t>(s, permute_bytes);
  if (name == "lop3")
    return lanewise<Word, Word, Word, Word>(s, [](Word a, Word b, Word c, Word table) {
      Word result = 0;
      for (int i = 0; i < 8; ++i)
        if ((table >> i & 1) != 0) result |= (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c);
      return result;
    });
  if (name == "activemask")
    return [to = s[0]](Warp& warp, Mask lanes) {
      for_lanes(lanes, [&](int lane) { warp.write(to, lane, lanes); });
    };
  if (name == "shf")
    return lanewise<uint32_t, uint32_t, uint32_t>(
        s, [left = s.has("l"), wraps = s.has("wrap")](uint32_t low, uint32_t high, uint32_t by) {
          by = wraps ? by % 32 : std::min(by, 32U);
          return (Word{high} << 32 | low) >> (left ? 32 - by : by);
        });
  if (name == "dp2a" && s.has("lo") && !s.has("s32"))
    return lanewise<uint32_t, uint32_t, uint32_t>(s, [](uint32_t a, uint32_t b, uint32_t sum) {
      return sum + (a & 0xffff) * (b & 0xff) + (a >> 16) * (b >> 8 & 0xff);
    });
  if (name == "dp4a")
    return lanewise<uint32_t, uint32_t, int32_t>(
        s, [signs = std::array{s.type(1) == "s32", s.type() == "s32"}](uint32_t a, uint32_t b,
                                                                       int32_t sum) {
          const auto byte = [](uint32_t x, bool is_signed) {
            return is_signed ? int{static_cast<std::int8_t>(x)} : int{static_cast<std::uint8_t>(x)};
          };
          for (int i = 0; i < 32; i += 8) sum += byte(a >> i, signs[0]) * byte(b >> i, signs[1]);
          return sum;
        });
  return {};
}

Effect pairs_of_halves(const Statement& s) {
  const bool multiplies = s.name() == "mul";
  if (!multiplies && s.name() != "max") return {};
  return lanewise<uint32_t, uint32_t>(s, [=](uint32_t a, uint32_t b) {
    const auto result = [&](int shift) -> uint32_t {
      const float x = half_to_float(a >> shift);
      const float y = half_to_float(b >> shift);
      return float_to_half(multiplies ? x * y : std::fmax(x, y));
    };
    return result(0) | result(16) << 16;
  });
}

}  // namespace

Effect with_rounding(const Statement& s, Effect effect) {
  const auto names = [&](const std::string& mode) { return s.has(mode) || s.has(mode + "i"); };
  const int mode = names("rz")   ? FE_TOWARDZERO
                   : names("rm") ? FE_DOWNWARD
                   : names("rp") ? FE_UPWARD
                                 : FE_TONEAREST;
  if (mode == FE_TONEAREST || !effect) return effect;
  return [=](Warp& warp, Mask lanes) {
    std::fesetround(mode);
    effect(warp, lanes);
    std::fesetround(FE_TONEAREST);
  };
}

Effect decode_arithmetic(const Statement& s) {
  if (s.name() == "selp")
    return lanewise<uint64_t, uint64_t, uint32_t>(
        s, [](uint64_t a, uint64_t b, uint32_t takes_a) { return (takes_a & 1) != 0 ? a : b; });
  if (s.has("cc") || s.name() == "cvt" || s.name() == "cp") return {};
  if (s.type() == "f32") return with_rounding(s, float_arithmetic<float>(s));
  if (s.type() == "f64") return with_rounding(s, float_arithmetic<double>(s));
  if (s.type() == "f16x2") return pairs_of_halves(s);
  if (Effect effect = untyped_arithmetic(s)) return effect;
  return with_integer(s.type(), [&]<class T>(T) {
    if constexpr (sizeof(T) > 1) return integer_arithmetic<T>(s);
    return Effect{};
  });
}

}  // namespace qfuse::emulator
