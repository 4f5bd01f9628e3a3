// plan::Attention on CUDA cores, for any types and strides. Four lanes share a query, each with
// every fourth run of four numbers, and kSplits such teams take turns at its keys.
#include "families/attention/softmax.cuh"

constexpr int kTeam = 4, kKeysAtOnce = 4;
constexpr int kBlockQueries = kThreads / (kTeam * kSplits);

// In floats. Neighbouring rows lie in different banks.
constexpr int kKeyPitch = kPaddedHead | 16, kValuePitch = kPaddedValueHead | 16;

extern __shared__ __align__(16) float shared[];

/// kStageKeys tokens from `first` on, with zeros for all that the tensor lacks.
template <View kView, int kPitch>
INLINE void load_tokens(float* to, const void* tensor, const Element& first) {
  constexpr int kColumns = ceil_div(kView.size.w, 16) * 16;
#pragma unroll 8
  for (unsigned i = threadIdx.x; i < kStageKeys * kColumns; i += kThreads) {
    const int row = i / kColumns, column = i % kColumns, key = first.along[kHeightAxis] + row;
    const bool exists = key < kKeyCount && column < kView.size.w;
    to[row * kPitch + column] = exists ? load_float<kView>(tensor, token(first, key, column)) : 0;
  }
}

class Query {
 public:
  INLINE explicit Query(const Scorer& scorer)
      : scorer_(scorer), index_(scorer.head.along[kHeightAxis] + threadIdx.x / (kTeam * kSplits)) {
#pragma unroll
    for (int i = 0; i < kOwnNumbers; ++i) {
      const Element at = token(scorer.head, index_, column(i));
      const bool exists = index_ < kQueryCount && column(i) < kHead;
      numbers_[i] = exists ? load_float<kInput>(scorer.arguments.input, at) : 0;
    }
  }

  /// To this team's next kKeysAtOnce keys, from row `row` of a stage that starts at `first_key`.
  INLINE void attend(const float* keys, const float* values, int first_key, int row) {
    row += threadIdx.x / kTeam % kSplits;
    float scores[kKeysAtOnce], largest = -infinity();
#pragma unroll
    for (int j = 0; j < kKeysAtOnce; ++j) {
      const int key = first_key + row + j * kSplits;
      const float score = scorer_(product(keys + (row + j * kSplits) * kKeyPitch), index_, key);
      scores[j] = key < kKeyCount ? score : -infinity();
      largest = fmaxf(largest, scores[j]);
    }
    rescale(softmax_.raise(largest));
#pragma unroll
    for (int j = 0; j < kKeysAtOnce; ++j) {
      const float term = softmax_.term(scores[j]);
      softmax_.sum += term;
      for_each_own<kOwnSums>(values + (row + j * kSplits) * kValuePitch,
                             [&](int i, float x) { sums_[i] = fmaf(term, x, sums_[i]); });
    }
  }

  INLINE void finish() {
#pragma unroll
    for (int distance = kTeam; distance < kTeam * kSplits; distance *= 2) {
      rescale(softmax_.raise(__shfl_xor_sync(~0u, softmax_.largest, distance)));
      softmax_.sum += __shfl_xor_sync(~0u, softmax_.sum, distance);
#pragma unroll
      for (float& sum : sums_) sum += __shfl_xor_sync(~0u, sum, distance);
    }
    if (index_ >= kQueryCount || threadIdx.x / kTeam % kSplits != 0) return;
    constexpr int kRun = kValueHead % 4 == 0 ? 4 : 1;
#pragma unroll
    for (int i = 0; i < kOwnSums; i += kRun) {
      float results[kRun];
#pragma unroll
      for (int j = 0; j < kRun; ++j) results[j] = softmax_.normalized(sums_[i + j]);
      if (column(i) < kValueHead)
        finish_along_width<kOwnOperands>(scorer_.arguments, token(scorer_.head, index_, column(i)),
                                         results);
    }
  }

 private:
  static constexpr int kOwnNumbers = kPaddedHead / kTeam, kOwnSums = kPaddedValueHead / kTeam;

  /// Of this lane's number i.
  INLINE static int column(int i) { return i / 4 * 16 + threadIdx.x % kTeam * 4 + i % 4; }

  template <int kCount>
  INLINE static void for_each_own(const float* row, auto use) {
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const float4 four = *reinterpret_cast<const float4*>(row + column(i));
#pragma unroll
      for (int j = 0; j < 4; ++j) use(i + j, component(four, j));
    }
  }

  INLINE float product(const float* key) const {
    float sum = 0;
    for_each_own<kOwnNumbers>(key, [&](int i, float x) { sum = fmaf(numbers_[i], x, sum); });
    sum += __shfl_xor_sync(~0u, sum, 1);
    return sum + __shfl_xor_sync(~0u, sum, 2);
  }

  INLINE void rescale(float factor) {
#pragma unroll
    for (float& sum : sums_) sum *= factor;
  }

  const Scorer& scorer_;
  int index_;
  float numbers_[kOwnNumbers];
  float sums_[kOwnSums] = {};
  RunningSoftmax softmax_;
};

extern "C" __global__ __launch_bounds__(kThreads) void general_attention(
    const __grid_constant__ Arguments arguments) {
  float *keys = shared, *values = shared + kStageKeys * kKeyPitch;
  const Scorer scorer{arguments, first_query<kBlockQueries>()};
  await_previous_kernel();
  Query query(scorer);
#pragma unroll 1
  for (int first = 0; first < kKeyCount; first += kStageKeys) {
    load_tokens<kKeys, kKeyPitch>(keys, arguments.operand(0), token(scorer.head, first));
    load_tokens<kValues, kValuePitch>(values, arguments.operand(1), token(scorer.head, first));
    __syncthreads();
#pragma unroll 1
    for (int row = 0; row < min(kStageKeys, kKeyCount - first); row += kKeysAtOnce * kSplits)
      query.attend(keys, values, first, row);
    __syncthreads();
  }
  query.finish();
}
