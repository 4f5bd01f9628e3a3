#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace qfuse::emulator {

constexpr int kLanes = 32;
/// Memory that nothing has written holds NaNs.
constexpr int kPoison = 0xff;

/// A set of lanes.
using Mask = std::uint32_t;
/// Numbers and the addresses of variables have registers too.
using Register = int;
/// The end of each range of memory, by its start.
using Ranges = std::map<const std::byte*, const std::byte*>;

void for_lanes(Mask lanes, auto use) {
  for (; lanes != 0; lanes &= lanes - 1) use(std::countr_zero(lanes));
}

struct Warp {
  /// It arrives only when its thread waits for it, so that a missing wait reads poison.
  struct Copy {
    std::byte* to;
    std::array<std::byte, 16> bytes;
    std::size_t size;
    int group;
  };

  template <class T>
  T read(Register from, int lane) const {
    T value;
    std::memcpy(&value, &registers[from * kLanes + lane], sizeof value);
    return value;
  }

  template <class T>
  void write(Register to, int lane, T value) {
    if constexpr (std::is_integral_v<T>)
      registers[to * kLanes + lane] = static_cast<std::uint64_t>(value);
    else
      std::memcpy(&registers[to * kLanes + lane], &value, sizeof value);
  }

  /// These two throw Error for an access that is misaligned, or outside all allocations.
  std::byte* global(std::uint64_t address, std::size_t size);
  std::byte* in_shared(std::uint32_t address, std::size_t size) const;

  std::vector<std::uint64_t> registers;
  std::array<std::size_t, kLanes> next{};  ///< Each lane's instruction.
  Mask alive = 0;
  bool is_at_barrier = false;
  std::array<std::deque<Copy>, kLanes> copies;
  std::array<int, kLanes> groups{};  ///< Of copies, that each lane has committed.

  std::vector<std::byte>* shared = nullptr;
  const Ranges* ranges = nullptr;
  std::pair<const std::byte*, const std::byte*> last_range;
};

using Effect = std::function<void(Warp&, Mask)>;

struct Instruction {
  enum class Flow : std::uint8_t { next, branch, exit, barrier };

  std::string text;
  Effect effect;
  Flow flow = Flow::next;
  std::size_t target = 0;  ///< Of a branch.
  Register guard = -1;
  bool runs_unless_guard = false;
  Register members = -1;  ///< If set, it waits for the lanes that this names.
};

/// One entry point, as NVRTC writes it in PTX.
struct Kernel {
  /// Throws Error for what the emulator does not know.
  explicit Kernel(std::string_view ptx);

  /// Makes one if the name is new.
  Register register_for(const std::string& name);

  std::vector<Instruction> instructions;
  std::map<std::string, Register> registers;
  std::map<Register, std::uint64_t> constants;
  std::deque<std::vector<std::byte>> variables;
  std::map<Register, std::size_t> locals;  ///< Offsets in a thread's own memory.
  std::size_t local_bytes = 0;
  std::size_t shared_bytes = 0;  ///< Before the dynamic part.
  std::size_t most_dynamic_bytes = 48 << 10;
  std::size_t most_threads = 1024;
  Register parameter = 0;
  std::size_t parameter_bytes = 0;
};

struct Launch {
  const Kernel* kernel;
  std::array<unsigned, 2> blocks;
  unsigned threads;
  std::size_t dynamic_bytes;
  std::vector<std::byte> parameter;
};

/// Returns how many instructions the warps ran. Throws Error for a fault.
std::int64_t run(const Launch& launch, const Ranges& allocations);

}  // namespace qfuse::emulator
