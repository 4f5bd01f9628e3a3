// Merges the moments of a Group- or InstanceNormalization, and applies them. Each block repeats the
// merge for its sample, in the same order, and then takes its share of the sample's pixels.
//
// The input holds the means of the parts, operand 0 their variances, and operand 1 the tensor.
#include "device/common/epilogue.cuh"

using Apply = Epilogue<1>;

constexpr int kChannels = Apply::kChannels, kRuns = ceil_div(kChannels, kRun);
constexpr int kGroups = kInput.channels, kParts = kInput.size.w;  // Of all channels in a group.
constexpr View kTensor = kOperands[1];
constexpr int kPixels = volume(kTensor.size);

/// The statistics of each channel, in the order of the first stage's outputs.
__shared__ __align__(16) float statistics[2][kRuns * kRun];
/// What kSlices teams of kTeam lanes have found for each group.
__shared__ float2 slices[kGroups][kSlices];

/// Sums are taken around the first part's mean, so that a large mean costs no digits.
INLINE void merge_moments(const Arguments& arguments, int sample) {
  const i64 first = sample * kInput.batch_stride;
  const float* means = static_cast<const float*>(arguments.input) + first;
  const float* variances = static_cast<const float*>(arguments.operand(0)) + first;
  constexpr int kLanes = kGroups * kSlices * kTeam, kStride = kSlices * kTeam;
#pragma unroll
  for (int pass = 0; pass < ceil_div(kLanes, kThreads); ++pass) {
    // A spare lane repeats the last one, so that whole warps shuffle.
    const unsigned lane = pass * kThreads + threadIdx.x, own = min(lane, kLanes - 1);
    const int start = own / kStride * kParts;
    const float pivot = means[start];
    float sum = 0, squares = 0;
#pragma unroll 8
    for (int step = 0; step < ceil_div(kParts, kStride); ++step) {
      const int part = step * kStride + own % kStride;
      if (kParts % kStride != 0 && part >= kParts) continue;
      const float deviation = means[start + part] - pivot;
      sum += deviation;
      squares += fmaf(deviation, deviation, variances[start + part]);
    }
#pragma unroll
    for (int distance = 1; distance < kTeam; distance *= 2) {
      sum += __shfl_xor_sync(~0u, sum, distance);
      squares += __shfl_xor_sync(~0u, squares, distance);
    }
    if (lane < kLanes && lane % kTeam == 0)
      slices[lane / kStride][lane / kTeam % kSlices] = {sum, squares};
  }
  __syncthreads();

  for (int channel = threadIdx.x; channel < kRuns * kRun; channel += kThreads) {
    const int group = min(channel, kChannels - 1) / (kChannels / kGroups);
    float sum = 0, squares = 0;
#pragma unroll
    for (const float2 slice : slices[group]) sum += slice.x, squares += slice.y;
    const float shift = sum * (1.0f / kParts);
    const float variance = fmaf(-shift, shift, squares * (1.0f / kParts));
    statistics[0][channel] = means[group * kParts] + shift;
    // Moments that a convolution has gathered can round to a variance below 0.
    statistics[1][channel] = rsqrtf((variance < 0 ? 0 : variance) + kEpsilon);
  }
  __syncthreads();
}

/// A thread keeps one run of channels, and loads it for kBatch pixels at a time.
class Share {
 public:
  static constexpr int kRows = kThreads / kRuns, kChunks = ceil_div(kPixels, kBatch*kRows);

  INLINE Share(const Arguments& arguments, int sample) : arguments_(arguments), sample_(sample) {}

  INLINE void load(int chunk) {
    first_ = (arguments_.backwards ? kChunks - 1 - chunk : chunk) * (kBatch * kRows) + row_;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      runs_[i] =
          load_run<kTensor, kRun>(arguments_.operand(1), offset_of<kTensor>(pixel(i)), channel_);
      operands_[i].template load<Apply>(arguments_, pixel(i), channel_);
    }
  }

  INLINE void finish() {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (row_ >= kRows || first_ + i * kRows >= kPixels) break;
      load_words<4 * kRun, 16>(&statistics[0][channel_], operands_[i].of[kMeanOperand].words);
      load_words<4 * kRun, 16>(&statistics[1][channel_], operands_[i].of[kGainOperand].words);
      float sources[kRun];
#pragma unroll
      for (int j = 0; j < kRun; ++j) sources[j] = runs_[i].value<kTensor.type>(j);
      finish_run<kRun, Apply>(arguments_, pixel(i), channel_, sources, operands_[i]);
    }
  }

 private:
  /// The last pixel stands in for one past the end, so that no branch separates the loads.
  INLINE unsigned pixel(int i) const {
    return sample_ * kPixels + min(first_ + i * kRows, kPixels - 1);
  }

  const Arguments& arguments_;
  const int sample_, row_ = threadIdx.x / kRuns, channel_ = threadIdx.x % kRuns * kRun;
  int first_;
  Run<kRun> runs_[kBatch];
  OperandRuns<kRun> operands_[kBatch];
};

extern "C" __global__ __launch_bounds__(kThreads, 1) void normalization(
    const __grid_constant__ Arguments arguments) {
  const int blocks = gridDim.x / arguments.samples, order = blockIdx.x / blocks;
  const int sample = arguments.backwards ? arguments.samples - 1 - order : order;
  int chunk = blockIdx.x % blocks;
  Share share(arguments, sample);
  await_previous_kernel();

  share.load(chunk);
  merge_moments(arguments, sample);
  share.finish();
#pragma unroll 1
  while ((chunk += blocks) < Share::kChunks) {
    share.load(chunk);
    share.finish();
  }
}
