// plan::Suppress. A block has one class of one sample. In each round it selects and sorts the best
// kThreads candidates that are left, so it never sorts those that the limit cuts off.
#include "device/common/elements.cuh"
#include "device/common/selection.cuh"

constexpr View kBoxes = kOperands[0], kOverlap = kOperands[1], kKept = kOutputs[0];
constexpr Size kLength = kInput.size.w, kLimit = kKept.size.w;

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
__shared__ unsigned hiders_of[kThreads], keeping_lanes[kThreads / 32];
__shared__ int arrived;

/// Counts the keys from `floor` to `ceiling`, and puts as many as fit into `keys`, in any order.
INLINE int collect(const Row& row, u64 floor, u64 ceiling) {
  __syncthreads();
  if (threadIdx.x == 0) arrived = 0;
  __syncthreads();
  // An atomic between the loads would keep them from overlapping.
  constexpr int kBatch = ceil_div(capped(kLength, 10 * kThreads), kThreads);
  for (int first = threadIdx.x; first < kLength; first += kBatch * kThreads) {
    u64 batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      batch[i] = first + i * kThreads < kLength ? row.key(first + i * kThreads) : 0;
#pragma unroll
    for (const u64 key : batch) {
      if (key < floor || key > ceiling) continue;
      const int slot = atomicAdd(&arrived, 1);
      if (slot < kThreads) keys[slot] = key;
    }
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

/// For each box from `first` on, sets a bit for each of the 32 boxes from there on that would hide
/// it. The warps share that work, since few candidates leave most of them idle.
INLINE void find_hiders(int first, int count, float most) {
  const int lane = threadIdx.x % 32;
  const Box hider = boxes[first + lane];
#pragma unroll 2
  for (int other = first + threadIdx.x / 32; other < count; other += kThreads / 32) {
    const unsigned found =
        __ballot_sync(~0u, first + lane < other && hider.overlap(boxes[other]) > most);
    if (lane == 0) hiders_of[other] = found;
  }
}

/// Which lanes of a warp keep their box. Each round settles at least one more, from the first on.
INLINE unsigned settle(bool is_candidate, unsigned hiders) {
  unsigned keeps = __ballot_sync(~0u, is_candidate);
  for (unsigned before = 0; keeps != before;) {
    before = keeps;
    keeps = __ballot_sync(~0u, is_candidate && (hiders & before) == 0);
  }
  return keeps;
}

/// Goes through the sorted keys, a thread for each, and a warp at a time. Returns how many boxes
/// are kept by then.
INLINE int keep_best(const Row& row, int count, int kept, float most) {
  const int own = threadIdx.x / 32 * 32, lane = threadIdx.x % 32;
  const unsigned earlier_lanes = (1u << lane) - 1;
  const int index = threadIdx.x < count ? ~unsigned(keys[threadIdx.x]) : 0;
  const Box box = row.box(index);
  bool is_candidate = !is_hidden_already(row, box, kept, most) && threadIdx.x < count;
  boxes[threadIdx.x] = box;
  __syncthreads();
  for (int first = 0; first < count && kept < kLimit; first += 32) {
    find_hiders(first, count, most);
    __syncthreads();
    const unsigned hiders = is_candidate ? hiders_of[threadIdx.x] : 0;
    if (own == first) {
      const unsigned keeps = settle(is_candidate, hiders);
      const int rank = kept + __popc(keeps & earlier_lanes);
      if (keeps >> lane & 1 && rank < kLimit) row.keep(rank, index);
      if (lane == 0) keeping_lanes[first / 32] = keeps;
    }
    __syncthreads();
    is_candidate &= (hiders & keeping_lanes[first / 32]) == 0;
    kept = min(kept + __popc(keeping_lanes[first / 32]), int(kLimit));
  }
  return kept;
}

extern "C" __global__ __launch_bounds__(kThreads) void suppress(
    const __grid_constant__ Arguments arguments) {
  constexpr Extents kRows = with(extents_of(kInput), kWidthAxis, 1);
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
