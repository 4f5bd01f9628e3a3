// plan::MatrixProduct on mma.sync. A block of 2 x 2 warps makes one tile of one matrix. Codes less
// their zero points, which the weights hold, and 8-bit floats are exact as halves, and multiply so.
#include "device/common/elements.cuh"
#include "device/fragments/mma_sync.cuh"

constexpr View kRight = kOperands[0], kResult = kOutputs[0];
constexpr Type kHalf = kInput.type == Type::bf16 ? Type::bf16 : Type::f16;
constexpr Extents kProduct = extents_of(kResult);
constexpr Size kRows = kProduct.along[kRowAxis], kColumns = kProduct.along[kWidthAxis];
constexpr Size kTerms = kInput.size.w;
constexpr int kSlice = capped(kTerms, 32) > 16 ? 32 : 16;
constexpr int kRowTiles = kTileRows / 32, kColumnTiles = kTileColumns / 16;  // Of a warp.

constexpr bool is_dense_along(View view, int axis) {
  return is_always(stride_along(view, axis), 1);
}

/// One side's share of a slice of terms, on its way through registers to shared memory. Its lines
/// are rows or columns. Both memories have the same axis inside, and threads move runs of 8 along
/// it.
template <View kView, int kLineAxis, int kTermAxis, int kLines>
class Side {
  static constexpr bool kTermsInside = is_dense_along(kView, kTermAxis);
  static constexpr int kInnerAxis = kTermsInside ? kTermAxis : kLineAxis;
  static constexpr int kOuterAxis = kTermsInside ? kLineAxis : kTermAxis;
  static constexpr int kInner = kTermsInside ? kSlice : kLines, kOuter = kSlice * kLines / kInner;
  static constexpr int kPitch = 2 * kInner + 16;  // An odd number of runs has no bank conflicts.
  static constexpr int kRuns = kSlice * kLines / 8, kOwnRuns = ceil_div(kRuns, kThreads);

 public:
  static constexpr int kBytes = kOuter * kPitch;

  INLINE Side(const void* tensor, float zero_point, const Element& corner, char* stage)
      : tensor_(tensor), zero_point_(zero_point), corner_(corner), stage_(stage) {}

  INLINE void fetch(int first_term) {
    for_each_run([&](uint4& run, int outer, int inner) {
      Element at = with(corner_, kTermAxis, first_term);
      at.along[kOuterAxis] += outer;
      at.along[kInnerAxis] += inner;
      run = at.along[kOuterAxis] < kOuterExtent ? load(at) : uint4{};
    });
  }

  INLINE void publish() {
    for_each_run([&](uint4& run, int outer, int inner) {
      *reinterpret_cast<uint4*>(stage_ + outer * kPitch + 2 * inner) = run;
    });
  }

  /// 16 lines by 16 terms: the first and second 8 lines with the first 8 terms, then with the rest.
  INLINE uint4 matrices(int line, int term) const {
    const int lane = threadIdx.x % 32;
    line += lane / 8 % 2 * 8;
    term += lane / 16 * 8;
    if constexpr (kTermsInside)
      return load_matrices(stage_ + (line + lane % 8) * kPitch + 2 * term);
    else
      return load_transposed_matrices(stage_ + (term + lane % 8) * kPitch + 2 * line);
  }

 private:
  static constexpr Size kOuterExtent = extents_of(kView).along[kOuterAxis];
  static constexpr Size kInnerExtent = extents_of(kView).along[kInnerAxis];

  INLINE void for_each_run(auto use) {
#pragma unroll
    for (int i = 0; i < kOwnRuns; ++i) {
      const unsigned index = i * kThreads + threadIdx.x;
      if (kRuns % kThreads == 0 || index < kRuns)
        use(runs_[i], index / (kInner / 8), index % (kInner / 8) * 8);
    }
  }

  /// Zeros beyond the matrix.
  INLINE uint4 load(const Element& first) const {
    constexpr int kRunBytes = 8 * size_of(kView.type);
    const int count = kInnerExtent - first.along[kInnerAxis];
    float x[8];
    if constexpr (is_dense_along(kView, kInnerAxis) && kView.alignment >= 4) {
      if (count >= 8) {
        Run<8> run;
        load_words<kRunBytes, smaller(kRunBytes, kView.alignment)>(
            static_cast<const BitsOf<kView.type>*>(tensor_) + offset_of<kView>(first), run.words);
        if constexpr (kView.type == kHalf)
          return {run.words[0], run.words[1], run.words[2], run.words[3]};
#pragma unroll
        for (int i = 0; i < 8; ++i) x[i] = run.template value<kView.type>(i) - zero_point_;
        return packed(x);
      }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const Element at = with(first, kInnerAxis, first.along[kInnerAxis] + i);
      x[i] = i < count ? load_float<kView>(tensor_, at) - zero_point_ : 0;
    }
    return packed(x);
  }

  INLINE static uint4 packed(const float (&x)[8]) {
    return {pack_halves<kHalf>(x[0], x[1]), pack_halves<kHalf>(x[2], x[3]),
            pack_halves<kHalf>(x[4], x[5]), pack_halves<kHalf>(x[6], x[7])};
  }

  const void* tensor_;
  float zero_point_;
  Element corner_;
  char* stage_;
  uint4 runs_[kOwnRuns];
};

using Left = Side<kInput, kRowAxis, kWidthAxis, kTileRows>;
using Right = Side<kRight, kWidthAxis, kRowAxis, kTileColumns>;
using Sums = float[kRowTiles][kColumnTiles][4];

/// The sums take the place of the slices, so that threads can finish neighbours in memory.
constexpr int kSumPitch = kTileColumns + 4;
constexpr int kSliceBytes = Left::kBytes + Right::kBytes, kSumBytes = 4 * kTileRows * kSumPitch;
__shared__ __align__(16) char shared[kSliceBytes > kSumBytes ? kSliceBytes : kSumBytes];

INLINE float* sum_at(int row, int column) {
  return reinterpret_cast<float*>(shared) + row * kSumPitch + column;
}

INLINE int first_row() { return threadIdx.x / 64 * (kTileRows / 2); }
INLINE int first_column() { return threadIdx.x / 32 % 2 * (kTileColumns / 2); }

INLINE void multiply_slice(const Left& left, const Right& right, Sums& sums) {
#pragma unroll
  for (int term = 0; term < kSlice; term += 16) {
    uint4 rows[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) rows[i] = left.matrices(first_row() + 16 * i, term);
#pragma unroll
    for (int j = 0; j < kColumnTiles; j += 2) {
      const uint4 columns = right.matrices(first_column() + 8 * j, term);
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) {
        multiply_matrices<kHalf>(sums[i][j], rows[i], {columns.x, columns.z});
        multiply_matrices<kHalf>(sums[i][j + 1], rows[i], {columns.y, columns.w});
      }
    }
  }
}

INLINE void for_each_sum(auto use) {
#pragma unroll
  for (int i = 0; i < kRowTiles * kColumnTiles * 4; ++i)
    use(i / 4 / kColumnTiles, i / 4 % kColumnTiles, i % 4);
}

INLINE void finish_tile(const Arguments& arguments, const Element& corner) {
  constexpr bool kRowsInside = is_dense_along(kResult, kRowAxis) && !is_always(kRows, 1);
  constexpr int kRun = !kRowsInside && kColumnFactor % 8 == 0 ? 8 : 1,
                kAcross = kTileColumns / kRun;
  for (unsigned item = threadIdx.x; item < kTileRows * kAcross; item += kThreads) {
    const int row = kRowsInside ? item % kTileRows : item / kAcross;
    const int column = kRun * (kRowsInside ? item / kTileRows : item % kAcross);
    const Element at = beside(with(corner, kRowAxis, corner.along[kRowAxis] + row), column);
    if (at.along[kRowAxis] >= kRows || at.along[kWidthAxis] >= kColumns) continue;
    float run[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = sum_at(row, column)[i];
    finish_along_width<1>(arguments, at, run);
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void mma_product(
    const __grid_constant__ Arguments arguments) {
  constexpr Extents kTiles = with(with(kProduct, kRowAxis, kTilesDown), kWidthAxis, kTilesAcross);
  Element corner = element_of<kTiles, false>(blockIdx.x);
  corner.along[kRowAxis] *= kTileRows;
  corner.along[kWidthAxis] *= kTileColumns;
  const float2 zero_points = *reinterpret_cast<const float2*>(arguments.weights);
  Left left(arguments.input, zero_points.x, corner, shared);
  Right right(arguments.operand(0), zero_points.y, corner, shared + Left::kBytes);
  await_previous_kernel();

  Sums sums = {}, partial = {};
  left.fetch(0);
  right.fetch(0);
#pragma unroll 1
  for (int next = kSlice; next < kTerms + kSlice; next += kSlice) {
    left.publish();
    right.publish();
    __syncthreads();
    if (next < kTerms) {
      left.fetch(next);
      right.fetch(next);
    }
    multiply_slice(left, right, partial);
    __syncthreads();
    if (next % kTermsInRun != 0 && next < kTerms) continue;
    for_each_sum([&](int i, int j, int k) {
      sums[i][j][k] += partial[i][j][k];
      partial[i][j][k] = 0;
    });
  }

  const int lane = threadIdx.x % 32;
  for_each_sum([&](int i, int j, int k) {
    *sum_at(first_row() + 16 * i + lane / 4 + k / 2 * 8,
            first_column() + 8 * j + lane % 4 * 2 + k % 2) = sums[i][j][k];
  });
  __syncthreads();
  finish_tile(arguments, corner);
}
