// plan::Reduction of long integers. A team of kTeam threads folds one row, in 64 bits.
#include "device/common/elements.cuh"
#include "families/reduction/kinds.cuh"

/// In the order of plan::Reduction::Finish.
enum class Finish { none, square_root, log };

constexpr Extents kPlaces = extents_of(kOutputs[0]);

/// The input's extents along the axes that the output lacks.
constexpr Extents kRow{0, kInput.channels / kOutputs[0].channels, kRowPixels.d, kRowPixels.h,
                       kRowPixels.w};
constexpr i64 row_length() { return i64(kRow.along[kChannelAxis]) * volume(kRowPixels); }
constexpr i64 kLeast = i64(1ull << 63), kMost = ~kLeast;

__shared__ u64 exchange[kThreads];

struct Team {
  const Arguments& arguments;
  Element place;

  /// Combines term(element, its index) over the row. All members get the result.
  template <class T>
  INLINE T fold(T total, auto combine, auto term) const {
#pragma unroll 8
    for (i64 index = threadIdx.x % kTeam; index < row_length(); index += kTeam) {
      Element at = element_of<kRow, has_channels_inside(kInput)>(index);
#pragma unroll
      for (int axis = 0; axis < kAxes; ++axis) at.along[axis] += place.along[axis];
      total = combine(total, term(load_integer<kInput>(arguments.input, at), index));
    }
    T* totals = reinterpret_cast<T*>(exchange);
#pragma unroll
    for (int distance = 1; distance < smaller(kTeam, 32); distance *= 2)
      total = combine(total, __shfl_xor_sync(~0u, total, distance));
#pragma unroll
    for (int distance = 32; distance < kTeam; distance *= 2) {
      totals[threadIdx.x] = total;
      __syncthreads();
      total = combine(total, totals[threadIdx.x ^ distance]);
      __syncthreads();
    }
    return total;
  }

  /// Only unsigned arithmetic wraps around.
  INLINE i64 sum(auto term) const {
    return fold<u64>(
        0, [](u64 a, u64 b) { return a + b; }, [&](u64 x, i64) { return term(x); });
  }

  INLINE i64 extreme(bool is_largest, auto term) const {
    return fold<i64>(
        is_largest ? kLeast : kMost,
        [&](i64 a, i64 b) { return is_largest ? max(a, b) : min(a, b); }, term);
  }

  INLINE i64 extreme(bool is_largest) const {
    return extreme(is_largest, [](i64 x, i64) { return x; });
  }

  INLINE i64 index_of(i64 wanted, bool is_last) const {
    return extreme(is_last, [&](i64 x, i64 index) {
      return x == wanted ? index : is_last ? kLeast : kMost;
    });
  }

  INLINE i64 log_sum_exp() const {
    const i64 most = extreme(true);
    const double total = fold<double>(
        0, [](double a, double b) { return a + b; },
        [&](u64 x, i64) { return exp(-double(most - x)); });
    const i64 excess = log(total), below = min(most, kMost - excess) + excess;
    return below < 0 && total > 1 ? below + 1 : below;
  }

  INLINE i64 result() const {
    switch (kKind) {
      case Kind::sum_of_magnitudes: return sum([](u64 x) { return i64(x) < 0 ? 0 - x : x; });
      case Kind::sum_of_squares: return sum([](u64 x) { return x * x; });
      case Kind::product:
        return fold<u64>(
            1, [](u64 a, u64 b) { return a * b; }, [](u64 x, i64) { return x; });
      case Kind::log_sum_exp: return log_sum_exp();
      case Kind::maximum: return extreme(true);
      case Kind::minimum: return extreme(false);
      case Kind::first_maximum: return index_of(extreme(true), false);
      case Kind::last_maximum: return index_of(extreme(true), true);
      case Kind::first_minimum: return index_of(extreme(false), false);
      case Kind::last_minimum: return index_of(extreme(false), true);
      default: return sum([](u64 x) { return x; });
    }
  }
};

INLINE i64 whole_root(u64 square) {
  // The double is within one of the root.
  u64 root = u64(sqrt(double(square))) + 1;
  while (root > 0 && root > square / root) --root;
  return root;
}

INLINE i64 finished(i64 total) {
  switch (Finish(kFinish)) {
    case Finish::square_root: return whole_root(total);
    case Finish::log: return total > 0 ? i64(log(double(total))) : kLeast;
    default: return total / kDivisors[0];
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void integer_rows(
    const __grid_constant__ Arguments arguments) {
  const Element at = element_of<kPlaces, has_channels_inside(kInput)>(
      (u64(blockIdx.x) * kThreads + threadIdx.x) / kTeam);
  await_previous_kernel();
  // A spare team repeats a row of the last sample, so that every thread reaches the barriers.
  const i64 result = Team{arguments, with(at, 0, min(at.along[0], arguments.samples - 1))}.result();
  if (at.along[0] >= arguments.samples || threadIdx.x % kTeam != 0) return;
  if constexpr (kKind >= Kind::first_maximum)
    finish_element(arguments, at, result);
  else
    store_integer(arguments, at, finished(result));
}
