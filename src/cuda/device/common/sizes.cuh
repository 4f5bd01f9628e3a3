// The numbers that follow a model's input size: extents, strides and counts of tiles.
//
// A specialised kernel has them all as plain constants. A flexible one (cuda/flexible) gets some
// from its launch. Those convert to integers like the others, but not in a constant expression, so
// a kernel that needs one at compile time does not compile.
#pragma once

#define INLINE __device__ __forceinline__

using i64 = long long;
using u64 = unsigned long long;

#ifndef QFUSE_LAUNCH_SIZES

using Size = int;
using Stride = i64;

constexpr bool is_fixed(i64) { return true; }
constexpr bool are_always_equal(Size a, Size b) { return a == b; }

template <class Unsigned>
INLINE Unsigned divided(Unsigned x, unsigned size) {
  return x / size;
}

#else

/// As in cuda/runtime/launch_size.h.
struct LaunchSize {
  i64 value;
  unsigned multiplier, shift;
};

/// Of Arguments::sizes.
constexpr int kLaunchSizesOffset = 128;

/// Reads the kernel's parameter by its name in PTX, so that no function has to pass it on. The
/// assembler makes an operand in constant memory of that.
template <class Word>
INLINE Word word_of_launch_size(int slot, int byte) {
  u64 address;
  asm("mov.u64 %0, " QFUSE_KERNEL "_param_0;" : "=l"(address));
  address += kLaunchSizesOffset + slot * sizeof(LaunchSize) + byte;
  Word word;
  if constexpr (sizeof(Word) == 4)
    asm("ld.param.u32 %0, [%1];" : "=r"(word) : "l"(address));
  else
    asm("ld.param.u64 %0, [%1];" : "=l"(word) : "l"(address));
  return word;
}

struct Slot {
  int index;
};

template <class Integer>
struct FixedOrLaunched {
  Integer value = 0;
  int slot = -1;  ///< Among Arguments::sizes, if it has no `value`.

  constexpr FixedOrLaunched() = default;
  constexpr FixedOrLaunched(Integer value) : value(value) {}
  constexpr FixedOrLaunched(Slot slot) : slot(slot.index) {}

  INLINE constexpr operator Integer() const {
    return slot < 0 ? value : word_of_launch_size<Integer>(slot, 0);
  }
};

using Size = FixedOrLaunched<int>;
using Stride = FixedOrLaunched<i64>;

template <class Integer>
constexpr bool is_fixed(FixedOrLaunched<Integer> number) {
  return number.slot < 0;
}

constexpr bool are_always_equal(Size a, Size b) { return a.slot == b.slot && a.value == b.value; }

/// x / size. The host has made a product and a shift of that.
template <class Unsigned>
INLINE Unsigned divided(Unsigned x, Size size) {
  if (is_fixed(size) || x > ~0u) return x / unsigned(int(size));
  const unsigned high = __umulhi(unsigned(x), word_of_launch_size<unsigned>(size.slot, 8));
  return unsigned((u64(high) + x) >> word_of_launch_size<unsigned>(size.slot, 12));
}

#endif

INLINE unsigned remainder_of(unsigned x, Size size) {
  return is_fixed(size) ? x % size : x - divided(x, size) * size;
}

/// Whether it has that value at every input size.
constexpr bool is_always(auto number, i64 value) { return is_fixed(number) && number == value; }

/// Whether it is such a multiple at every input size.
constexpr bool is_always_multiple(Size size, int factor) {
  return factor == 1 || (is_fixed(size) && size % factor == 0);
}
