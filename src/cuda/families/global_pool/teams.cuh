// Sums that a team of neighbouring threads, and then the blocks of a cluster, add up in a fixed
// order.
#pragma once

#include "device/hopper/ptx.cuh"
#include "families/global_pool/partition.cuh"

/// The sums of four adjacent channels.
template <class Sum>
struct alignas(16) Quad {
  Sum of[4];

  INLINE void operator+=(Quad other) {
#pragma unroll
    for (int i = 0; i < 4; ++i) of[i] += other.of[i];
  }
};

/// Every member gets the total. The whole warp must call it.
template <int kTeam, class Sum>
INLINE Quad<Sum> team_total(Quad<Sum> mine) {
#pragma unroll
  for (int distance = 1; distance < kTeam; distance *= 2)
#pragma unroll
    for (Sum& sum : mine.of) sum += __shfl_xor_sync(~0u, sum, distance);
  return mine;
}

/// In shared memory, for one use. Each of a cluster's kBlocks blocks gets all kQuads totals.
template <class Sum, int kQuads, int kTeam, int kBlocks>
struct Totals {
  static constexpr bool kExchanges = kBlocks > 1;

  Quad<Sum> inbox[kBlocks][kExchanges ? kQuads : 1];
  Barrier arrived;

  /// All threads of the cluster call it. A __syncthreads() must follow before add_up().
  INLINE void open() {
    if constexpr (kExchanges) {
      if (threadIdx.x == 0) arrived.init(1);
      sync_cluster_barriers();
    }
  }

  /// `share(quad, member)` gives one member's part of a quad. One thread then calls
  /// `finish(quad, total)`.
  template <class Share, class Finish>
  INLINE void add_up(Share share, Finish finish) {
    // Right after init(), racecheck would take this for a race with the rest of the warp. Bytes
    // that arrive earlier are counted, and cannot end the phase.
    if constexpr (kExchanges)
      if (threadIdx.x == 0) arrived.expect(sizeof(inbox));
    share_among_threads<ceil_div(kQuads * kTeam, 32) * 32>([&](unsigned index) {
      const int quad = index / kTeam, member = index % kTeam;
      const Quad<Sum> total = team_total<kTeam>(quad < kQuads ? share(quad, member) : Quad<Sum>{});
      if (quad >= kQuads) return;
      if constexpr (kExchanges)
        send(quad, member, total);
      else if (member == 0)
        finish(quad, total);
    });
    // No block can leave while another still writes to it, as it waits for all that they send.
    if constexpr (kExchanges)
      share_among_threads<kQuads>([&](int quad) {
        arrived.wait(0);
        Quad<Sum> total = inbox[0][quad];
#pragma unroll
        for (int block = 1; block < kBlocks; ++block) total += inbox[block][quad];
        finish(quad, total);
      });
  }

 private:
  INLINE void send(int quad, int member, const Quad<Sum>& total) {
    uint4* place = reinterpret_cast<uint4*>(&inbox[blockIdx.x % kBlocks][quad]);
#pragma unroll
    for (int first = 0; first < kBlocks; first += kTeam)
      if (first + member < kBlocks)
        store_to_block(first + member, place, reinterpret_cast<const uint4&>(total), arrived);
  }
};
