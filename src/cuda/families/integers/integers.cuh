// plan::Integers: a thread computes one element, in 64 bits.
#include "device/common/elements.cuh"

/// In the order of plan::Integers::Function.
enum class Function {
  copy,
  magnitude,
  sign,
  add,
  subtract,
  multiply,
  divide,
  remainder,
  modulo,
  power,
  minimum,
  maximum,
  clamp,
  equal,
  less,
  less_or_equal,
  select,
  both_bits,
  either_bit,
  only_one_bit,
  shift_left,
  shift_right,
  check_range,
  check_index,
  check_place,
};

INLINE bool is_index(i64 index, i64 extent) {
  return extent > 0 && index >= -extent && index < extent;
}

INLINE i64 remainder_of(i64 a, i64 b) { return b == 0 || b == -1 ? 0 : a % b; }

INLINE i64 power_of(i64 base, i64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  u64 result = 1;
  for (u64 square = base, bits = exponent; bits != 0; bits /= 2, square *= square)
    if (bits % 2 != 0) result *= square;
  return result;
}

INLINE i64 compute(i64 a, i64 b, i64 c) {
  // Only unsigned arithmetic wraps around.
  const u64 x = a, y = b;
  switch (Function(kFunction)) {
    case Function::magnitude: return a < 0 ? 0 - x : x;
    case Function::sign: return (a > 0) - (a < 0);
    case Function::add: return x + y;
    case Function::subtract: return x - y;
    case Function::multiply: return x * y;
    case Function::divide: return b == 0 || b == -1 ? i64(x * y) : a / b;
    case Function::remainder: return remainder_of(a, b);
    case Function::modulo: {
      const i64 rest = remainder_of(a, b);
      return rest != 0 && (a < 0) != (b < 0) ? rest + b : rest;
    }
    case Function::power: return power_of(a, b);
    case Function::minimum: return min(a, b);
    case Function::maximum: return max(a, b);
    case Function::clamp:
    case Function::check_range: return min(max(a, b), c);
    case Function::equal: return a == b;
    case Function::less: return a < b;
    case Function::less_or_equal: return a <= b;
    case Function::select: return a != 0 ? b : c;
    case Function::both_bits: return a & b;
    case Function::either_bit: return a | b;
    case Function::only_one_bit: return a ^ b;
    case Function::shift_left: return y < 64 ? x << y : 0;
    case Function::shift_right: return a >> min(y, u64(63));
    case Function::check_index:
    case Function::check_place:
      if (c != 0 && is_index(a, b)) return a < 0 ? a + b : a;
      return Function(kFunction) == Function::check_index ? 0 : -1;
    default: return a;
  }
}

INLINE bool fails_check(i64 a, i64 b, i64 c) {
  return Function(kFunction) == Function::check_range ? a < b || a > c : c != 0 && !is_index(a, b);
}

extern "C" __global__ __launch_bounds__(kThreads) void integers(
    const __grid_constant__ Arguments arguments) {
  const Element at = element_of_thread();
  await_previous_kernel();
  if (at.along[0] >= arguments.samples) return;

  i64 others[2] = {};
  for_each_index<kOperandCount>([&]<int kIndex>() {
    constexpr View kView = kOperands[kIndex];
    others[kIndex] = load_integer<kView>(arguments.operand(kIndex), at);
  });
  const i64 first = load_integer<kInput>(arguments.input, at);
  if constexpr (kFunction >= int(Function::divide) && kFunction <= int(Function::modulo))
    arguments.report_if(others[0] == 0, Fault::zero_divisor);
  if constexpr (kFunction >= int(Function::check_range))
    arguments.report_if(fails_check(first, others[0], others[1]), Fault::check);
  store_integer(arguments, at, compute(first, others[0], others[1]));
}
