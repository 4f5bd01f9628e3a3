// Warps take turns from barrier to barrier, so that a missing barrier shows as a wrong result.

#include <algorithm>
#include <exception>

#include "core/error.h"
#include "core/math.h"
#include "kernel.h"

namespace qfuse::emulator {
namespace {

void require_aligned(std::uint64_t address, std::size_t size) {
  if (address % size != 0) fail("an access of {} bytes is misaligned", size);
}

/// Runs one block after the other.
class BlockRunner {
 public:
  BlockRunner(const Launch& launch, Ranges ranges)
      : launch_(launch),
        kernel_(*launch.kernel),
        ranges_(std::move(ranges)),
        shared_(kernel_.shared_bytes + launch.dynamic_bytes),
        local_pitch_(round_up(static_cast<std::int64_t>(kernel_.local_bytes), 16)),
        locals_(launch.threads * local_pitch_),
        warps_(ceil_div(launch.threads, kLanes)) {
    const auto allow = [&](const std::vector<std::byte>& memory) {
      ranges_[memory.data()] = memory.data() + memory.size();
    };
    for (const auto* memory : {&std::as_const(shared_), &std::as_const(locals_), &launch.parameter})
      allow(*memory);
    std::ranges::for_each(kernel_.variables, allow);
    for (Warp& warp : warps_) {
      warp = {.registers = std::vector(kernel_.registers.size() * kLanes, ~std::uint64_t{0}),
              .shared = &shared_,
              .ranges = &ranges_};
      for (int lane = 0; lane < kLanes; ++lane) prepare(warp, lane);
    }
    set("%ntid.x", launch.threads);
    set("%nctaid.x", launch.blocks[0]);
    set("%nctaid.y", launch.blocks[1]);
  }

  std::int64_t run(std::int64_t block) {
    set("%ctaid.x", block % launch_.blocks[0]);
    set("%ctaid.y", block / launch_.blocks[0]);
    std::ranges::fill(shared_, std::byte{kPoison});
    for (Warp& warp : warps_) {
      const unsigned lanes = std::min<unsigned>(launch_.threads - first_thread(warp), kLanes);
      warp.alive = ~Mask{0} >> (kLanes - lanes);
      warp.next = {};
      warp.copies = {};
    }
    executed_ = 0;
    // Either order hides half of the races.
    const bool goes_backwards = block % 2 != 0;
    while (std::ranges::any_of(warps_, &Warp::alive)) {
      for (std::size_t i = 0; i < warps_.size(); ++i) {
        Warp& warp = warps_[goes_backwards ? warps_.size() - 1 - i : i];
        for (warp.is_at_barrier = false; warp.alive != 0 && !warp.is_at_barrier;) advance(warp);
      }
    }
    return executed_;
  }

 private:
  unsigned first_thread(const Warp& warp) const { return (&warp - warps_.data()) * kLanes; }

  void set(const std::string& name, Warp& warp, int lane, std::uint64_t value) const {
    if (const auto found = kernel_.registers.find(name); found != kernel_.registers.end())
      warp.write(found->second, lane, value);
  }

  void set(const std::string& name, std::uint64_t value) {
    for (Warp& warp : warps_)
      for (int lane = 0; lane < kLanes; ++lane) set(name, warp, lane, value);
  }

  void prepare(Warp& warp, int lane) {
    const unsigned thread = first_thread(warp) + lane;
    const auto address = [](const std::byte* at) { return reinterpret_cast<std::uintptr_t>(at); };
    set("%tid.x", warp, lane, thread);
    set("%laneid", warp, lane, lane);
    for (const auto& [index, value] : kernel_.constants) warp.write(index, lane, value);
    for (const auto& [index, offset] : kernel_.locals)
      warp.write(index, lane, address(locals_.data()) + thread * local_pitch_ + offset);
    warp.write(kernel_.parameter, lane, address(launch_.parameter.data()));
  }

  static bool is_ready(const Warp& warp, const Instruction& instruction, Mask lanes) {
    if (instruction.members < 0) return true;
    return (warp.read<Mask>(instruction.members, std::countr_zero(lanes)) & warp.alive & ~lanes) ==
           0;
  }

  /// Runs the hindmost lanes that wait for no others, until they branch or catch up.
  void advance(Warp& warp) {
    std::map<std::size_t, Mask> groups;
    for_lanes(warp.alive, [&](int lane) { groups[warp.next[lane]] |= Mask{1} << lane; });
    const auto group = std::ranges::find_if(groups, [&](const auto& entry) {
      return is_ready(warp, kernel_.instructions[entry.first], entry.second);
    });
    if (group == groups.end()) fail("the lanes of a warp wait for each other");
    const std::size_t stop = std::next(group) == groups.end() ? SIZE_MAX : std::next(group)->first;
    const Mask lanes = group->second;
    std::size_t at = group->first;
    Mask leaving = 0;
    try {
      for (; at != stop && is_ready(warp, kernel_.instructions[at], lanes) && leaving == 0; ++at)
        leaving = execute(warp, kernel_.instructions[at], lanes);
    } catch (const Error& error) {
      fail("{}, in '{}'", error.what(), kernel_.instructions[at].text);
    }
    for_lanes(lanes, [&](int lane) { warp.next[lane] = at; });
    const Instruction& last = kernel_.instructions[at - 1];
    if (last.flow == Instruction::Flow::branch)
      for_lanes(leaving, [&](int lane) { warp.next[lane] = last.target; });
  }

  /// Returns the lanes that do not simply go on.
  Mask execute(Warp& warp, const Instruction& instruction, Mask lanes) {
    ++executed_;
    if (instruction.guard >= 0)
      for_lanes(lanes, [&](int lane) {
        const bool holds = (warp.read<unsigned>(instruction.guard, lane) & 1) != 0;
        if (holds == instruction.runs_unless_guard) lanes &= ~(Mask{1} << lane);
      });
    if (lanes == 0) return 0;
    if (instruction.effect) instruction.effect(warp, lanes);
    if (instruction.flow == Instruction::Flow::exit) warp.alive &= ~lanes;
    if (instruction.flow == Instruction::Flow::barrier) warp.is_at_barrier = true;
    return instruction.flow == Instruction::Flow::next ? 0 : lanes;
  }

  const Launch& launch_;
  const Kernel& kernel_;
  Ranges ranges_;
  std::vector<std::byte> shared_;
  std::size_t local_pitch_;
  std::vector<std::byte> locals_;
  std::vector<Warp> warps_;
  std::int64_t executed_ = 0;
};

}  // namespace

std::byte* Warp::global(std::uint64_t address, std::size_t size) {
  require_aligned(address, size);
  auto* first = reinterpret_cast<std::byte*>(address);
  const auto is_within = [&] {
    return first >= last_range.first && first + size <= last_range.second;
  };
  if (is_within()) return first;
  if (const auto after = ranges->upper_bound(first); after != ranges->begin())
    last_range = *std::prev(after);
  if (!is_within()) fail("an access of {} bytes lies outside all allocations", size);
  return first;
}

std::byte* Warp::in_shared(std::uint32_t address, std::size_t size) const {
  require_aligned(address, size);
  if (address + size > shared->size())
    fail("byte {} lies outside the {} of shared memory", address, shared->size());
  return shared->data() + address;
}

std::int64_t run(const Launch& launch, const Ranges& allocations) {
  const std::int64_t blocks = std::int64_t{launch.blocks[0]} * launch.blocks[1];
  std::int64_t executed = 0;
  std::exception_ptr fault;
#pragma omp parallel reduction(+ : executed)
  {
    BlockRunner runner(launch, allocations);
#pragma omp for schedule(dynamic)
    for (std::int64_t block = 0; block < blocks; ++block) {
      try {
        executed += runner.run(block);
      } catch (const Error&) {
#pragma omp critical
        fault = std::current_exception();
      }
    }
  }
  if (fault) std::rethrow_exception(fault);
  return executed;
}

}  // namespace qfuse::emulator
