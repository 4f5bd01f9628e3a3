#pragma once

#include <algorithm>

#include "core/error.h"
#include "kernel.h"

namespace qfuse::emulator {

/// An instruction as it is written.
struct Statement {
  struct Operand {
    std::vector<Register> registers;  ///< Several for a vector.
    std::int64_t offset = 0;          ///< Of an address.
  };

  const std::string& name() const { return words.front(); }
  /// The last word, or one before it.
  const std::string& type(std::size_t from_end = 0) const { return words.end()[-1 - from_end]; }
  bool has(std::string_view word) const { return std::ranges::count(words, word) > 0; }
  Register operator[](std::size_t operand) const { return operands.at(operand).registers.front(); }

  std::vector<std::string> words;  ///< The name and its modifiers.
  std::vector<Operand> operands;
  bool ends_in_predicate = false;
};

// Each gives nothing for an instruction of another kind.
Effect decode_arithmetic(const Statement& statement);
Effect decode_conversion(const Statement& statement);
Effect decode_memory(const Statement& statement);
/// For the instructions in which lanes work together.
Effect decode_collective(const Statement& statement);

/// Calls `use` with a zero of the C++ type. Halves count as their bits.
Effect with_integer(const std::string& type, auto use) {
  if (type == "s8") return use(std::int8_t{});
  if (type == "s16") return use(std::int16_t{});
  if (type == "s32") return use(std::int32_t{});
  if (type == "s64") return use(std::int64_t{});
  if (type.ends_with("16")) return use(std::uint16_t{});
  if (type.ends_with("32") || type == "pred") return use(std::uint32_t{});
  if (type.ends_with("64")) return use(std::uint64_t{});
  if (type.ends_with("8")) return use(std::uint8_t{});
  fail("the type {} is unknown", type);
}

inline std::size_t size_of(const std::string& type) {
  return std::stoul(type.substr(type.find_first_of("123468"))) / 8;
}

/// Gives each lane's operand 0 `function` of its later ones, which have the types `From`.
template <class... From>
Effect lanewise(const Statement& statement, auto function) {
  return [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>)->Effect {
    return [function, to = statement[0], from = std::array{statement[kIndex + 1]...}](Warp& warp,
                                                                                      Mask lanes) {
      for_lanes(lanes, [&](int lane) {
        warp.write(to, lane, function(warp.read<From>(from[kIndex], lane)...));
      });
    };
  }
  (std::index_sequence_for<From...>{});
}

/// Runs the effect in the rounding mode that the statement names.
Effect with_rounding(const Statement& statement, Effect effect);

}  // namespace qfuse::emulator
