// plan::Suppress. A block has one class of one sample. In each round it selects and sorts the best
// kThreads candidates that are left, so it never sorts those that the limit cuts off.
#include "device/common/elements.cuh"
#include "device/common/selection.cuh"

constexpr View kBoxes = kOperands[0], kOverlap = kOperands[1], kKept = kOutputs[0];
constexpr int kLength = kInput.size.w, kLimit = kKept.size.w;

struct Box {
  float left, top, right, bottom;

  INLINE float area() const { return __fmul_rn(right - left, bottom - top); }

  INLINE float overlap(const Box& other) const {
    const float shared = __fmul_rn(fmaxf(fminf(right, other.right) - fmaxf(left, other.left), 0),
                                   fmaxf(fminf(bottom, other.bottom) - fmaxf(top, other.top), 0));
    return shared > 0 ? __fdiv_rn(shared, area() + other.area() - shared) : 0;
  }
};

struct Row {
  const Arguments& arguments;
  Element place;

  /// 0 for a box that is no candidate.
  INLINE u64 key(int index) const {
    const float score = load_float<kInput>(arguments.input, with(place, kWidthAxis, index));
    return score != score ? 0 : u64(ordered_bits(score)) << 32 | ~unsigned(index);
  }

  INLINE Box box(int index) const {
    float sides[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      sides[i] =
          load_float<kBoxes>(arguments.operand(0), {place.along[0], place.along[1], 0, index, i});
    return {fminf(sides[0], sides[2]), fminf(sides[1], sides[3]), fmaxf(sides[0], sides[2]),
            fmaxf(sides[1], sides[3])};
  }

  INLINE int kept(int rank) const {
    return load_integer<kKept>(arguments.output(0), with(place, kWidthAxis, rank));
  }

  INLINE void keep(int rank, int index) const {
    store_integer(arguments, with(place, kWidthAxis, rank), index);
  }
};

__shared__ u64 keys[kThreads];
__shared__ Box boxes[kThreads];
__shared__ bool is_hidden[kThreads];
__shared__ int arrived;

/// Counts the keys from `floor` to `ceiling`, and puts as many as fit into `keys`, in any order.
INLINE int collect(const Row& row, u64 floor, u64 ceiling) {
  __syncthreads();
  if (threadIdx.x == 0) arrived = 0;
  __syncthreads();
#pragma unroll 4
  for (int index = threadIdx.x; index < kLength; index += kThreads) {
    const u64 key = row.key(index);
    if (key < floor || key > ceiling) continue;
    const int slot = atomicAdd(&arrived, 1);
    if (slot < kThreads) keys[slot] = key;
  }
  __syncthreads();
  return arrived;
}

/// The largest first.
INLINE void sort_keys(int count) {
  const u64 key = threadIdx.x < count ? keys[threadIdx.x] : 0;
  int rank = 0;
  if (threadIdx.x < count)
    for (int other = 0; other < count; ++other) rank += keys[other] > key;
  __syncthreads();
  if (threadIdx.x < count) keys[rank] = key;
  __syncthreads();
}

/// Whether a box that an earlier round has kept hides this one.
INLINE bool is_hidden_already(const Row& row, const Box& box, int kept, float most) {
  bool found = false;
  for (int first = 0; first < kept; first += kThreads) {
    const int count = min(kThreads, kept - first);
    if (threadIdx.x < count) boxes[threadIdx.x] = row.box(row.kept(first + threadIdx.x));
    __syncthreads();
    for (int i = 0; i < count && !found; ++i) found = boxes[i].overlap(box) > most;
    __syncthreads();
  }
  return found;
}

/// Goes through the sorted keys, a thread for each. Returns how many boxes are kept by then.
INLINE int keep_best(const Row& row, int count, int kept, float most) {
  const bool has_box = threadIdx.x < count;
  const int index = has_box ? ~unsigned(keys[threadIdx.x]) : 0;
  const Box box = row.box(index);
  is_hidden[threadIdx.x] = is_hidden_already(row, box, kept, most);
  boxes[threadIdx.x] = box;
  __syncthreads();
  for (int best = 0; best < count && kept < kLimit; ++best) {
    if (is_hidden[best]) continue;
    if (threadIdx.x == best) row.keep(kept, index);
    ++kept;
    // Slower threads still read the flags up to `best`, which no longer change.
    if (has_box && threadIdx.x > best && boxes[best].overlap(box) > most)
      is_hidden[threadIdx.x] = true;
    __syncthreads();
  }
  return kept;
}

extern "C" __global__ __launch_bounds__(kThreads) void suppress(
    const __grid_constant__ Arguments arguments) {
  constexpr Element kRows = with(extents_of(kInput), kWidthAxis, 1);
  const Row row{arguments, element_of<kRows, true>(blockIdx.x)};
  await_previous_kernel();
  const float most = load_float<kOverlap>(arguments.operand(1), row.place);

  u64 ceiling = ~u64(0);
  int left = collect(row, 1, ceiling), kept = 0;
#pragma unroll 1
  for (bool is_collected = left <= kThreads; left > 0 && kept < kLimit; is_collected = false) {
    const int count = min(left, kThreads);
    if (!is_collected) {
      const u64 floor = left > count ? find_floor<kLength, 64>(row, ceiling, count) : 1;
      collect(row, floor, ceiling);
      ceiling = floor - 1;
    }
    sort_keys(count);
    kept = keep_best(row, count, kept, most);
    left -= count;
  }
  for (int rank = kept + threadIdx.x; rank < kLimit; rank += kThreads) row.keep(rank, -1);
}
