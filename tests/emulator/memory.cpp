// An address in shared memory is an offset. Every other one is the host's own.

#include "statement.h"

namespace qfuse::emulator {
namespace {

struct Address {
  Address(const Statement::Operand& operand, bool is_shared)
      : base(operand.registers.front()), offset(operand.offset), is_shared(is_shared) {}

  std::byte* at(Warp& warp, int lane, std::size_t size) const {
    const std::uint64_t address = warp.read<std::uint64_t>(base, lane) + offset;
    return is_shared ? warp.in_shared(address, size) : warp.global(address, size);
  }

  Register base;
  std::int64_t offset;
  bool is_shared;
};

template <class T>
Effect transfer(const Statement& s) {
  const bool stores = s.name() == "st";
  return [stores, address = Address(s.operands[stores ? 0 : 1], s.has("shared")),
          registers = s.operands[stores ? 1 : 0].registers](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      auto* element = reinterpret_cast<T*>(address.at(warp, lane, registers.size() * sizeof(T)));
      for (const Register index : registers)
        if (stores)
          *element++ = warp.read<T>(index, lane);
        else
          warp.write(index, lane, *element++);
    });
  };
}

/// On shared memory, which no other thread of the host sees.
Effect update_atomically(const Statement& s) {
  const bool adds = s.has("add") && s.has("u32");
  if (!s.has("shared") || !(adds || (s.has("max") && s.has("s32")))) return {};
  const std::size_t place = s.name() == "atom" ? 1 : 0;  // A `red` has no result.
  return [s, adds, place, address = Address(s.operands[place], true)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      int& word = *reinterpret_cast<int*>(address.at(warp, lane, 4));
      const int given = warp.read<int>(s[place + 1], lane);
      const int earlier = std::exchange(word, adds ? word + given : std::max(word, given));
      if (place > 0) warp.write(s[0], lane, earlier);
    });
  };
}

Effect start_copies(const Statement& s) {
  return [s](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const std::size_t size = warp.read<unsigned>(s[2], lane);
      const unsigned last = warp.read<unsigned>(s.operands.back().registers[0], lane);
      const std::size_t wanted = s.ends_in_predicate ? (last & 1) != 0 ? 0 : size : last;
      Warp::Copy copy{
          Address(s.operands[0], true).at(warp, lane, size), {}, size, warp.groups[lane]};
      const std::uint64_t from = warp.read<std::uint64_t>(s[1], lane) + s.operands[1].offset;
      if (from % size != 0 || wanted > size) fail("a copy is misaligned or too long");
      for (std::size_t i = 0; i < wanted; ++i) copy.bytes[i] = *warp.global(from + i, 1);
      std::memset(copy.to, kPoison, size);
      warp.copies[lane].push_back(copy);
    });
  };
}

Effect copy_asynchronously(const Statement& s) {
  if (s.has("commit_group"))
    return [](Warp& warp, Mask lanes) { for_lanes(lanes, [&](int lane) { ++warp.groups[lane]; }); };
  if (!s.has("wait_group") && !s.has("wait_all")) return start_copies(s);
  return [s](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      const int done = warp.groups[lane] - (s.operands.empty() ? -1 : warp.read<int>(s[0], lane));
      std::deque<Warp::Copy>& copies = warp.copies[lane];
      for (; !copies.empty() && copies.front().group < done; copies.pop_front())
        std::memcpy(copies.front().to, copies.front().bytes.data(), copies.front().size);
    });
  };
}

Effect convert_address(const Statement& s) {
  if (!s.has("shared")) return lanewise<std::uint64_t>(s, std::identity{});
  return [to = s[0], from = s[1], makes_offset = s.has("to")](Warp& warp, Mask lanes) {
    const auto start = reinterpret_cast<std::uintptr_t>(warp.shared->data());
    for_lanes(lanes, [&](int lane) {
      warp.write(to, lane,
                 makes_offset ? warp.read<std::uint64_t>(from, lane) - start
                              : warp.read<std::uint32_t>(from, lane) + start);
    });
  };
}

}  // namespace

Effect decode_memory(const Statement& s) {
  if (s.name() == "ld" || s.name() == "ldu" || s.name() == "st")
    return with_integer(s.type(), [&]<class T>(T) { return transfer<T>(s); });
  if (s.name() == "atom" || s.name() == "red") return update_atomically(s);
  if (s.name() == "cp") return copy_asynchronously(s);
  return s.name() == "cvta" ? convert_address(s) : Effect{};
}

}  // namespace qfuse::emulator
