// The layouts of the fragments are those of NVIDIA's PTX manual.

#include "core/elements.h"
#include "statement.h"

namespace qfuse::emulator {
namespace {

using Words = std::array<std::uint32_t, kLanes>;

Words read_all(const Warp& warp, Register from) {
  Words words{};
  for (int lane = 0; lane < kLanes; ++lane) words[lane] = warp.read<std::uint32_t>(from, lane);
  return words;
}

Effect shuffle(const Statement& s) {
  return [s, mode = s.words[2]](Warp& warp, Mask lanes) {
    const Words values = read_all(warp, s[1]);
    for_lanes(lanes, [&](int lane) {
      const int step = warp.read<int>(s[2], lane) % kLanes;
      const int segment = warp.read<int>(s[3], lane) >> 8;
      const int bound = (lane & segment) | (warp.read<int>(s[3], lane) % kLanes & ~segment);
      const int source = mode == "bfly"   ? lane ^ step
                         : mode == "down" ? lane + step
                         : mode == "up"   ? lane - step
                                          : (lane & segment) | (step & ~segment);
      const bool exists = mode == "up" ? source >= bound : source <= bound;
      warp.write(s[0], lane, values[exists ? source : lane]);
      if (s.operands[0].registers.size() > 1) warp.write(s.operands[0].registers[1], lane, exists);
    });
  };
}

Effect vote(const Statement& s) {
  return [s](Warp& warp, Mask lanes) {
    Mask ayes = 0;
    for_lanes(lanes, [&](int lane) { ayes |= (warp.read<Mask>(s[1], lane) & 1) << lane; });
    const Mask result = s.has("ballot") ? ayes : s.has("all") ? ayes == lanes : ayes != 0;
    for_lanes(lanes, [&](int lane) { warp.write(s[0], lane, result); });
  };
}

Effect match_any(const Statement& s) {
  return [s](Warp& warp, Mask lanes) {
    const Words values = read_all(warp, s[1]);
    for_lanes(lanes, [&](int lane) {
      Mask equals = 0;
      for_lanes(lanes, [&](int other) { equals |= Mask{values[other] == values[lane]} << other; });
      warp.write(s[0], lane, equals);
    });
  };
}

Effect load_matrices(const Statement& s) {
  return [to = s.operands[0].registers, from = s.operands[1], transposes = s.has("trans")](
             Warp& warp, Mask) {
    const Words rows = read_all(warp, from.registers[0]);
    for (std::size_t matrix = 0; matrix < to.size(); ++matrix) {
      const auto element = [&](int row, int column) -> std::uint32_t {
        if (transposes) std::swap(row, column);
        const std::byte* start = warp.in_shared(rows[8 * matrix + row] + from.offset, 16);
        return reinterpret_cast<const std::uint16_t*>(start)[column];
      };
      for (int lane = 0; lane < kLanes; ++lane)
        warp.write(to[matrix], lane,
                   element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16);
    }
  };
}

/// One side of a product. Each register holds 16 bytes of 8 rows, and `tiers` of them lie one below
/// the other.
class Fragment {
 public:
  static constexpr int kMostTerms = 32;
  using Rows = std::array<std::array<float, kMostTerms>, 16>;

  Fragment(const Statement::Operand& operand, const std::string& type, int tiers)
      : registers_(operand.registers),
        type_(type == "f16"    ? DType::f16
              : type == "bf16" ? DType::bf16
              : type == "tf32" ? DType::f32
              : type == "s8"   ? DType::i8
                               : DType::u8),
        in_word_(static_cast<int>(4 / qfuse::size_of(type_))),
        tiers_(tiers) {}

  int terms() const { return static_cast<int>(registers_.size()) / tiers_ * 4 * in_word_; }

  Rows read(const Warp& warp) const {
    Rows rows{};
    for (int i = 0; i < std::ssize(registers_); ++i)
      for (int lane = 0; lane < kLanes; ++lane) {
        auto word = warp.read<std::uint32_t>(registers_[i], lane);
        if (type_ == DType::f32) word &= ~0x1fffU;
        for (int j = 0; j < in_word_; ++j)
          rows[i % tiers_ * 8 + lane / 4][(i / tiers_ * 4 + lane % 4) * in_word_ + j] =
              static_cast<float>(read_element(reinterpret_cast<const std::byte*>(&word), type_, j));
      }
    return rows;
  }

 private:
  std::vector<Register> registers_;
  DType type_;
  int in_word_;
  int tiers_;
};

Effect multiply_matrices(const Statement& s) {
  const std::vector<Register>& sums = s.operands[0].registers;
  const Fragment left(s.operands[1], s.type(2), static_cast<int>(sums.size()) / 2);
  const Fragment right(s.operands[2], s.type(1), 1);
  return [=, before = s.operands[3].registers, are_codes = s.type() == "s32"](Warp& warp, Mask) {
    const Fragment::Rows rows = left.read(warp);
    const Fragment::Rows columns = right.read(warp);
    for (int lane = 0; lane < kLanes; ++lane)
      for (int i = 0; i < std::ssize(sums); ++i) {
        float sum = 0;
        for (int term = 0; term < left.terms(); ++term)
          sum += rows[i / 2 * 8 + lane / 4][term] * columns[lane % 4 * 2 + i % 2][term];
        if (are_codes)
          warp.write(sums[i], lane,
                     warp.read<std::uint32_t>(before[i], lane) + static_cast<int>(sum));
        else
          warp.write(sums[i], lane, warp.read<float>(before[i], lane) + sum);
      }
  };
}

}  // namespace

Effect decode_collective(const Statement& s) {
  if (s.name() == "shfl") return shuffle(s);
  if (s.name() == "vote") return vote(s);
  if (s.name() == "match" && s.has("any") && s.has("b32")) return match_any(s);
  if (s.name() == "ldmatrix") return load_matrices(s);
  return s.name() == "mma" ? multiply_matrices(s) : Effect{};
}

}  // namespace qfuse::emulator
