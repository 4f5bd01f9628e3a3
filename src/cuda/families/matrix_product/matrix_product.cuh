// plan::MatrixProduct on CUDA cores. A block makes a square tile of one matrix, each of its 16 x 16
// threads kEach x kEach elements. The weights hold the two zero points, as floats.
#include "device/common/elements.cuh"

constexpr View kRight = kOperands[0];
constexpr Extents kProduct = extents_of(kOutputs[0]);
constexpr Size kRows = kProduct.along[kRowAxis], kColumns = kProduct.along[kWidthAxis];
constexpr Size kTerms = kInput.size.w;
constexpr int kSide = 16, kTile = kTileRows, kEach = kTile / kSide, kSlice = 64 / kEach;

/// [term][row or column]. The odd pitch spreads both directions over the banks.
using Slice = float[kSlice][kTile + 1];

/// Copies kSlice terms of a tile's rows or columns, which run along kAxis from `corner`. Beyond the
/// matrix they are zero.
template <View kView, int kAxis, int kTermAxis>
INLINE void load_slice(const void* tensor, float zero_point, const Element& corner, int first_term,
                       Slice& slice) {
  constexpr Size kExtent = kProduct.along[kAxis];
  constexpr bool kTermsInside = (kTermAxis == kWidthAxis) == is_always(kView.width_stride, 1);
#pragma unroll
  for (int step = 0; step < kSlice * kTile / kThreads; ++step) {
    const unsigned index = step * kThreads + threadIdx.x;
    const int term = kTermsInside ? index % kSlice : index / kTile;
    const int line = kTermsInside ? index / kSlice : index % kTile;
    Element at = corner;
    at.along[kAxis] += line;
    at.along[kTermAxis] = first_term + term;
    const bool exists = at.along[kAxis] < kExtent && at.along[kTermAxis] < kTerms;
    slice[term][line] = exists ? load_float<kView>(tensor, at) - zero_point : 0;
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void matrix_product(
    const __grid_constant__ Arguments arguments) {
  __shared__ Slice left, right;
  constexpr Extents kTiles = with(with(kProduct, kRowAxis, kTilesDown), kWidthAxis, kTilesAcross);
  Element corner = element_of<kTiles, false>(blockIdx.x);
  corner.along[kRowAxis] *= kTile;
  corner.along[kWidthAxis] *= kTile;
  // Neighbouring threads store to neighbouring addresses.
  constexpr bool kRowsInside = kRowAxis == kChannelAxis && has_channels_inside(kOutputs[0]);
  const int inner = threadIdx.x % kSide, outer = threadIdx.x / kSide;
  const int row = kRowsInside ? inner : outer, column = kRowsInside ? outer : inner;
  const float2 zero_points = *reinterpret_cast<const float2*>(arguments.weights);
  await_previous_kernel();

  float sums[kEach * kEach] = {}, partial[kEach * kEach] = {};
#pragma unroll 1
  for (int first = 0; first < kTerms; first += kSlice) {
    load_slice<kInput, kRowAxis, kWidthAxis>(arguments.input, zero_points.x, corner, first, left);
    load_slice<kRight, kWidthAxis, kRowAxis>(arguments.operand(0), zero_points.y, corner, first,
                                             right);
    __syncthreads();
#pragma unroll 8
    for (int term = 0; term < capped(kTerms, kSlice); ++term)
#pragma unroll
      for (int i = 0; i < kEach * kEach; ++i)
        partial[i] = fmaf(left[term][row + i / kEach * kSide],
                          right[term][column + i % kEach * kSide], partial[i]);
    __syncthreads();
    if ((first + kSlice) % kTermsInRun != 0 && first + kSlice < kTerms) continue;
#pragma unroll
    for (int i = 0; i < kEach * kEach; ++i) sums[i] += partial[i], partial[i] = 0;
  }

#pragma unroll
  for (int i = 0; i < kEach * kEach; ++i) {
    Element at = corner;
    at.along[kRowAxis] += row + i / kEach * kSide;
    at.along[kWidthAxis] += column + i % kEach * kSide;
    if (at.along[kRowAxis] < kRows && at.along[kWidthAxis] < kColumns)
      finish_element<1>(arguments, at, sums[i]);
  }
}
