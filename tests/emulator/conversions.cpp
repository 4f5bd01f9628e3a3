#include <cmath>

#include "core/elements.h"
#include "statement.h"

namespace qfuse::emulator {
namespace {

/// It holds every number of every type exactly.
using Exact = long double;

/// Packs a vector into its register, or unpacks it.
Effect move(const Statement& s) {
  const std::vector<Register>& to = s.operands[0].registers;
  const std::vector<Register>& from = s.operands[1].registers;
  const std::size_t parts = std::max(to.size(), from.size());
  if (parts == 1) return lanewise<std::uint64_t>(s, std::identity{});
  return [=, bits = 8 * size_of(s.type()) / parts](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      std::uint64_t whole = from.size() == 1 ? warp.read<std::uint64_t>(from[0], lane) : 0;
      for (std::size_t i = 0; i < from.size() && from.size() > 1; ++i)
        whole |= warp.read<std::uint64_t>(from[i], lane) % (std::uint64_t{1} << bits) << i * bits;
      for (std::size_t i = 0; i < to.size(); ++i) warp.write(to[i], lane, whole >> i * bits);
    });
  };
}

std::uint32_t half_bits(float x, bool is_bfloat16) {
  std::uint16_t bits = 0;
  write_element(reinterpret_cast<std::byte*>(&bits), is_bfloat16 ? DType::bf16 : DType::f16, 0, x);
  return bits;
}

Effect pack_codes(const Statement& s) {
  return lanewise<int, int, std::uint32_t>(
      s, [lowest = s.has("s8") ? -128 : 0](int high, int low, std::uint32_t rest) {
        const auto code = [&](int x) { return std::clamp(x, lowest, lowest + 255) & 0xff; };
        return rest << 16 | code(high) << 8 | code(low);
      });
}

template <class From>
Effect convert_number(const Statement& s) {
  const std::string& to = s.type(1);
  const bool rounds = s.has("rni") || s.has("rzi") || s.has("rmi") || s.has("rpi");
  const auto read = [=](From x) {
    if constexpr (std::is_floating_point_v<From>) return Exact{rounds ? std::nearbyint(x) : x};
    return static_cast<Exact>(x);
  };
  if (to == "f64") return lanewise<From>(s, [=](From x) { return static_cast<double>(read(x)); });
  if (to == "f32")
    return lanewise<From>(s, [=, saturates = s.has("sat")](From x) {
      const auto result = static_cast<float>(read(x));
      return saturates ? std::fmin(std::fmax(result, 0.0F), 1.0F) : result;
    });
  if (std::is_integral_v<From> && !s.has("sat"))
    return with_integer(to, [&]<class To>(To) {
      return lanewise<From>(s, [](From x) { return static_cast<To>(x); });
    });
  return with_integer(to, [&]<class To>(To) {
    return lanewise<From>(s, [=](From x) {
      using Limits = std::numeric_limits<To>;
      const Exact number = read(x);
      return std::isnan(number)
                 ? To{0}
                 : static_cast<To>(std::clamp<Exact>(number, Limits::min(), Limits::max()));
    });
  });
}

Effect convert(const Statement& s) {
  if (s.has("pack")) return pack_codes(s);
  const std::string& to = s.type(1);
  const bool is_bfloat16 = to.starts_with("bf16");
  if (s.type() == "f16" && to == "f32") return lanewise<std::uint16_t>(s, half_to_float);
  if (s.type() == "f32" && to.ends_with("f16"))
    return lanewise<float>(s, [=](float x) { return half_bits(x, is_bfloat16); });
  if (s.type() == "f32" && to.ends_with("f16x2"))
    return lanewise<float, float>(s, [=](float high, float low) {
      return half_bits(high, is_bfloat16) << 16 | half_bits(low, is_bfloat16);
    });
  if (to == "tf32")
    return lanewise<float>(s, [](float x) {
      return (std::bit_cast<std::uint32_t>(x) + (std::isfinite(x) ? 0x1000 : 0)) & ~0x1fffU;
    });
  if (s.type() == "f32") return convert_number<float>(s);
  if (s.type() == "f64") return convert_number<double>(s);
  return with_integer(s.type(), [&]<class From>(From) { return convert_number<From>(s); });
}

}  // namespace

Effect decode_conversion(const Statement& s) {
  if (s.name() == "mov") return move(s);
  return s.name() == "cvt" ? with_rounding(s, convert(s)) : Effect{};
}

}  // namespace qfuse::emulator
